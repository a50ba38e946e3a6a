"""Rules for resizing. LiteRT rounds the step between samples, which decides the pixels that some read."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from pykernels.errors import UnsupportedError
from pykernels.importers.building import binary, reshape
from pykernels.importers.deferral import shape_of
from pykernels.importers.tflite.node import TfliteNode, exactly, rule
from pykernels.ir import F32, INT64, Value, apply, from_sizes, whole_numbers
from pykernels.native.memory import Array, check_fits
from pykernels.ops.movement.indexing import Gather
from pykernels.ops.resize.op import Resize
from pykernels.ops.resize.sampling import Sampling
from pykernels.plan import coincide, computed

AXES = (1, 2)
FIXED_POINT_ONE = 1024


def _sampling(node: TfliteNode) -> Sampling:
    mode = "linear" if node.operator == "RESIZE_BILINEAR" else "nearest"
    if node["align_corners"] and node["half_pixel_centers"]:
        raise UnsupportedError("it has both align_corners and half_pixel_centers")
    if node["align_corners"]:
        return Sampling(mode, "align_corners", "round_prefer_ceil")
    if node["half_pixel_centers"]:
        return Sampling(mode, "half_pixel" if mode == "linear" else "tf_half_pixel_for_nn", "floor")
    return Sampling(mode, "asymmetric", "floor")


def _positions(sampling: Sampling, size: int, count: int) -> Array:
    """Where LiteRT samples an axis: in float32 for the nearest pixel, and otherwise in fixed point."""
    check_fits(64 * count, "its table")
    is_aligned, is_centered = sampling.coordinates == "align_corners", "half_pixel" in sampling.coordinates
    span, steps = (size - 1, count - 1) if is_aligned and count > 1 else (size, count)
    if sampling.mode == "linear":
        step = (FIXED_POINT_ONE * span + steps // 2) // steps
        first = (step - FIXED_POINT_ONE) // 2 if is_centered else 0
        positions = (first + np.arange(count) * step) / FIXED_POINT_ONE
    else:
        centers = np.arange(count, dtype=F32) + (0.5 if is_centered else 0)
        scaled = (centers * (np.float32(span) / np.float32(steps))).astype(float)
        positions = np.floor(scaled + 0.5 if is_aligned else scaled)
    return np.asarray(np.clip(positions, 0, size - 1))


@lru_cache(maxsize=256)
def _is_usual(sampling: Sampling, size: int, count: int) -> bool:
    """Whether LiteRT samples an axis just where Resize does."""
    wanted = _positions(sampling, size, count)
    tables = Resize(sampling, (0,), (count,)).tables((size,)).values()
    return all(np.allclose((t.indices * t.weights).sum(1), wanted, rtol=0, atol=1e-6) for t in tables)


def _rounded(rounding: Callable[[Array], Array], *line: Any) -> Array:
    return rounding(_positions(*line)).astype(np.int64)


def _fractions(*line: Any) -> Array:
    return (_positions(*line) % 1).astype(F32)


def _sampled(x: Value, axis: int, sampling: Sampling, size: int, count: int) -> Value:
    line = sampling, size, count
    below = apply(Gather(axis), x, from_sizes((count,), INT64, _rounded, np.floor, *line))
    if sampling.mode == "nearest":
        return below
    above = apply(Gather(axis), x, from_sizes((count,), INT64, _rounded, np.ceil, *line))
    weights = reshape(from_sizes((count,), F32, _fractions, *line), count, *[1] * (3 - axis))
    return binary("add", below, binary("multiply", binary("subtract", above, below), weights))


@rule("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def _resize(node: TfliteNode, x: Value, size: Value) -> Value:
    counts = whole_numbers(exactly(2, size), "the size", 1, is_size=True)
    op = Resize(_sampling(node), AXES, counts)
    if op.sampling.mode == "linear" and node.declared(0).dtype != np.int16:
        return apply(op, x)
    lines = [(op.sampling, shape_of(x)[axis], count) for axis, count in zip(AXES, counts, strict=True)]
    if all(coincide(computed(_is_usual, *line), True) for line in lines):
        return apply(op, x)
    for axis, line in zip(AXES[::-1], lines[::-1], strict=True):
        x = _sampled(x, axis, *line)
    return x
