"""Transposed convolutions."""

from pykernels.ops.transposed_convolution.layers import ConvTranspose1d, ConvTranspose2d, ConvTranspose3d

__all__ = ["ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]
