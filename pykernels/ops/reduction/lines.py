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
    cube = x.try_reshape(shape)
    if (
        cube
        and cube.is_dense_along(2)
        and (cube.is_dense_along(1) if shape[2] == 1 else cube.strides[1] > x.itemsize)
    ):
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
    (outer, length, inner), by_rows = x.shape, x.shape[2] == 1
    x_block, x_step, x_stride = (
        (0, x.itemsize if typical(length) <= 1 and length <= 1 else x.strides[1], x.strides[0])
        if by_rows
        else x.strides
    )
    y_block, y_step, y_stride = (0, y.strides[1], y.strides[0]) if by_rows else y.strides
    blocks, count = (1, outer) if by_rows else (outer, inner)
    segments = y.shape[1] if segment_length else 1
    unit_count = clamped(UNIT_ELEMENTS // larger(length, 1), 1, MOST_UNIT_ROWS) if by_rows else UNIT_COLUMNS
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
    lanes = kernel.traits["lanes"]
    vectors = outer * (ceil_div(length, lanes) + 1 if by_rows else length * ceil_div(inner, lanes))
    site.step(
        LINES,
        args,
        blocks * segments * ceil_div(count, unit_count),
        site.rates.cycles(typical(vectors) * operations_per_vector),
    )
