"""Elementwise operators."""

from pykernels.ops.elementwise.functions import add, clamp, multiply, relu

__all__ = ["add", "clamp", "multiply", "relu"]
