"""Reductions."""

from pykernels.ops.reduction.functions import mean

__all__ = ["mean"]
