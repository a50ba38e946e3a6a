"""Fuses Dequantize, a float operator and Quantize into operators on codes."""
