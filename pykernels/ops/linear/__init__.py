"""Linear layers and matrix products."""

from pykernels.ops.linear.functions import linear, matmul
from pykernels.ops.linear.layers import Linear

__all__ = ["Linear", "linear", "matmul"]
