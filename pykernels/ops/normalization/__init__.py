"""Normalizations."""

from pykernels.ops.normalization.softmax_op import softmax

__all__ = ["softmax"]
