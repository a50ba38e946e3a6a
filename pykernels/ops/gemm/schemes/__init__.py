"""How each number format picks a kernel, prepares its input, packs weights and finishes."""
