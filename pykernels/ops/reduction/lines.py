"""The step for kernels that work along one axis."""

from math import prod
from typing import Any

from pykernels.lowering import Site
from pykernels.native.library import core
from pykernels.native.memory import ceil_div
from pykernels.plan import Tensor, clamped, larger, typical
from pykernels.registry import Contract, Kernel

LINES = core.driver("lines")
REDUCE, ARGMAX, CUMSUM, SOFTMAX, NORMALIZE = [
    Contract(family, 2 if family == "reduce" else 1, f"pykernels.testing.lines:check_{family}")
    for family in ("reduce", "argmax", "cumsum", "softmax", "normalize")
]
UNIT_COLUMNS, UNIT_ELEMENTS, MOST_UNIT_ROWS = 64, 4096, 16
LEAST_TURNED_ROWS = 256


def as_cube(site: Site, x: Tensor, axis: int) -> Tensor:
    """x as [outer, length, inner] around `axis`, with the innermost of these contiguous."""
    shape = (prod(x.shape[:axis]), x.shape[axis], prod(x.shape[axis + 1 :]))
    if (cube := x.try_reshape(shape)) and cube.is_dense_along(2):
        is_usable = cube.is_dense_along(1) if shape[2] == 1 else cube.strides[1] > x.itemsize
        if is_usable:
            return cube
    return site.dense(x).reshape(shape)


def side_by_side(site: Site, cube: Tensor, longest: int) -> Tensor:
    """Many rows no longer than `longest`, copied to [1, length, rows] so that they fill vectors."""
    outer, length, inner = cube.shape
    is_worth_it = inner == 1 and 1 < typical(length) <= longest and typical(outer) >= LEAST_TURNED_ROWS
    return site.dense(cube.transpose((2, 1, 0))) if is_worth_it else cube


def emit_lines(
    site: Site,
    kernel: Kernel,
    x: Tensor,
    y: Tensor,
    operations_per_vector: float,
    *,
    segment_length: int = 0,
    one_thread: bool = False,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    **call: Any,
) -> None:
    """Works along the middle axis of a cube. That axis of y is as long, or has one result per segment."""
    outer, length, inner = x.shape
    lanes = kernel.traits["lanes"]
    if inner == 1:  # one block, whose lines are rows
        blocks, count, vectors = 1, outer, outer * (ceil_div(length, lanes) + 1)
        x_block, x_step, x_stride = 0, x.strides[1], x.strides[0]
        y_block, y_step, y_stride = 0, y.strides[1], y.strides[0]
        if typical(length) <= 1 and length <= 1:
            x_step = x.itemsize
        unit_count = clamped(UNIT_ELEMENTS // larger(length, 1), 1, MOST_UNIT_ROWS)
    else:
        blocks, count, vectors = outer, inner, outer * length * ceil_div(inner, lanes)
        x_block, x_step, x_stride = x.strides
        y_block, y_step, y_stride = y.strides
        unit_count = UNIT_COLUMNS
    segments = y.shape[1] if segment_length else 1
    unit_count = count if one_thread else unit_count
    call |= {"count": count, "length": length, "x_stride": x_stride, "x_step": x_step}
    args = {
        "kernel": kernel,
        "call": call | {"y_stride": y_stride, "y_step": y_step},
        "x": x,
        "y": y,
        "weight": weight,
        "bias": bias,
        "x_block_stride": x_block,
        "y_block_stride": y_block,
        "segments": segments,
        "segment_length": segment_length or length,
        "y_segment_stride": y_step,
        "unit_count": unit_count,
        "flushes": int(kernel.family == "softmax"),  # whose powers of ordinary inputs may be subnormal
    }
    units = blocks * segments * ceil_div(count, unit_count)
    site.step(LINES, args, units, site.rates.cycles(typical(vectors) * operations_per_vector))
