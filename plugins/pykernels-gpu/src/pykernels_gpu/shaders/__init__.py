"""Generators of WGSL. They know shapes and memory, but nothing of graphs or of wgpu."""
