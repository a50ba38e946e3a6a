"""Plans: steps over strided tensors, their memory, and running them."""
