"""Convolutions."""

from pykernels.ops.convolution.layers import Conv1d, Conv2d, Conv3d

__all__ = ["Conv1d", "Conv2d", "Conv3d"]
