"""Reads the nodes that make a value, and spelled-out arithmetic whichever way an exporter wrote it.

Arithmetic in float64 is passed over, because what it is rewritten to has float32 constants and kernels.
"""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

import numpy as np

from pykernels.ir import Node, Value, apply
from pykernels.native.memory import Array
from pykernels.ops.convolution.op import Conv
from pykernels.ops.elementwise.binary import Binary
from pykernels.ops.unary.epilogue import Epilogue, WithEpilogue
from pykernels.ops.unary.op import Unary
from pykernels.plan import typical

MAX_CHAIN = 4
MAX_SCALE = 2.0**20


def max_shift(x: Value) -> float:
    """Beyond this, a shift rounds x, and (x + c) - c may be meant to."""
    return 2.0**7 if x.dtype == np.float16 else 2.0**20


def inputs_of(value: Value) -> list[Value]:
    return [x for x in value.producer.inputs if x] if value.producer else []


def layer_inputs(layer: Node | None) -> tuple[Value, Value, Value | None, Value | None]:
    """The input, weight, bias and residual of a `Weighted` operator's node."""
    assert layer
    x, weight, bias, residual = layer.inputs
    assert x and weight
    return x, weight, bias, residual


def is_plain(value: Value) -> bool:
    """Whether its operator could have an epilogue, and has none."""
    return isinstance(value.op, WithEpilogue) and value.op.epilogue == Epilogue()


def pointwise_weight(value: Value) -> Array | None:
    """The constant float32 weight of the convolution that makes `value`, if it maps each pixel alone."""
    if type(op := value.op) is not Conv or op.groups != 1:
        return None
    weight = inputs_of(value)[1]
    is_padded = not isinstance(op.window.padding, str) and any(op.window.padding)
    if weight.data is None or weight.dtype != np.float32 or is_padded:
        return None
    return weight.data if {*weight.shape[1:-1], *op.window.stride} == {1} else None


def operands(value: Value, function: str) -> list[Value]:
    return [] if value.dtype == np.float64 else operands_of_any_type(value, function)


def operands_of_any_type(value: Value, function: str) -> list[Value]:
    """The inputs of the unary or binary function that made `value`, or none if another operator did."""
    op = value.op
    is_alone = isinstance(op, Unary) or is_plain(value)
    return inputs_of(value) if isinstance(op, Unary | Binary) and op.function == function and is_alone else []


def either_way(value: Value, function: str) -> list[tuple[Value, Value]]:
    """The operands of a commutative function, in both orders."""
    found = operands(value, function)
    return [(found[0], found[1]), (found[1], found[0])] if found else []


def scalar_beside(value: Value, x: Value) -> float | None:
    """The number that `value` holds, if it is one constant float whose shape adds no axis to x."""
    if (data := value.data) is None or data.dtype not in (np.float16, np.float32):
        return None
    return float(data.item()) if data.size == 1 and data.ndim <= (x.rank or 0) else None


class Affine(NamedTuple):
    """x * scale + shift."""

    x: Value
    scale: float = 1.0
    shift: float = -0.0  # which, unlike 0.0, keeps the sign of a zero

    def apply(self) -> Value:
        return apply(Unary("affine", (self.scale, self.shift)), self.x)

    def after(self, inner: "Affine") -> "Affine | None":
        """None if the numbers are so extreme that one map would not round or overflow as the two do."""
        shift = inner.shift * self.scale + self.shift if inner.shift else self.shift
        merged = Affine(inner.x, inner.scale * self.scale, shift)
        is_tame = all(1 / MAX_SCALE < abs(form.scale) < MAX_SCALE for form in (inner, self, merged))
        return merged if is_tame and max(abs(inner.shift), abs(self.shift)) < max_shift(inner.x) else None


def as_affine(value: Value) -> Affine | None:
    """The operator that made `value`, if it is arithmetic with a scalar."""
    op, inputs = value.op, inputs_of(value)
    if isinstance(op, Unary):
        return Affine(inputs[0], *op.params) if operands(value, "affine") else None
    if not isinstance(op, Binary) or not is_plain(value):
        return None
    is_first = inputs[0].data is not None
    number, x = inputs if is_first else inputs[::-1]
    if (c := scalar_beside(number, x)) is None:
        return None
    match op.function:
        case "add":
            return Affine(x, 1.0, c)
        case "subtract":
            return Affine(x, -1.0, c) if is_first else Affine(x, 1.0, -c)
        case "multiply":
            return Affine(x, c)
        case "divide" if not is_first and 2**-100 < abs(c) < 2**100:
            return Affine(x, 1 / c)
    return None


def affine_forms(value: Value) -> Iterator[Affine]:
    """`value` as a map of itself, then of each earlier value in a chain of scalar arithmetic."""
    form = Affine(value)
    for _ in range(MAX_CHAIN):
        yield form
        if not (inner := as_affine(form.x)) or not (merged := form.after(inner)):
            return
        form = merged
    yield form


def power_of(value: Value) -> tuple[Value, float] | None:
    """(x, n) if `value` is x to the power n."""
    for function, exponent in (("square", 2), ("sqrt", 0.5), ("rsqrt", -0.5), ("reciprocal", -1)):
        if found := operands(value, function):
            return found[0], exponent
    if (found := operands(value, "multiply")) and found[0] is found[1]:
        return found[0], 2
    if (found := operands(value, "pow")) and (n := scalar_beside(found[1], found[0])) is not None:
        return found[0], n
    if (found := operands(value, "divide")) and scalar_beside(*found) == 1:
        return found[1], -1
    return None


def typical_size(value: Value) -> int:
    """Its number of elements, for judging what pays."""
    return prod(typical(value.shape))
