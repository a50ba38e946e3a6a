"""Gathers and scatters. Indices may count from the end, and are checked as they are used."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pykernels.errors import ArgumentError, DTypeError, OutOfRangeError
from pykernels.graph.op import Op, Spec
from pykernels.native.memory import Array
from pykernels.ops.checks import axis_within
from pykernels.plan.tensor import Shape

REDUCTIONS: dict[str, Any] = {"add": np.add, "multiply": np.multiply, "min": np.minimum, "max": np.maximum}


def _checked(indices: Array, size: int) -> Array:
    outside = indices[(indices < -size) | (indices >= size)]
    if outside.size:
        raise OutOfRangeError(f"an index is {outside[0]}; expected {-size} to {size - 1}")
    return indices


def _grid(shape: Shape) -> list[Array]:
    return list(np.indices(shape, sparse=True))


class Indexed(Op):
    """Selects parts of its first input by its second. Subclasses say which parts."""

    def selected_shape(self, x: Shape, indices: Shape) -> Shape:
        raise NotImplementedError

    def selection(self, x: Shape, indices: Array) -> tuple[Any, ...]:
        """As a NumPy index."""
        raise NotImplementedError

    def infer(self, x: Spec, indices: Spec) -> Spec:
        if indices.dtype.kind not in "iu":
            raise DTypeError(f"the indices have dtype {indices.dtype}; expected integers")
        return Spec(self.selected_shape(x.shape, indices.shape), x.dtype)

    def reference(self, x: Array, indices: Array) -> Array:
        return np.asarray(x[self.selection(x.shape, indices)])


def _check_batch(x: Shape, indices: Shape, batch_rank: int, most: int) -> None:
    if not 0 <= batch_rank <= most or x[:batch_rank] != indices[:batch_rank]:
        raise ArgumentError(f"the shapes {x} and {indices} do not share {batch_rank} batch axes")


@dataclass(frozen=True)
class Gather(Indexed):
    """NumPy's `take`. The first `batch_rank` axes of the indices pair up with the input's."""

    axis: int = 0
    batch_rank: int = 0

    def selected_shape(self, x: Shape, indices: Shape) -> Shape:
        axis = axis_within(self.axis, len(x))
        _check_batch(x, indices, self.batch_rank, axis)
        return (*x[:axis], *indices[self.batch_rank :], *x[axis + 1 :])

    def selection(self, x: Shape, indices: Array) -> tuple[Any, ...]:
        axis = self.axis % len(x)
        spread = np.expand_dims(indices, tuple(range(self.batch_rank, axis)))
        return (*_grid((*x[:axis], *spread.shape[axis:]))[:axis], _checked(spread, x[axis]))


@dataclass(frozen=True)
class GatherElements(Indexed):
    """Each index replaces its own coordinate along `axis`."""

    axis: int = 0

    def selected_shape(self, x: Shape, indices: Shape) -> Shape:
        axis = axis_within(self.axis, len(x))
        if len(indices) != len(x) or any(indices[i] > x[i] for i in range(len(x)) if i != axis):
            raise ArgumentError(f"the indices have shape {indices}; expected at most {x}, axis {axis} aside")
        return indices

    def selection(self, x: Shape, indices: Array) -> tuple[Any, ...]:
        grid = _grid(indices.shape)
        grid[self.axis] = _checked(indices, x[self.axis])
        return tuple(grid)


@dataclass(frozen=True)
class GatherND(Indexed):
    """The last axis of the indices holds coordinates along the input's first axes after the batch."""

    batch_rank: int = 0

    def selected_shape(self, x: Shape, indices: Shape) -> Shape:
        _check_batch(x, indices, self.batch_rank, len(indices) - 1)
        if not 1 <= indices[-1] <= len(x) - self.batch_rank:
            raise ArgumentError(f"the indices have {indices[-1]} coordinates each, for the shape {x}")
        return (*indices[:-1], *x[self.batch_rank + indices[-1] :])

    def selection(self, x: Shape, indices: Array) -> tuple[Any, ...]:
        coordinates = map(_checked, np.moveaxis(indices, -1, 0), x[self.batch_rank :])
        return (*_grid(indices.shape[:-1])[: self.batch_rank], *coordinates)


@dataclass(frozen=True)
class Scatter(Op):
    """(x, indices, updates): a copy of x, with the updates at the places that `gather` would read."""

    gather: Indexed
    reduction: str | None = None  # a key of REDUCTIONS; without one, the last update of a place stays

    def infer(self, x: Spec, indices: Spec, updates: Spec) -> Spec:
        if self.reduction not in (None, *REDUCTIONS):
            raise ArgumentError(f"reduction is {self.reduction!r}; expected one of {', '.join(REDUCTIONS)}")
        if updates.shape != (shape := self.gather.infer(x, indices).shape):
            raise ArgumentError(f"the updates have shape {updates.shape}; expected {shape}")
        if updates.dtype != x.dtype:
            raise DTypeError(f"the updates have dtype {updates.dtype}; expected {x.dtype}")
        return Spec(x.shape, x.dtype)

    def reference(self, x: Array, indices: Array, updates: Array) -> Array:
        y, selection = x.copy(), self.gather.selection(x.shape, indices)
        if self.reduction:
            REDUCTIONS[self.reduction].at(y, selection, updates)
        else:
            y[selection] = updates
        return y
