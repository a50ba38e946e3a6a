"""Resizing."""

from pykernels.ops.resize.functions import resize

__all__ = ["resize"]
