"""Recognizes x * scale + shift where the factors are constant, and may differ by channel."""

from typing import NamedTuple

import numpy as np

from pykernels.ir import Value
from pykernels.native.memory import Array
from pykernels.ops.elementwise.binary import Binary
from pykernels.ops.elementwise.ternary import MultiplyAdd
from pykernels.ops.unary.op import Unary
from pykernels.rewrites.patterns import inputs_of, is_plain


class ChannelMap(NamedTuple):
    x: Value
    scale: Array  # finite float64, in the same shape as the shift
    shift: Array

    def along(self, axis: int, size: int) -> tuple[Array, Array] | None:
        """The factors as vectors of `size`, if they vary only along `axis`, which counts from the end."""
        padded = (1,) * -axis + self.scale.shape
        if self.scale.size != padded[axis] or padded[axis] not in (1, size):
            return None
        return np.resize(self.scale, size), np.resize(self.shift, size)


def _terms(value: Value) -> tuple[Value, Array | float, Array | float] | None:
    op, inputs = value.op, inputs_of(value)
    if isinstance(op, Unary) and op.function == "affine":
        return inputs[0], op.params[0], op.params[1]
    if not isinstance(op, Binary | MultiplyAdd) or not is_plain(value):
        return None
    known = [x.data for x in inputs if x.data is not None and x.data.dtype.kind == "f"]
    if len(known) != len(inputs) - 1:
        return None
    is_first = inputs[0].data is None
    if isinstance(op, MultiplyAdd):
        return (inputs[0], known[0], known[1]) if is_first else None
    x, number = inputs[0 if is_first else 1], known[0]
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


def as_channel_map(value: Value) -> ChannelMap | None:
    """The node that makes `value`, if it is a scalar or per-channel affine map."""
    if (terms := _terms(value)) is None:
        return None
    x, *factors = terms
    shapes = {np.shape(factor) for factor in factors if np.size(factor) != 1}
    if len(shapes) > 1 or any(np.prod(shape) != max(shape) for shape in shapes):
        return None
    scale, shift = (factor.astype(np.float64) for factor in np.broadcast_arrays(*factors))
    return ChannelMap(x, scale, shift) if np.isfinite([scale, shift]).all() else None
