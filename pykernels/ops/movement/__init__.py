"""Data movement."""

from pykernels.ops.movement.functions import reshape, transpose

__all__ = ["reshape", "transpose"]
