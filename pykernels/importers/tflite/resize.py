"""Rules for resizing. LiteRT rounds the step between samples, which decides the pixels that some read."""

import numpy as np

from pykernels.errors import UnsupportedError
from pykernels.importers.building import binary
from pykernels.importers.deferral import shape_of
from pykernels.importers.tflite.node import TfliteNode, exactly, rule
from pykernels.ir import F32, Value, apply, constant, whole_numbers
from pykernels.native.memory import Array, check_fits
from pykernels.ops.movement.indexing import Gather
from pykernels.ops.resize.op import Resize
from pykernels.ops.resize.sampling import Sampling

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


def _positions(node: TfliteNode, size: int, count: int) -> Array:
    """Where LiteRT samples an axis: in float32 for the nearest pixel, and otherwise in fixed point."""
    check_fits(64 * count, "its table")
    span, steps = (size - 1, count - 1) if node["align_corners"] and count > 1 else (size, count)
    is_centered = node["half_pixel_centers"]
    if node.operator == "RESIZE_BILINEAR":
        step = (FIXED_POINT_ONE * span + steps // 2) // steps
        first = (step - FIXED_POINT_ONE) // 2 if is_centered else 0
        positions = (first + np.arange(count) * step) / FIXED_POINT_ONE
    else:
        centers = np.arange(count, dtype=F32) + (0.5 if is_centered else 0)
        scaled = (centers * (np.float32(span) / np.float32(steps))).astype(float)
        positions = np.floor(scaled + 0.5 if node["align_corners"] else scaled)
    return np.asarray(np.clip(positions, 0, size - 1))


def _sampled(x: Value, axis: int, positions: Array) -> Value:
    below = apply(Gather(axis), x, constant(np.floor(positions).astype(np.int64)))
    if not (fractions := positions % 1).any():
        return below
    above = apply(Gather(axis), x, constant(np.ceil(positions).astype(np.int64)))
    weights = constant(fractions.astype(F32).reshape(-1, *[1] * (3 - axis)))
    return binary("add", below, binary("multiply", binary("subtract", above, below), weights))


@rule("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def _resize(node: TfliteNode, x: Value, size: Value) -> Value:
    counts = whole_numbers(exactly(2, size), "the size", 1)
    op = Resize(_sampling(node), AXES, counts)
    if op.sampling.mode == "linear" and node.declared(0).dtype != np.int16:
        return apply(op, x)
    shape = shape_of(x)
    wanted = {axis: _positions(node, shape[axis], count) for axis, count in zip(AXES, counts, strict=True)}
    found = {axis: (table.indices * table.weights).sum(1) for axis, table in op.tables(shape).items()}
    if all(np.allclose(found[axis], wanted[axis], rtol=0, atol=1e-6) for axis in found):
        return apply(op, x)
    for axis in reversed(AXES):
        x = _sampled(x, axis, wanted[axis])
    return x
