"""Sparse operators."""

from pykernels.ops.sparse.weights import prune

__all__ = ["prune"]
