"""Constants, shape arithmetic, and the operators that only change a shape."""

from math import ceil, prod
from typing import Any

import numpy as np

from pykernels.errors import ArgumentError, ModelError, UnsupportedError
from pykernels.importers.building import (
    ALL,
    binary,
    cast,
    distinct_axes,
    index,
    positions,
    progression,
    reshape,
    sizes_as_data,
)
from pykernels.importers.deferral import dtype_of, integers_of, number_of, rank_of, shape_of, spec_of
from pykernels.importers.onnx.node import OnnxNode, rule
from pykernels.importers.onnx.sizes import Reshaped, ShapeOf, SizeOf, picked_sizes
from pykernels.importers.onnx.tensors import is_plain, numpy_type
from pykernels.ir import (
    Value,
    apply,
    axes_within,
    axis_within,
    broadcast_shapes,
    constant,
    from_contents,
    size_from_contents,
)
from pykernels.native.memory import Array, check_fits
from pykernels.ops.movement.views import Broadcast
from pykernels.plan import Shape


@rule("Constant")
def _constant(node: OnnxNode) -> Value:
    if len(kinds := list(node.attributes.given)) != 1:
        raise ModelError(f"it has the attributes {kinds}; expected exactly one")
    kind, data = kinds[0], node[kinds[0]]
    if kind.startswith("value_"):
        data = np.array(data, np.float32 if "float" in kind else np.int64 if "int" in kind else object)
    return constant(data)


@rule("ConstantOfShape")
def _constant_of_shape(node: OnnxNode, shape: Value) -> Value:
    fill = np.reshape(node.get("value", np.float32(0)), ())
    if not is_plain(fill.dtype):
        raise UnsupportedError(f"its value has dtype {fill.dtype}")
    return apply(Broadcast(integers_of(shape)), constant(fill))


@rule("Range")
def _range(node: OnnxNode, start: Value, limit: Value, delta: Value) -> Value:
    """As in ONNX Runtime, floats are counted in float64, and each is the one before plus the step."""
    node.ignore("stash_type")  # 16-bit floats are always summed in float32
    dtype, bounds = dtype_of(start), [spec_of(x) for x in (start, limit, delta)]
    if dtype.kind in "iu":
        first, end, step = map(number_of, (start, limit, delta))
        return progression(first, end, _nonzero(step), dtype)
    return from_contents((size_from_contents(_count_floats, *bounds),), dtype, _floats, *bounds)


def _nonzero(step: Any) -> Any:
    if step == 0:
        raise ArgumentError("delta is 0; expected any other number")
    return step


def _count_floats(first: Array, end: Array, step: Array) -> int:
    count: int = max(ceil((end.item() - first.item()) / _nonzero(step.item())), 0)
    check_fits(count * 8, "its result")
    return count


def _floats(first: Array, end: Array, step: Array) -> Array:
    dtype = first.dtype if first.itemsize > 2 else np.float32
    steps = np.full(_count_floats(first, end, step), step.item(), dtype)
    steps[:1] = first.item()
    return steps.cumsum(dtype=dtype).astype(first.dtype)


@rule("EyeLike")
def _eye_like(node: OnnxNode, x: Value) -> Value:
    rows, columns = shape_of(x)
    dtype = numpy_type(node["dtype"]) if node.get("dtype") else dtype_of(x)
    return cast(
        binary(
            "equal", positions(columns), binary("add", positions(rows, 0, 2), constant(np.int64(node["k"])))
        ),
        dtype,
    )


@rule("Shape")
def _shape(node: OnnxNode, x: Value) -> Value:
    return apply(ShapeOf(node.get("start", 0), node.get("end")), x)


@rule("Size")
def _size(node: OnnxNode, x: Value) -> Value:
    if x.producer and isinstance(x.op, ShapeOf) and (sizes := picked_sizes(x)) is not None:
        return constant(np.int64(sizes.size))
    return sizes_as_data([prod(shape_of(x))])


@rule("Reshape")
def _reshape(node: OnnxNode, x: Value, shape: Value) -> Value:
    known = picked_sizes(shape)
    sizes = list(integers_of(shape) if known is None else known.ravel())
    copies_zeros = not node.get("allowzero")
    if not any(isinstance(size, SizeOf) or (size == 0 and copies_zeros) for size in sizes):
        return reshape(x, *sizes)
    sources = list(dict.fromkeys([x, *(size.value for size in sizes if isinstance(size, SizeOf))]))
    picks = [(sources.index(size.value), size.axis) if isinstance(size, SizeOf) else size for size in sizes]

    def target(*shapes: Shape) -> Shape:
        found = [shapes[pick[0]][pick[1]] if isinstance(pick, tuple) else pick for pick in picks]
        if copies_zeros and 0 in found[len(shapes[0]) :]:
            raise ArgumentError(f"the shape {tuple(found)} copies a size that {shapes[0]} does not have")
        shape = [shapes[0][i] if size == 0 and copies_zeros else size for i, size in enumerate(found)]
        if 0 in shape and -1 in shape and copies_zeros:  # an empty batch leaves the other sizes as they are
            shape[shape.index(-1)] = prod(filter(None, shapes[0])) // -prod(filter(None, shape))
        return tuple(shape)

    return apply(Reshaped(target, len(picks)), *sources)


@rule("Flatten")
def _flatten(node: OnnxNode, x: Value) -> Value:
    axis = node["axis"]

    def target(shape: Shape) -> Shape:
        cut = axis if axis == len(shape) else axis_within(axis, len(shape))
        return prod(shape[:cut]), prod(shape[cut:])

    return apply(Reshaped(target, 2), x)


@rule("Squeeze")
def _squeeze(node: OnnxNode, x: Value, axes: Value | None = None) -> Value:
    chosen = distinct_axes(integers_of(axes) if axes else node.get("axes", ()), x)
    if not chosen and (sizes := picked_sizes(x)) is not None and sizes.size == 1:
        return reshape(x)  # of a rank that is known at once, as later rules need

    def target(shape: Shape) -> Shape:
        dropped = axes_within(chosen, len(shape)) if chosen else [i for i, n in enumerate(shape) if n == 1]
        if any(shape[axis] != 1 for axis in dropped):
            raise ArgumentError(f"the axes {chosen} of the shape {shape} are squeezed; expected sizes of 1")
        return tuple(size for axis, size in enumerate(shape) if axis not in dropped)

    return apply(Reshaped(target, x.rank - len(chosen) if chosen and x.rank else None), x)


@rule("Unsqueeze")
def _unsqueeze(node: OnnxNode, x: Value, axes: Value | None = None) -> Value:
    chosen = integers_of(axes) if axes else node["axes"]
    rank = rank_of(x) + len(chosen)
    added = axes_within(chosen, rank)
    return index(x, *(None if axis in added else ALL for axis in range(rank)))


@rule("Expand")
def _expand(node: OnnxNode, x: Value, shape: Value) -> Value:
    return apply(Broadcast(broadcast_shapes(shape_of(x), integers_of(shape))), x)
