"""The resample contract, and the steps that resize a tensor."""

from functools import lru_cache
from math import inf, prod

import numpy as np

from pykernels.ir import F32, flavor
from pykernels.lowering import Site
from pykernels.native.library import core
from pykernels.native.memory import Array, ceil_div, round_up
from pykernels.ops.movement.indexing import Gather
from pykernels.ops.resize.sampling import Recipe, Sampling, Stretch, repeat_count, sampled, unchanged
from pykernels.plan import Fields, Rows, Tensor, computed, computed_fields, sizes_in, typical
from pykernels.registry import Contract, Kernel

RESAMPLE = Contract("resample", 2, "pykernels.testing.resize:check_resample")
RESAMPLE_DRIVER = core.driver("resample")
WIDE_CHANNELS = 64
ROWS_PER_TABLE = 64  # with fewer, a lines kernel saves far less than its tables cost for a new size


def _taps(indices: Array, weights: Array) -> Fields:
    """A pk_samples."""
    return {
        "taps": indices.shape[1],
        "indices": np.ascontiguousarray(indices),
        "weights": np.ascontiguousarray(weights, F32),
    }


@lru_cache(maxsize=128)
def _samples(recipe: Recipe) -> Fields:
    return _taps(*recipe.table()[:2])


def pixel_fields(down: Recipe, across: Recipe) -> Fields:
    return {"down": computed_fields(_samples, down), "across": computed_fields(_samples, across)}


@lru_cache(maxsize=128)
def _steps(recipe: Recipe, channels: int, lanes: int) -> Fields | None:
    across, elements = recipe.table(), recipe.outputs * channels
    length = lanes
    while length > channels:
        made = np.arange(0, elements, length)[:, None] + np.minimum(np.arange(lanes), length - 1)
        column, channel = np.divmod(np.minimum(made, elements - 1), channels)
        read = (across.indices[column] * channels + channel[..., None]).swapaxes(1, 2)  # [step, tap, lane]
        starts = read.min(2)
        if (picked := read - starts[..., None]).max() < 2 * lanes:
            return {
                "steps": _taps(starts, across.weights[column].swapaxes(1, 2)),
                "lanes": np.ascontiguousarray(picked, np.int32),
                "step_length": length,
            }
        length -= max(length // 5, 1)
    return None


@lru_cache(maxsize=128)
def _slots(down: Recipe) -> int:
    return 1 << int(np.ptp(down.table().indices, axis=1).max()).bit_length()


def line_fields(down: Recipe, across: Recipe, channels: int, lanes: int) -> Fields | None:
    """The tables of a lines kernel, or None if its steps would be no longer than a pixel."""
    if not _steps(*typical((across, channels, lanes))):
        return None
    samples, slots = computed_fields(_samples, down), computed(_slots, down)
    return {
        **computed_fields(_steps, across, channels, lanes),
        "down": samples,
        "slots": slots,
        "slot_offset": round_up(8 * (slots + samples["taps"])),
        "low": -inf,
        "high": inf,
        "slot_bytes": round_up(4 * (across.outputs * channels + lanes)),
    }


def image_fields(x: Tensor, y: Tensor) -> Fields:
    """For tensors of [N, H, W, C]."""
    fields = {"columns": y.shape[2], "input_columns": x.shape[2], "channels": x.shape[3]}
    fields["x_row"], fields["x_column"] = x.strides[1:3]
    fields["y_row"], fields["y_column"] = y.strides[1:3]
    return fields


def scratch_bytes(fields: Fields) -> int:
    size: int = fields.get("slot_offset", 0) + fields.get("slots", 0) * fields.get("slot_bytes", 0)
    return size


def emit_resample(site: Site, kernel: Kernel, x: Tensor, y: Tensor, tables: Fields, cycles: float) -> None:
    """Both tensors are [N, H, W, C]."""
    args = {
        "kernel": kernel,
        "call": tables | image_fields(x, y),
        "x": x,
        "y": y,
        "rows": y.shape[1],
        "x_image_stride": x.strides[0],
        "y_image_stride": y.strides[0],
    }
    rows = Rows(y, y, {})  # it can only start a chain, as the rows that it reads keep no fixed step
    site.step(RESAMPLE_DRIVER, args, prod(y.shape[:2]), cycles, scratch=scratch_bytes(tables), rows=rows)


def resample(site: Site, x: Tensor, y: Tensor, down: Recipe, across: Recipe) -> None:
    """Both tensors are [N, H, W, C]."""
    kernel = site.kernel(f"resample.pixels_{flavor(x.dtype)}")
    lanes, channels = kernel.traits["lanes"], x.shape[3]
    is_worthwhile = not sizes_in(across) or typical(prod(y.shape[:2])) >= ROWS_PER_TABLE
    if tables := is_worthwhile and y.is_dense() and line_fields(down, across, channels, lanes):
        site.record.decisions.pop()
        kernel, x = site.kernel(f"resample.lines_{flavor(x.dtype)}"), site.dense(x)
        vectors = typical(y.size) / typical(tables["step_length"])
    else:
        tables, x = pixel_fields(down, across), site.dense_rows(x)
        vectors = typical(prod(y.shape[:3]) * ceil_div(channels, lanes))
    taps = prod(typical(recipe).table().indices.shape[1] for recipe in (down, across))
    emit_resample(site, kernel, x, y, tables, site.rates.cycles(operations=vectors * (6 + 2 * taps)))


def interpolate(site: Site, x: Tensor, recipes: dict[int, Recipe]) -> Tensor:
    """Takes the axes two at a time where they are neighbours in memory."""
    order, waiting = x.order, {x.order.index(axis): recipe for axis, recipe in recipes.items()}
    x = x.transpose(order)
    while waiting:
        axis = max(waiting)
        first = axis - 1 if axis - 1 in waiting else axis
        height, width, channels = prod(x.shape[first:axis]), x.shape[axis], prod(x.shape[axis + 1 :])
        images = site.reshape(x, (prod(x.shape[:first]), height, width, channels))
        across = waiting.pop(axis)
        down = waiting.pop(first, unchanged(1))
        sizes = (down.outputs, across.outputs)
        if waiting:
            x = Tensor.empty((*x.shape[:first], *sizes[first - axis - 1 :], *x.shape[axis + 1 :]), x.dtype)
        else:
            x = (y := site.output(order, gaps=axis == x.ndim - 2)).transpose(order)
        target = x.reshape((images.shape[0], *sizes, channels))
        if first == axis and typical(channels) >= WIDE_CHANNELS:  # as rows, which threads share out
            images, target, down, across = images.moveaxis(1, 2), target.moveaxis(1, 2), across, down
        resample(site, images, target, down, across)
    return y


def _picks(recipe: Recipe) -> Array:
    return recipe.table().indices.reshape(-1)


def pick_nearest(site: Site, x: Tensor, sampling: Sampling, stretches: dict[int, Stretch]) -> Tensor:
    """Axes that repeat each item equally often are one copy together. Any other is a gather."""
    order, repeats, gathered = x.order, [1] * x.ndim, {}
    for axis, stretch in stretches.items():
        if count := repeat_count(sampling, stretch):
            repeats[axis] = count
        else:
            gathered[axis] = Tensor.table((stretch.output,), np.int64, _picks, sampled(sampling, stretch))
    y = site.output(order, gaps=True)
    # Gathers along slow axes move long runs. So they come first if they shrink, and otherwise last.
    axes = [axis for axis in order if axis in gathered]
    shrinking = [axis for axis in axes if typical(gathered[axis].size - x.shape[axis]) < 0]
    axes = shrinking + [axis for axis in reversed(axes) if axis not in shrinking]
    for axis in axes:
        shape = (*x.shape[:axis], gathered[axis].size, *x.shape[axis + 1 :])
        target = y if axis == axes[-1] and max(repeats) == 1 else Tensor.empty(shape, x.dtype, order)
        Gather(axis).lookup(x, gathered[axis]).gather(site, target)
        x = target
    factors = [size for pair in zip(x.shape, repeats, strict=True) for size in pair]
    site.copy(x[(slice(None), None) * x.ndim], y.reshape(factors))
    return y
