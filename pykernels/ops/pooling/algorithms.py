"""The algorithms of float pooling."""

from functools import lru_cache
from math import prod

import numpy as np

from pykernels.ir import F32, flavor
from pykernels.lowering import Algorithm, Site
from pykernels.native.memory import Array, ceil_div
from pykernels.ops.pooling.op import Pool
from pykernels.ops.resize.sampling import Recipe, Table
from pykernels.ops.resize.step import emit_resample, line_fields
from pykernels.ops.window.geometry import Axis
from pykernels.ops.window.step import WindowProblem, emit_window
from pykernels.plan import Fields, Tensor, coincide, computed, typical
from pykernels.registry import Declined

MAX_TABLE_TAPS = 1 << 16


class ByWindows(Algorithm):
    """A vector holds channels of one pixel."""

    op, name = Pool, "windows"

    def __init__(self, site: Site, op: Pool, x: Tensor) -> None:
        self.site, self.pool, self.x = site, op, x.transpose(op.order)
        self.axes = op.axes(self.x)
        problem = WindowProblem.of(self.axes, self.x.shape[0], self.x.shape[-1])
        self.decision = site.select(f"pool.{op.mode}_{flavor(x.dtype)}", problem)
        self.cycles = self.decision.cycles
        if not self.x.is_dense_along(-1):
            moved = typical(x.size + prod(site.outputs[0].shape))
            self.cycles += site.rates.cycles(moved_bytes=moved * x.itemsize)

    def emit(self) -> Tensor:
        site, op = self.site, self.pool
        x, y = site.dense_rows(self.x), site.output(op.order, gaps=True)
        target = y.transpose(op.order)
        emit_window(site, self.decision, self.axes, x, target, op.epilogue, count_padding=op.count_padding)
        return y


class ByRuns(Algorithm):
    """Last axes that the window does not act on count as channels, as in a local response normalization."""

    op, name = Pool, "runs"

    def __init__(self, site: Site, op: Pool, x: Tensor) -> None:
        images = x.transpose(op.order)
        self.axes = op.axes(images)
        while len(self.axes) > 1 and coincide(self.axes[-1], Axis(*[self.axes[-1].input] * 2)):
            self.axes = self.axes[:-1]
        if len(self.axes) == op.window.rank:
            raise Declined("needs a last axis that the window does not act on")
        is_planar = not images.is_dense_along(-1)
        self.order = (op.order[0], op.order[-1], *op.order[1:-1]) if is_planar else op.order
        count = images.shape[0] * (images.shape[-1] if is_planar else 1)
        run = prod(images.shape[1 + len(self.axes) : -1 if is_planar else None])
        self.shape = (count, *(axis.input for axis in self.axes), run)
        problem = WindowProblem.of(self.axes, count, run)
        self.site, self.pool, self.x = site, op, x
        self.decision = site.select(f"pool.{op.mode}_{flavor(x.dtype)}", problem)
        moved_bytes = 0 if x.is_dense(self.order) else typical(x.nbytes)
        self.cycles = self.decision.cycles + site.rates.cycles(moved_bytes=moved_bytes)

    def emit(self) -> Tensor:
        site, op, order, (count, *_, run) = self.site, self.pool, self.order, self.shape
        x = site.dense(self.x, order).transpose(order).reshape(self.shape)
        y = site.output(order)
        target = y.transpose(order).reshape((count, *(axis.output for axis in self.axes), run))
        emit_window(site, self.decision, self.axes, x, target, op.epilogue, count_padding=op.count_padding)
        return y


@lru_cache(maxsize=128)
def _sums(axis: Axis, count_padding: bool) -> tuple[Table, Array]:
    """A table that sums each window with exact weights, and the number that divides each sum."""
    starts = np.arange(axis.output) * axis.stride - axis.before
    taps = starts[:, None] + np.arange(axis.kernel) * axis.dilation
    inside = (taps >= 0) & (taps < axis.input)
    if not inside.any(1).all():
        raise Declined("needs a pixel in every window")
    counted = taps < axis.input + axis.after if count_padding else inside
    # Taps outside the input read the first one inside, and take a binary fraction of its weight.
    first, share = (np.arange(axis.output), inside.argmax(1)), 0.5 ** axis.kernel.bit_length()
    weights = np.where(inside, 1, share)
    weights[first] -= share * (~inside).sum(1)
    counts = counted.sum(1)
    powers_of_two = counts & -counts  # which divide the weights exactly
    table = Table.of(np.where(inside, taps, taps[first][:, None]), weights / powers_of_two[:, None])
    return table, (counts // powers_of_two).astype(F32)


def _table(axis: Axis, count_padding: bool) -> Table:
    return _sums(axis, count_padding)[0]


def _counts(axis: Axis, count_padding: bool, channels: int) -> Array:
    return _sums(axis, count_padding)[1].repeat(channels)


def _most_count(axes: tuple[Axis, ...], count_padding: bool) -> int:
    return int(max(_sums(axis, count_padding)[1].max() for axis in axes))


class ByLines(Algorithm):
    """A vector runs along a row, as in resizing. That suits few channels, and planar images."""

    op, name = Pool, "lines"

    def __init__(self, site: Site, op: Pool, x: Tensor) -> None:
        kernel = site.kernel(f"resample.{'max_lines' if op.mode == 'max' else 'lines'}_{flavor(x.dtype)}")
        images, lanes = x.transpose(op.order), kernel.traits["lanes"]
        self.is_planar = not images.is_dense_along(-1)
        channels = 1 if self.is_planar else images.shape[-1]
        if op.window.rank > 2 or op.epilogue.activation or 2 * channels > lanes:
            raise Declined(
                f"needs 1-D or 2-D images, planar or of up to {lanes // 2} channels, and no activation"
            )
        self.axes = (Axis(), *op.axes(images))[-2:]
        if any(axis.output * axis.kernel > MAX_TABLE_TAPS for axis in typical(self.axes)):
            raise Declined("its tables would be too large")
        self.site, self.pool, self.x, self.kernel = site, op, x, kernel
        self.shape = (images.shape[0] * images.shape[-1] // channels, channels)
        (down, across), (count, channels) = typical((self.axes, self.shape))
        tables = self._tables(down, across, channels)
        length, rows = across.output * channels, min(down.input, down.output * down.kernel)
        stretching = site.rates.cycles(operations=4 * across.kernel * ceil_div(length, tables["step_length"]))
        mixing = site.rates.cycles(operations=2 * down.kernel * ceil_div(length, lanes) + 40)
        self.cycles = count * (rows * stretching + down.output * mixing)

    def _tables(self, down: Axis, across: Axis, channels: int) -> Fields:
        op, axes = self.pool, (down, across)
        rows, columns = (Recipe(_table, (axis, op.count_padding), axis.output) for axis in axes)
        if not (tables := line_fields(rows, columns, channels, self.kernel.traits["lanes"])):
            raise Declined("the stride is too long")
        most = op.mode == "average" and computed(_most_count, axes, op.count_padding)
        if typical(most) > 1 or most > 1:  # dividing is right at any size
            tables["row_counts"] = computed(_counts, down, op.count_padding, 1)
            tables["line_counts"] = computed(_counts, across, op.count_padding, channels)
        return tables | {"low": op.epilogue.low, "high": op.epilogue.high}

    def emit(self) -> Tensor:
        site, order, (count, channels), (down, across) = self.site, self.pool.order, self.shape, self.axes
        if self.is_planar:
            order = (order[0], order[-1], *order[1:-1])
        x, y = site.dense(self.x, order), site.output(order)
        source = x.transpose(order).reshape((count, down.input, across.input, channels))
        target = y.transpose(order).reshape((count, down.output, across.output, channels))
        emit_resample(site, self.kernel, source, target, self._tables(down, across, channels), self.cycles)
        return y
