"""Copies between two layouts of one shape. Every change of layout in a plan comes through here.

Unit axes are dropped, neighbours are merged, and a run that is contiguous on both sides becomes one wide
element. A kernel then takes some axes as its rows and its columns, and the driver loops over the rest.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pykernels.errors import UnsupportedError
from pykernels.native.library import core
from pykernels.native.memory import Array
from pykernels.plan.steps import Fields
from pykernels.plan.tensor import Shape, Tensor, coalesce

if TYPE_CHECKING:
    from pykernels.graph.site import Site

MOVE = core.driver("move")
MAX_RANK = 24
CACHE_LINE = 64
BLOCK_BYTES = 32 << 10
MAX_PLANES = 4  # that zip and unzip kernels take
TILE_SIDE_GOAL = 128  # elements; a shorter side of a transposition takes in further axes
TILE_ROWS, STREAMED_TILE_ROWS = 256, 2048
READ_STREAMS = 32  # the most that the prefetcher follows
BYTES_PER_CYCLE, CYCLES_PER_BLOCK = 16, 25


class Dim(NamedTuple):
    """An axis, with its strides in the source and in the target."""

    size: int
    x: int
    y: int

    @property
    def mirror(self) -> "Dim":
        return Dim(self.size, self.y, self.x)


UNIT = Dim(1, 0, 0)


class Side(NamedTuple):
    """A block's rows or columns: whole axes, the fastest first, and then `cut` items of the last axis."""

    dims: Sequence[Dim]
    cut: int

    @classmethod
    def of(cls, dims: Sequence[Dim], most: int) -> "Side":
        """With up to about `most` elements."""
        dims = dims or [UNIT]
        return cls(dims, min(dims[-1].size, max(1, most // _length(dims[:-1]))))

    @property
    def length(self) -> int:
        return _length(self.dims[:-1]) * self.cut

    def loop(self, slack: int = 0) -> Dim:
        size, x, y = self.dims[-1]
        return Dim(-(-(size + slack) // self.cut), x * self.cut, y * self.cut)

    def offsets(self, strides: Sequence[int]) -> Array:
        return _offsets((*(dim.size for dim in self.dims[:-1]), self.cut), tuple(strides))


class Blocking(NamedTuple):
    flavor: str
    rows: Side
    columns: Side
    streams: bool = False


def _length(dims: Sequence[Dim]) -> int:
    return prod(dim.size for dim in dims)


@lru_cache(maxsize=256)
def _offsets(sizes: Shape, strides: Shape) -> Array:
    offsets = np.zeros(1, np.int64)
    for size, stride in zip(sizes, strides, strict=True):
        offsets = (np.arange(size)[:, None] * stride + offsets).ravel()
    return offsets


def _source_run(dims: Sequence[Dim], element: int, most: float) -> list[Dim]:
    """Axes that together are contiguous in the source, for at most `most` elements."""
    run: list[Dim] = []
    for dim in sorted(dims, key=lambda dim: dim.x):
        if dim.x == element * _length(run) and _length(run) * dim.size <= most:
            run.append(dim)
    return run


def _target_run(dims: Sequence[Dim], element: int, most: float) -> list[Dim]:
    return [dim.mirror for dim in _source_run([dim.mirror for dim in dims], element, most)]


def _as_planes(dims: Sequence[Dim], element: int) -> Blocking | None:
    """A few planes on one side that are interleaved on the other."""
    for dim in dims:
        planes, rest = divmod(dim.x + dim.y - element, element)
        if element not in (dim.x, dim.y) or rest or not 2 <= planes <= MAX_PLANES or dim.size <= MAX_PLANES:
            continue
        others = [other for other in dims if other is not dim]
        along, suffix = Side.of([dim], BLOCK_BYTES // 4 // element), f"{planes}_x{8 * element}"
        if dim.y == element:
            return Blocking(f"unzip{suffix}", Side.of(_source_run(others, element, planes), planes), along)
        if _length(across := _target_run(others, element, planes)) == planes:
            return Blocking(f"zip{suffix}", along, Side.of(across, planes))
    return None


def _as_tiles(dims: Sequence[Dim], element: int, is_huge: bool) -> Blocking | None:
    """Rows that are contiguous in the source, and columns that are contiguous in the target."""
    rows: list[Dim] = []
    columns: list[Dim] = []
    runs = [(rows, _source_run(dims, element, np.inf)), (columns, _target_run(dims, element, np.inf))]
    while growing := [
        (side, run[len(side)])
        for side, run in runs
        if len(side) < len(run) and _length(side) < TILE_SIDE_GOAL and run[len(side)] not in rows + columns
    ]:
        side, dim = min(growing, key=lambda pair: _length(pair[0]))
        side.append(dim)
    side_length = CACHE_LINE // element
    if min(_length(rows), side_length) * min(_length(columns), side_length) < 3 * side_length:
        return None
    streams = (
        is_huge
        and len(columns) == 1
        and columns[0].size >= 8 * side_length
        and all(dim.y % CACHE_LINE == 0 for dim in dims if dim != columns[0])
    )
    down = Side.of(rows, STREAMED_TILE_ROWS if streams else TILE_ROWS)
    width = max(2 * side_length, 2 * BLOCK_BYTES // element // down.length // side_length * side_length)
    return Blocking(
        f"transpose_x{8 * element}",
        down,
        Side.of(columns, width if streams else max(width, TILE_ROWS)),
        streams,
    )


def _as_runs(dims: Sequence[Dim], element: int) -> Blocking:
    """Columns follow the target. Rows follow the source, unless that leaves a tiny block."""
    columns, *others = dims or [UNIT]
    fills = (columns.x, columns.y) == (0, element) and element in (1, 2, 4, 8) and columns.size > MAX_PLANES
    nearest = min(others, key=lambda dim: abs(dim.x), default=UNIT)
    crosses = element < CACHE_LINE * 4 and abs(nearest.x) < abs(columns.x) and nearest.size > 1
    rows = nearest if crosses or not others else others[0]
    if rows.size * columns.size * element < 4 * CACHE_LINE:
        rows = next((dim for dim in others if dim.size >= 16), rows)
    most = BLOCK_BYTES // element
    across = Side.of([columns], max(READ_STREAMS, most // rows.size) if crosses else most)
    down = Side.of([rows], (most // 4 if across.length < 8 else most) // across.length)
    return Blocking("fill" if fills else "any", down, across)


@lru_cache(maxsize=2048)
def _describe(
    shape: Shape, x_strides: Shape, y_strides: Shape, itemsize: int, cache_bytes: int
) -> tuple[str, Fields, int, float]:
    """The kernel's contract, the driver's arguments, the number of units, and the cycles."""
    order = sorted(range(len(shape)), key=lambda axis: -abs(y_strides[axis]))
    sizes, strides = coalesce(
        [shape[i] for i in order], [[walk[i] for i in order] for walk in (x_strides, y_strides)]
    )
    dims, element = list(map(Dim, sizes, *strides))[::-1], itemsize
    if dims and dims[0].x == dims[0].y == itemsize and dims[0].size * itemsize <= BLOCK_BYTES:
        element *= dims.pop(0).size
    count, blocking = _length(dims), None
    if element in (1, 2, 4, 8, 16) and dims and dims[0].x != element:
        blocking = _as_planes(dims, element) if element <= 8 else None
        blocking = blocking or _as_tiles(dims, element, 4 * count * element >= cache_bytes)
    flavor, rows, columns, streams = blocking or _as_runs(dims, element)

    row_loop, column_loop = rows.loop(), columns.loop(CACHE_LINE // element if streams else 0)
    outer = [dim for dim in dims if dim not in rows.dims and dim not in columns.dims]
    loops = sorted(
        [row_loop, column_loop, *outer], key=lambda dim: (dim.size == 1, abs(dim.x if streams else dim.y))
    )
    if len(loops) > MAX_RANK:
        raise UnsupportedError(f"{len(loops)} axes remain after merging; the limit is {MAX_RANK}")
    call: Fields = {"rows": rows.length, "columns": columns.length, "bytes": element, "streams": int(streams)}
    (_, call["x_row"], call["y_row"]), (_, call["x_column"], call["y_column"]) = rows.dims[0], columns.dims[0]
    if flavor.startswith(("transpose", "zip")):
        call["x_columns"] = columns.offsets([dim.x for dim in columns.dims])
    if flavor.startswith(("transpose", "unzip")):
        call["y_rows"] = rows.offsets([dim.y for dim in rows.dims])
    args = {
        "call": call,
        "rows": _length(rows.dims),
        "columns": _length(columns.dims),
        "row_loop": loops.index(row_loop),
        "column_loop": loops.index(column_loop),
        "aligns": int(streams),
        "rank": len(loops),
        "loops": tuple(loops),
    }
    is_scalar = flavor == "any" and columns.dims[0].x != element
    units = _length(loops)
    cycles = count * max(element / BYTES_PER_CYCLE, is_scalar) + CYCLES_PER_BLOCK * units
    return f"move.{flavor}", args, units, cycles


def copy(site: "Site", source: Tensor, target: Tensor) -> None:
    if 0 in target.shape or source.same_place(target):
        return
    contract, args, units, cycles = _describe(
        target.shape, source.strides, target.strides, target.itemsize, site.cpu.l3
    )
    site.step(MOVE, {"kernel": site.kernel(contract), "x": source, "y": target} | args, units, cycles)
