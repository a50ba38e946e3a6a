"""Shape arithmetic. Exporters spell "keep this size" as Shape, Gather and Concat; this reads it back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pykernels.importers.deferral import Deferred, reporting_nonsense, shape_of
from pykernels.ir import INT64, Op, Spec, Value, apply, spec_of_numbers
from pykernels.lowering import Cast, Elementwise
from pykernels.native.memory import Array, DType
from pykernels.ops.movement.assembly import Concatenate
from pykernels.ops.movement.indexing import Gather
from pykernels.ops.movement.views import Reshape, Slice
from pykernels.plan import Shape

MAX_SIZES = 64
MAX_STEPS = 6


@dataclass(frozen=True)
class ShapeOf(Op):
    start: int = 0
    end: int | None = None

    def result_dtype(self, dtypes: Sequence[DType | None]) -> DType | None:
        return INT64

    def result_rank(self, ranks: Sequence[int | None]) -> int | None:
        return 1

    def infer(self, x: Spec) -> Spec:
        sizes = x.shape[self.start : self.end]
        return spec_of_numbers(sizes, (len(sizes),), INT64)


@dataclass(frozen=True)
class Reshaped(Op):
    """The first input, in a shape that `target` works out from the shapes of all the inputs."""

    target: Callable[..., Shape]
    rank: int | None = None
    keeps_dtype = True

    def result_rank(self, ranks: Sequence[int | None]) -> int | None:
        return self.rank

    @property
    def label(self) -> str:
        return "Reshape"

    def expand(self, x: Value, *others: Value) -> Value:
        with reporting_nonsense():
            return apply(Reshape(self.target(shape_of(x), *map(shape_of, others))), x)


@dataclass(frozen=True)
class SizeOf:
    value: Value
    axis: int


def picked_sizes(value: Value, steps: int = MAX_STEPS) -> Array | None:
    """The contents as an array of numbers and Sizes, if they are only picked from shapes and constants."""
    if value.data is not None:
        return (
            value.data.astype(object)
            if value.data.dtype.kind == "i" and value.data.size <= MAX_SIZES
            else None
        )
    if value.producer is None or not steps:
        return None
    op, inputs = value.producer.op, [x for x in value.producer.inputs if x]
    if isinstance(op, ShapeOf) and (rank := inputs[0].rank) is not None:
        return np.array([SizeOf(inputs[0], axis) for axis in range(rank)][op.start : op.end], object)
    if isinstance(op, Cast) and op.dtype.kind == "i" and op.dtype.itemsize >= 4:
        return picked_sizes(inputs[0], steps - 1)
    if not isinstance(op, Gather | Slice | Reshape | Concatenate) or len(inputs) > MAX_SIZES:
        return None
    operands = [picked_sizes(x, steps - 1) for x in inputs]
    if isinstance(op, Gather):
        operands[1] = inputs[1].data
    arrays = [operand for operand in operands if operand is not None]
    return np.asarray(op.reference(*arrays), object) if len(arrays) == len(operands) else None


def _filled_length(shape: Value, steps: int) -> int | None:
    """The length of a ConstantOfShape, if it takes the shape of another vector."""
    sizes = picked_sizes(shape)
    size = sizes.item() if sizes is not None and sizes.size == 1 else None
    return length_of(size.value, steps) if isinstance(size, SizeOf) and size.value.rank == 1 else None


def length_of(vector: Value, steps: int = MAX_STEPS) -> int | None:
    """How many sizes a computed shape has, which is the rank of what takes that shape."""
    if (sizes := picked_sizes(vector)) is not None or vector.rank == 0:
        return 1 if sizes is None else sizes.size
    if vector.producer is None or not steps or (vector.rank or 1) > 1:
        return None
    op, inputs = vector.op, [x for x in vector.producer.inputs if x]
    if isinstance(op, Reshape) and inputs[0].rank is not None:
        return length_of(inputs[0], steps - 1)
    if isinstance(op, Deferred) and op.operator == "ConstantOfShape":
        return _filled_length(inputs[0], steps - 1)
    found = [length_of(x, steps - 1) for x in inputs]
    lengths = [length for length in found if length is not None]
    if len(lengths) < len(found):
        return None
    if isinstance(op, Slice) and lengths == [1] and None in op.parts:
        return 1
    if isinstance(op, Elementwise):
        return 0 if 0 in lengths else max(lengths)
    return sum(lengths) if isinstance(op, Concatenate) else None
