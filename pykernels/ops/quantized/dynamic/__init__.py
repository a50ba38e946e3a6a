"""Products with float inputs and outputs, whose activations are quantized at run time."""
