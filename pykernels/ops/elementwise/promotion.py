"""NumPy 2's rules for operands of mixed types."""

from functools import lru_cache
from typing import Any

import numpy as np

from pykernels.errors import ArgumentError, DTypeError
from pykernels.ir import (
    F32,
    OpenNumber,
    Traced,
    WeakScalar,
    as_array,
    converted,
    holds_open_numbers,
    plain,
    traced_number,
)
from pykernels.lowering import cast_traced
from pykernels.native.memory import DType
from pykernels.quantization import Quantization, QuantizedArray

SCALARS, ARRAYS = {bool, int, float, OpenNumber}, (np.ndarray, Traced)


@lru_cache(maxsize=256, typed=True)
def common_type(*types: Any) -> DType:
    """Of dtypes and classes of Python scalars, which yield to them."""
    try:
        return np.result_type(*(kind() if isinstance(kind, type) else kind for kind in types))
    except TypeError as error:
        raise DTypeError(f"the operands have no common type: {error}") from None


def type_of(x: Any) -> Any:
    if type(x) in SCALARS:
        return x.__class__
    if type(x) is WeakScalar:
        return float if x.dtype.kind == "f" else int
    if isinstance(x, ARRAYS):
        return x.dtype
    is_coded = isinstance(x, QuantizedArray | Quantization)  # codes stand for floats
    return F32 if is_coded else as_array(x, "an operand").dtype


def _fits(x: Any, dtype: DType) -> bool:
    if dtype.kind not in "iu":
        return dtype.kind == "f"
    return bool(np.iinfo(dtype).min <= x <= np.iinfo(dtype).max)


def typed(x: Any, dtype: DType) -> Any:
    """A Python scalar as an array. Other operands stay as they are."""
    if type(x) not in SCALARS:
        return x
    if type(x) is OpenNumber:
        stays_open = holds_open_numbers(x) and _fits(x, dtype)
        return traced_number(x, dtype) if stays_open else typed(plain(x), dtype)
    try:
        may_overflow = not -65504 <= x <= 65504 and dtype.kind == "f"
        return converted(np.array(float(x)), dtype) if may_overflow else np.array(x, dtype)
    except OverflowError as error:
        raise ArgumentError(f"a scalar operand does not fit {dtype}: {error}") from None


def result_type(*operands: Any) -> DType:
    """A weak integer that may not fit the others' type counts with its own, so that it cannot wrap."""
    dtype = common_type(*map(type_of, operands))
    if dtype.kind not in "iu":
        return dtype
    return common_type(dtype, *(x.dtype for x in operands if type(x) is WeakScalar and dtype not in x.fits))


def promoted(*operands: Any) -> list[Traced]:
    dtype = result_type(*operands) if operands else F32
    return [cast_traced(x, dtype) for x in operands]
