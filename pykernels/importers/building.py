"""Shorthand for rules."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pykernels.importers.deferral import dtype_of, rank_of
from pykernels.ir import F16, F32, Value, apply, constant
from pykernels.lowering import Cast
from pykernels.ops.elementwise.binary import Binary
from pykernels.ops.movement.views import Reshape, Slice, Transpose
from pykernels.ops.unary.op import Unary
from pykernels.plan import Shape
from pykernels.quantization import Dequantize

ALL = slice(None)


def unary(function: str, x: Value, *params: float) -> Value:
    return apply(Unary(function, params), x)


def binary(function: str, a: Value, b: Value) -> Value:
    return apply(Binary(function), a, b)


def cast(x: Value, dtype: Any) -> Value:
    return x if x.dtype is not None and x.dtype == dtype else apply(Cast(np.dtype(dtype)), x)


def widened(x: Value) -> Value:
    """x as floats that hold its sums and squares."""
    return cast(x, np.promote_types(dtype_of(x), np.float32))


def as_float32(x: Value) -> Value:
    """Keeps all that is known about x, for a rule to ask."""
    if x.data is not None:
        return constant(x.data.astype(F32))
    wide = cast(x, F32)
    wide.dtype, wide.rank, wide.spec = F32, x.rank, x.spec and x.spec._replace(dtype=F32)
    return wide


def rounded_once(build: Callable[..., Value], *operands: Value) -> Value:
    """`build(*operands)`, where that takes several steps. Between them, float16 might overflow."""
    if dtype_of(operands[0]) != F16:
        return build(*operands)
    return cast(build(*map(as_float32, operands)), F16)


def like(x: Value, data: Any) -> Value:
    """A constant of x's type."""
    with np.errstate(over="ignore"):
        return constant(np.asarray(data).astype(dtype_of(x)))


def index(x: Value, *parts: Any) -> Value:
    return apply(Slice.of(parts), x)


def reshape(x: Value, *shape: int) -> Value:
    return apply(Reshape(shape), x)


def transpose(x: Value, *perm: int) -> Value:
    return apply(Transpose(perm), x)


def along_channels(vector: Value, rank: int) -> Value:
    """[C] as it broadcasts to a channels-first tensor of this rank."""
    return reshape(vector, -1, *[1] * (rank - 2))


def distinct_axes(axes: Shape, x: Value) -> Shape:
    """Runtimes let a file name an axis of x twice."""
    if min(axes, default=0) < 0 <= max(axes, default=0):
        rank = rank_of(x)
        return tuple({axis + rank if -rank <= axis < 0 else axis: axis for axis in axes}.values())
    return tuple(dict.fromkeys(axes))


def fixed_shape(value: Value) -> Shape | None:
    """The shape of a weight, which may be quantized."""
    if value.producer and isinstance(value.op, Dequantize) and (codes := value.producer.inputs[0]):
        value = codes
    return value.spec.shape if value.spec else None
