"""The resample contract, and the steps that resize a tensor."""

from math import inf, prod

import numpy as np

from pykernels.ir import F32, flavor
from pykernels.lowering import Site
from pykernels.native.library import core
from pykernels.native.memory import Array, ceil_div, round_up
from pykernels.ops.movement.indexing import Gather
from pykernels.ops.resize.sampling import Table
from pykernels.plan import Fields, Rows, Tensor
from pykernels.registry import Contract, Kernel

RESAMPLE = Contract("resample", 2, "pykernels.testing.resize:check_resample")
RESAMPLE_DRIVER = core.driver("resample")
WIDE_CHANNELS = 64


def _taps(indices: Array, weights: Array) -> Fields:
    """A pk_samples."""
    return {
        "taps": indices.shape[1],
        "indices": np.ascontiguousarray(indices),
        "weights": np.ascontiguousarray(weights, F32),
    }


def pixel_fields(down: Table, across: Table) -> Fields:
    return {"down": _taps(down.indices, down.weights), "across": _taps(across.indices, across.weights)}


def line_fields(down: Table, across: Table, channels: int, lanes: int) -> Fields | None:
    """The tables of a lines kernel, or None if its steps would be no longer than a pixel."""
    elements = len(across.indices) * channels
    length = lanes
    while length > channels:
        made = np.arange(0, elements, length)[:, None] + np.minimum(np.arange(lanes), length - 1)
        column, channel = np.divmod(np.minimum(made, elements - 1), channels)
        read = (across.indices[column] * channels + channel[..., None]).swapaxes(1, 2)  # [step, tap, lane]
        starts = read.min(2)
        if (picked := read - starts[..., None]).max() < 2 * lanes:
            slots = 1 << int(np.ptp(down.indices, axis=1).max()).bit_length()
            return {
                "down": _taps(down.indices, down.weights),
                "steps": _taps(starts, across.weights[column].swapaxes(1, 2)),
                "lanes": np.ascontiguousarray(picked, np.int32),
                "step_length": length,
                "slots": slots,
                "slot_offset": round_up(8 * (slots + down.indices.shape[1])),
                "low": -inf,
                "high": inf,
                "slot_bytes": round_up(4 * (elements + lanes)),
            }
        length -= max(length // 5, 1)
    return None


def image_fields(x: Tensor, y: Tensor) -> Fields:
    """For tensors of [N, H, W, C]."""
    strides = dict(
        zip(("x_row", "x_column", "y_row", "y_column"), x.strides[1:3] + y.strides[1:3], strict=True)
    )
    return {"columns": y.shape[2], "input_columns": x.shape[2], "channels": x.shape[3]} | strides


def scratch_bytes(fields: Fields) -> int:
    return int(fields.get("slot_offset", 0) + fields.get("slots", 0) * fields.get("slot_bytes", 0))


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


def resample(site: Site, x: Tensor, y: Tensor, down: Table, across: Table) -> None:
    """Both tensors are [N, H, W, C]."""
    kernel = site.kernel(f"resample.pixels_{flavor(x.dtype)}")
    lanes, channels = kernel.traits["lanes"], x.shape[3]
    if tables := y.is_dense() and line_fields(down, across, channels, lanes):
        site.record.decisions.pop()
        kernel, x = site.kernel(f"resample.lines_{flavor(x.dtype)}"), site.dense(x)
        vectors = y.size / tables["step_length"]
    else:
        tables, x = pixel_fields(down, across), site.dense_rows(x)
        vectors = y.size / channels * ceil_div(channels, lanes)
    taps = down.indices.shape[1] * across.indices.shape[1]
    emit_resample(site, kernel, x, y, tables, site.rates.cycles(operations=vectors * (6 + 2 * taps)))


def interpolate(site: Site, x: Tensor, tables: dict[int, Table]) -> Tensor:
    """Takes the axes two at a time where they are neighbours in memory."""
    order, waiting = x.order, {x.order.index(axis): table for axis, table in tables.items()}
    x = x.transpose(order)
    while waiting:
        axis = max(waiting)
        first = axis - 1 if axis - 1 in waiting else axis
        height, width, channels = prod(x.shape[first:axis]), x.shape[axis], prod(x.shape[axis + 1 :])
        images = site.reshape(x, (prod(x.shape[:first]), height, width, channels))
        across = waiting.pop(axis)
        down = waiting.pop(first, Table.unchanged(1))
        sizes = (len(down.indices), len(across.indices))
        if waiting:
            x = Tensor.empty((*x.shape[:first], *sizes[first - axis - 1 :], *x.shape[axis + 1 :]), x.dtype)
        else:
            x = (y := site.output(order, gaps=axis == x.ndim - 2)).transpose(order)
        target = x.reshape((images.shape[0], *sizes, channels))
        if first == axis and channels >= WIDE_CHANNELS:  # as rows, which threads share out
            images, target, down, across = images.moveaxis(1, 2), target.moveaxis(1, 2), across, down
        resample(site, images, target, down, across)
    return y


def pick_nearest(site: Site, x: Tensor, tables: dict[int, Table]) -> Tensor:
    """Axes that repeat each item equally often are one copy together. Any other is a gather."""
    order, repeats, gathered = x.order, [1] * x.ndim, {}
    for axis, table in tables.items():
        picks, count = table.indices[:, 0], len(table.indices) // x.shape[axis]
        if count and np.array_equal(picks, np.arange(x.shape[axis]).repeat(count)):
            repeats[axis] = count
        else:
            gathered[axis] = picks
    y = site.output(order, gaps=True)
    # Gathers along slow axes move long runs. So they come first if they shrink, and otherwise last.
    shrinking = [axis for axis in order if axis in gathered and len(gathered[axis]) < x.shape[axis]]
    axes = shrinking + [axis for axis in reversed(order) if axis in gathered and axis not in shrinking]
    for axis in axes:
        shape = (*x.shape[:axis], len(gathered[axis]), *x.shape[axis + 1 :])
        target = y if shape == y.shape and axis == axes[-1] else Tensor.empty(shape, x.dtype, order)
        Gather(axis).lookup(x, Tensor.constant(gathered[axis])).gather(site, target)
        x = target
    factors = [size for pair in zip(x.shape, repeats, strict=True) for size in pair]
    site.copy(x[(slice(None), None) * x.ndim], y.reshape(factors))
    return y
