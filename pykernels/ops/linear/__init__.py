"""Linear layers and matrix products."""

from pykernels.ops.linear.layers import Linear

__all__ = ["Linear"]
