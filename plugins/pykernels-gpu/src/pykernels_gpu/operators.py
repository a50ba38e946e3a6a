"""Which nodes the GPU takes, and how it lowers those without windows or weights."""

from collections.abc import Sequence
from functools import singledispatch
from itertools import accumulate
from math import prod

import numpy as np

from pykernels.plugin import (
    Binary,
    Concatenate,
    Conv,
    Linear,
    MultiplyAdd,
    Node,
    Op,
    Pad,
    Pool,
    Reduce,
    Reshape,
    Resize,
    Slice,
    Softmax,
    Split,
    Tensor,
    Transpose,
    Unary,
    Value,
    WithEpilogue,
)
from pykernels_gpu import layers
from pykernels_gpu.recipe import Recipe, shape_of
from pykernels_gpu.shaders import lines, maps
from pykernels_gpu.shaders.functions import BINARY, UNARY, unary_steps
from pykernels_gpu.shaders.writer import Output
from pykernels_gpu.tensors import Shape, View, dense_strides

MAX_PARTS = 7  # of one concatenation; WebGPU assures a shader of 8 buffers
MAX_RESIZED_AXES = 3  # likewise
MAX_POSITION = 1 << 30  # shaders index with i32

# These only move data, which is not worth an upload.
MOVES = (Transpose, Reshape, Slice, Split, Pad)


@singledispatch
def lower(op: Op, recipe: Recipe, node: Node) -> None:
    """Adds the dispatches of a node that has no `obstacle`, and that is not for the convolution generator."""
    raise NotImplementedError(op.label)


lower.register(Conv, layers.lower_depthwise)
lower.register(Pool, layers.lower_pool)


def _fused(op: Op) -> list[Unary]:
    """The unary operators that end `op`."""
    if isinstance(op, Unary):
        return [op]
    return op.epilogue.unary_ops() if isinstance(op, WithEpilogue) else []


def _result(recipe: Recipe, value: Value, channel: int, steps: tuple[str, ...] = ()) -> Output:
    recipe.views[value] = recipe.new(shape_of(value), channel)
    return Output(recipe.views[value], steps)


def _common_channel(views: Sequence[View], rank: int) -> int:
    leader = max(views, key=lambda x: (x.channel is not None, prod(x.shape)))
    return leader.with_rank(rank).fastest_axis


@lower.register
def _elementwise(op: Unary | Binary | MultiplyAdd, recipe: Recipe, node: Node) -> None:
    if isinstance(op, Binary):
        expression = BINARY[op.function]
    else:
        expression = "a * b + c" if isinstance(op, MultiplyAdd) else "a"
    operands, y = list(map(recipe.view, node.inputs)), node.outputs[0]
    output = _result(recipe, y, _common_channel(operands, len(shape_of(y))), unary_steps(_fused(op)))
    recipe.add(maps.elementwise(op.label, recipe.gpu, expression, operands, output))


@lower.register
def _softmax(op: Softmax, recipe: Recipe, node: Node) -> None:
    x = recipe.view(node.inputs[0])
    y = _result(recipe, node.outputs[0], x.fastest_axis)
    recipe.add(lines.softmax(recipe.gpu, x, op.axis % len(x.shape), op.log, y))


@lower.register
def _reduce(op: Reduce, recipe: Recipe, node: Node) -> None:
    x = recipe.view(node.inputs[0])
    axes = range(len(x.shape)) if op.axes is None else [axis % len(x.shape) for axis in op.axes]
    kept = recipe.new(tuple(1 if axis in axes else size for axis, size in enumerate(x.shape)), x.fastest_axis)
    recipe.add(lines.reduce(recipe.gpu, op.function, x, axes, Output(kept)))
    _reshape_into(recipe, kept, node.outputs[0])


@lower.register
def _resize(op: Resize, recipe: Recipe, node: Node) -> None:
    x = recipe.view(node.inputs[0])
    tables = {axis: (table.indices, table.weights) for axis, table in op.tables(x.shape).items()}
    untouched = [axis for axis in range(len(x.shape)) if axis not in tables]
    channel = x.channel if x.channel in untouched else max(untouched, key=x.shape.__getitem__)
    recipe.add(maps.resample(recipe.gpu, x, tables, _result(recipe, node.outputs[0], channel)))


def _join(recipe: Recipe, parts: Sequence[View], axis: int) -> View:
    if len(parts) > MAX_PARTS:
        runs = [parts[start : start + MAX_PARTS] for start in range(0, len(parts), MAX_PARTS)]
        return _join(recipe, [_join(recipe, run, axis) for run in runs], axis)
    *starts, end = accumulate((x.shape[axis] for x in parts), initial=0)
    before, after = parts[0].shape[:axis], parts[0].shape[axis + 1 :]
    y = recipe.new((*before, end, *after), _common_channel(parts, len(parts[0].shape)))
    corners = [(*(0 for _ in before), start, *(0 for _ in after)) for start in starts]
    recipe.add(maps.assemble(recipe.gpu, list(zip(parts, corners, strict=True)), 0, Output(y)))
    return y


@lower.register
def _concatenate(op: Concatenate, recipe: Recipe, node: Node) -> None:
    parts = list(map(recipe.view, node.inputs))
    recipe.views[node.outputs[0]] = _join(recipe, parts, op.axis % len(parts[0].shape))


@lower.register
def _pad(op: Pad, recipe: Recipe, node: Node) -> None:
    x, corner = recipe.view(node.inputs[0]), tuple(before for before, _ in op.amounts)
    y = _result(recipe, node.outputs[0], x.fastest_axis)
    recipe.add(maps.assemble(recipe.gpu, [(x, corner or (0,))], op.value, y))


@lower.register
def _transpose(op: Transpose, recipe: Recipe, node: Node) -> None:
    x = recipe.view(node.inputs[0])
    rank = len(x.shape)
    recipe.views[node.outputs[0]] = x.transposed([axis % rank for axis in op.perm or range(rank)[::-1]])


def _rearrange(recipe: Recipe, x: View, strides: Shape, offset: int, y: Value) -> None:
    """The result keeps the channels of `x` where they still form an axis."""
    step = prod(x.shape[x.fastest_axis + 1 :])
    walks = list(zip(strides, shape_of(y), strict=True))
    channel = max(range(len(walks)), key=lambda axis: (walks[axis][1] > 1, walks[axis][0] == step, axis))
    recipe.add(maps.rearrange(recipe.gpu, x, strides, offset, _result(recipe, y, channel)))


def _reshape_into(recipe: Recipe, x: View, y: Value) -> None:
    shape = shape_of(y)
    if view := x.reshaped(shape):
        recipe.views[y] = view
    else:
        _rearrange(recipe, x, dense_strides(shape, range(len(shape))), 0, y)


@lower.register
def _reshape(op: Reshape, recipe: Recipe, node: Node) -> None:
    _reshape_into(recipe, recipe.view(node.inputs[0]), node.outputs[0])


@lower.register
def _cut(op: Slice | Split, recipe: Recipe, node: Node) -> None:
    source = node.inputs[0]
    assert source
    numbered = Tensor.empty(source.shape, np.uint8)  # its strides and offsets count elements
    if isinstance(op, Slice):
        pieces = [numbered[op.index]]
    else:
        axis = op.axis % numbered.ndim
        starts = accumulate((shape_of(y)[axis] for y in node.outputs[:-1]), initial=0)
        pieces = [numbered[(*[slice(None)] * axis, slice(start, None))] for start in starts]
    for y, piece in zip(node.outputs, pieces, strict=True):
        _rearrange(recipe, recipe.view(source), piece.strides or (0,), piece.offset, y)


def _has_shader(op: Op) -> bool:
    """A subclass may mean something else, so only the built-in classes themselves have one."""
    if isinstance(op, Binary) and op.function not in BINARY:
        return False
    if isinstance(op, Reduce) and op.function not in lines.REDUCTIONS:
        return False
    return type(op) in (Linear, *lower.registry)


def _layer_obstacle(op: layers.Layer, node: Node) -> str | None:
    if any(value and value.data is None for value in node.inputs[1:3]):
        return "its weights are computed"
    if isinstance(op, Linear):
        return None
    if op.window.rank > 2:
        return "its window has three dimensions"
    if any(max(*axis, axis.reach + axis.before) >= MAX_POSITION for axis in layers.window_axes(op, node)):
        return "its window reaches past 32-bit positions"
    if isinstance(op, Conv) and op.groups > 1 and not layers.is_depthwise(node):
        outputs, *_, inputs = shape_of(node.inputs[1])
        if inputs % 4 or outputs // op.groups % 4:
            return "its groups are not whole slices of four channels"
    return None


def obstacle(node: Node) -> str | None:
    """Why a node must run on the CPU, if it must."""
    op = node.op
    specs = [value.spec for value in (*node.inputs, *node.outputs) if value and value.spec]
    if not _has_shader(op):
        return f"the GPU has no shader for {op.label}"
    if missing := [unary.function for unary in _fused(op) if unary.function not in UNARY]:
        return f"the GPU has no shader for {missing[0]}"
    if other := [spec.dtype for spec in specs if spec.dtype not in (np.float32, np.float16)]:
        return f"the GPU does not compute in {other[0]}"
    if any(0 in spec.shape for spec in specs):
        return "it has an empty tensor"
    if isinstance(op, Pad) and (op.mode != "constant" or np.min(op.amounts, initial=0) < 0):
        return "the GPU pads only with a constant, and does not crop"
    if isinstance(op, Resize):
        tables = op.tables(specs[0].shape)
        if len(tables) > min(specs[0].ndim - 1, MAX_RESIZED_AXES):
            return "it resizes too many axes"
        if any(table.outside.any() for table in tables.values()):
            return "it samples outside its input"
    return _layer_obstacle(op, node) if isinstance(op, layers.Layer) else None


def refusals(nodes: Sequence[Node]) -> dict[Node, str]:
    refused: dict[Node, str] = {}
    for node in nodes:
        if reason := obstacle(node):
            refused[node] = reason
        elif (
            isinstance(node.op, MOVES)
            and (source := node.inputs[0])
            and (not source.producer or source.producer in refused)
        ):
            refused[node] = "it only moves data that is on the CPU"
    return refused
