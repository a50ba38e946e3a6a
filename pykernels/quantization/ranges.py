"""Chooses scales and zero points from the range of the data."""

from typing import Any

import numpy as np

from pykernels.errors import ArgumentError
from pykernels.ir import F32, axis_within, whole_number
from pykernels.native.memory import Array
from pykernels.quantization.formats import INT32, Quantization, code_range, parse_code_type


def fit_quantization(
    x: Array, dtype: Any, axis: int | None, block_size: int, symmetric: bool
) -> Quantization:
    """The finest one that holds zero and all of `x`: in each block, each index of `axis`, or as a whole."""
    low, high = code_range(*parse_code_type(dtype))
    block_size = whole_number(block_size, "block_size", 0)
    axis = -1 if axis is None and block_size else axis
    axis = None if axis is None else axis_within(whole_number(axis, "axis"), x.ndim)

    def extreme(function: np.ufunc) -> Array:
        if axis is not None and block_size:
            found = function(function.reduceat(x, np.arange(0, x.shape[axis], block_size), axis), 0)
        else:
            found = function.reduce(x, tuple(other for other in range(x.ndim) if other != axis), initial=0)
        return np.asarray(found, np.float64)

    least, most = extreme(np.minimum), extreme(np.maximum)
    if not np.isfinite(most - least).all():
        raise ArgumentError("the data holds NaN or infinity, so it has no range; pass a scale")
    symmetric = symmetric or high == code_range(INT32)[1]  # int32 codes have no zero point
    middle = (low + high + 1) // 2
    scale = np.maximum(most, -least) / (high - middle) if symmetric else (most - least) / (high - low)
    scale = np.where(scale > 0, np.maximum(scale, np.finfo(F32).tiny), 1).astype(F32)
    zero_point = middle if symmetric else np.clip(np.rint(low - least / scale), low, high).astype(np.int64)
    return Quantization(scale, zero_point, dtype, axis=axis or 0, block_size=block_size)
