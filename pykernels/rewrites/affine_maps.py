"""Recognizes x * scale + shift, with constant factors, in all its spellings."""

from typing import NamedTuple

import numpy as np

from pykernels.graph.ir import Value
from pykernels.native.memory import Array
from pykernels.ops.convolution.op import Conv
from pykernels.ops.elementwise.binary import Binary
from pykernels.ops.elementwise.ternary import MultiplyAdd
from pykernels.ops.epilogue import Epilogue
from pykernels.ops.linear.op import Dense
from pykernels.ops.transposed_convolution.op import ConvTranspose
from pykernels.ops.unary_op import Unary


class Affine(NamedTuple):
    x: Value
    scale: Array  # finite float64, in the same shape as the shift
    shift: Array

    def along(self, axis: int, size: int) -> tuple[Array, Array] | None:
        """The factors as vectors of `size`, if they vary only along `axis`, which counts from the end."""
        padded = (1,) * -axis + self.scale.shape
        if self.scale.size != padded[axis] or padded[axis] not in (1, size):
            return None
        return np.resize(self.scale, size), np.resize(self.shift, size)


def least_rank(value: Value) -> int:
    """A rank that `value` has at least, so that a constant of no more axes adds none by broadcasting."""
    while value.rank is None and value.producer:
        if isinstance(op := value.op, Conv | ConvTranspose):
            return op.window.rank + 2
        source = next((x for x in value.producer.inputs if x and x.data is None), None)
        if source is None or not isinstance(op, Unary | Binary | MultiplyAdd):
            return int(isinstance(op, Dense))
        value = source
    return value.rank or 0


def _terms(value: Value) -> tuple[Value | None, Array | float, Array | float] | None:
    op, inputs = value.op, value.producer.inputs if value.producer else []
    if isinstance(op, Unary) and op.function == "affine":
        return inputs[0], op.params[0], op.params[1]
    if not isinstance(op, Binary | MultiplyAdd) or op.epilogue != Epilogue():
        return None
    known = [x.data for x in inputs if x and x.data is not None and x.data.dtype.kind == "f"]
    if len(known) != len(inputs) - 1:
        return None
    is_first = inputs[0] is not None and inputs[0].data is None
    if isinstance(op, MultiplyAdd):
        return (inputs[0], known[0], known[1]) if is_first else None
    x, number = inputs[not is_first], known[0]
    match op.function:
        case "add":
            return x, 1, number
        case "subtract":
            return (x, 1, -number) if is_first else (x, -1, number)
        case "multiply":
            return x, number, 0
        case "divide" if is_first and number.all():
            return x, 1 / number.astype(np.float64), 0
    return None


def as_affine(value: Value | None) -> Affine | None:
    """The node that makes `value`, if it is a scalar or per-channel affine map."""
    if value is None or (terms := _terms(value)) is None:
        return None
    x, *factors = terms
    shapes = {np.shape(factor) for factor in factors if np.size(factor) != 1}
    if x is None or len(shapes) > 1 or any(np.prod(shape) != max(shape) for shape in shapes):
        return None
    scale, shift = (factor.astype(np.float64) for factor in np.broadcast_arrays(*factors))
    return Affine(x, scale, shift) if np.isfinite([scale, shift]).all() else None


def as_scalar_affine(value: Value | None) -> tuple[Value, float, float] | None:
    affine = as_affine(value)
    if affine is None or affine.scale.size != 1 or affine.scale.ndim > least_rank(affine.x):
        return None
    return affine.x, affine.scale.item(), affine.shift.item()
