"""Describes a copy to the move driver: some axes are a block's rows and columns, and the rest are loops."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from pykernels.errors import UnsupportedError
from pykernels.native.library import core
from pykernels.native.memory import Array, ceil_div
from pykernels.native.rates import Rates
from pykernels.plan import (
    Fields,
    Shape,
    Struct,
    coalesce,
    coincide,
    computed,
    larger,
    sizes_in,
    smaller,
    typical,
)
from pykernels.registry import Contract

MOVE = Contract("move", 1, "pykernels.testing.movement:check_move")
MOVE_DRIVER = core.driver("move")
MAX_RANK = 24
CACHE_LINE = 64
BLOCK_BYTES = 32 << 10
FEW_OFFSETS = 4  # that a size program works out faster than NumPy


class Dim(NamedTuple):
    """An axis, with its strides in the source, the target and any indices."""

    size: int = 1
    x: int = 0
    y: int = 0
    indices: int = 0


def length(dims: Sequence[Dim]) -> int:
    return prod(dim.size for dim in dims)


def without(dims: Sequence[Dim], *others: Dim) -> list[Dim]:
    return [dim for dim in dims if not any(dim is other for other in others)]


def simplify(
    shape: Shape,
    strides: Sequence[Shape],
    itemsize: int,
    leader: int = 1,
    equal: Callable[[Any, Any], bool] = coincide,
) -> tuple[list[Dim], int]:
    """The fewest axes, from the fastest in `strides[leader]` to the slowest, and the bytes of an element.

    A short run that is contiguous in source and target becomes one wide element.
    """
    order = sorted(range(len(shape)), key=lambda axis: -abs(typical(strides[leader][axis])))
    sizes, merged = coalesce([shape[i] for i in order], [[walk[i] for i in order] for walk in strides], equal)
    dims = list(map(Dim, sizes, *merged))[::-1]
    is_run = dims and dims[0][1:] == (itemsize, itemsize, 0)
    if is_run and not sizes_in(dims[0].size) and dims[0].size * itemsize <= BLOCK_BYTES:
        return dims[1:], dims[0].size * itemsize
    return dims, itemsize


@lru_cache(maxsize=256)
def _offsets(sizes: Shape, strides: Shape) -> Array:
    offsets = np.zeros(1, np.int64)
    for size, stride in zip(sizes, strides, strict=True):
        offsets = (np.arange(size)[:, None] * stride + offsets).ravel()
    return offsets


class Side(NamedTuple):
    """A block's rows or columns: whole axes, the fastest first, and then `cut` items of the last axis."""

    dims: Sequence[Dim]
    cut: int

    @classmethod
    def of(cls, dims: Sequence[Dim], most: int) -> "Side":
        """With up to about `most` elements."""
        dims = dims or [Dim()]
        return cls(dims, larger(1, smaller(dims[-1].size, most // length(dims[:-1]))))

    @property
    def length(self) -> int:
        return length(self.dims[:-1]) * self.cut

    def loop(self, slack: int = 0) -> Dim:
        size, *strides = self.dims[-1]
        return Dim(ceil_div(size + slack, self.cut), *(stride * self.cut for stride in strides))

    def offsets(self, strides: Sequence[int]) -> Any:
        sizes = (*(dim.size for dim in self.dims[:-1]), self.cut)
        if len(sizes) == 1 and sizes_in(strides) and not sizes_in(self.cut) and self.cut <= FEW_OFFSETS:
            return Struct("int64_t[]", [strides[0] * index for index in range(self.cut)])
        return computed(_offsets, sizes, tuple(strides))


class Blocking(NamedTuple):
    flavor: str  # of the move contract
    rows: Side
    columns: Side
    streams: bool = False
    operations: float = 0  # for each element, where they are not moved as vectors


class Move(NamedTuple):
    """A step, but for its kernel and its tensors."""

    contract: str
    args: Fields
    units: int
    cycles: float


def describe(dims: Sequence[Dim], element: int, blocking: Blocking, rates: Rates) -> Move:
    flavor, rows, columns, streams, operations = blocking
    row_loop, column_loop = rows.loop(), columns.loop(CACHE_LINE // element if streams else 0)
    loops = [row_loop, column_loop, *without(dims, *rows.dims, *columns.dims)]
    loops.sort(key=lambda dim: (typical(dim.size) == 1, abs(typical(dim.x if streams else dim.y))))
    places = [*map(id, loops)]
    if len(loops) > MAX_RANK:
        raise UnsupportedError(f"{len(loops)} axes remain after merging; the limit is {MAX_RANK}")
    call: Fields = {"rows": rows.length, "columns": columns.length, "bytes": element, "streams": int(streams)}
    _, call["x_row"], call["y_row"], call["index_row"] = rows.dims[0]
    _, call["x_column"], call["y_column"], call["index_column"] = columns.dims[0]
    if flavor.startswith(("transpose", "zip")):
        call["x_columns"] = columns.offsets([dim.x for dim in columns.dims])
    if flavor.startswith(("transpose", "unzip")):
        call["y_rows"] = rows.offsets([dim.y for dim in rows.dims])
    args = {
        "call": call,
        "rows": length(rows.dims),
        "columns": length(columns.dims),
        "row_loop": places.index(id(row_loop)),
        "column_loop": places.index(id(column_loop)),
        "rank": len(loops),
        "loops": tuple(loops),  # cffi takes tuples as they are, which spares the linker a walk
    }
    per_element = max(element / rates.moved_bytes, operations / rates.operations)
    cycles = typical(length(dims)) * per_element + rates.call * typical(length(loops))
    return Move(f"move.{flavor}", args, length(loops), cycles)
