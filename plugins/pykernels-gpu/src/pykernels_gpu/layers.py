"""Lowers the operators that slide a window or hold weights. All work on [N, H, W, C] views."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from pykernels.plugin import Conv, Linear, Node, Pool, Value, are_round
from pykernels_gpu.choice import Choice
from pykernels_gpu.parameters import Problem
from pykernels_gpu.recipe import Recipe, shape_of
from pykernels_gpu.shaders import windows, winograd
from pykernels_gpu.shaders.convolution import Convolution, pack_weights
from pykernels_gpu.shaders.functions import unary_steps
from pykernels_gpu.shaders.windows import Axis
from pykernels_gpu.shaders.writer import Output
from pykernels_gpu.tensors import Array, Storage, View, padded, slices

Layer = Conv | Linear | Pool


def _order(op: Layer, node: Node) -> Sequence[int]:
    """The transposition that puts the channels last."""
    return range(len(shape_of(node.inputs[0]))) if isinstance(op, Linear) else op.order


def window_axes(op: Layer, node: Node) -> tuple[Axis, Axis]:
    """Rows and columns. A window in one dimension has a single row, and a linear layer a single pixel."""
    if isinstance(op, Linear):
        return Axis(), Axis()
    sizes = tuple(shape_of(node.inputs[0])[axis] for axis in op.order[1:-1])
    kernel = op.kernel if isinstance(op, Pool) else shape_of(node.inputs[1])[1:-1]
    *_, rows, columns = Axis(), *(Axis(*axis) for axis in op.window.axes(sizes, kernel))
    return rows, columns


def is_depthwise(node: Node) -> bool:
    return isinstance(node.op, Conv) and node.op.groups > 1 and shape_of(node.inputs[1])[-1] == 1


def _is_round(weight: Value | None) -> bool:
    assert weight
    return weight.derivatives.once("round", lambda: weight.data is not None and are_round(weight.data))


def problem_of(node: Node) -> Problem | None:
    """What the convolution generator is to compute for a node, if it is the one to."""
    op = node.op
    if not isinstance(op, Conv | Linear) or is_depthwise(node):
        return None
    x, weight = shape_of(node.inputs[0]), shape_of(node.inputs[1])
    groups = op.groups if isinstance(op, Conv) else 1
    sizes = slices(weight[-1]), slices(weight[0] // groups), groups
    rows, columns = window_axes(op, node)
    if all(axis[:4] == (axis.input, axis.input, 1, 1) for axis in (rows, columns)):
        return Problem.of_pixels(prod(x) // (weight[-1] * groups), *sizes)
    return Problem(x[0], rows, columns, *sizes, has_round_weights=_is_round(node.inputs[1]))


def _image(x: View) -> View:
    """Adds the single row of a signal."""
    return x.with_rank(4).transposed((1, 0, 2, 3)) if len(x.shape) == 3 else x


def _channels_last(recipe: Recipe, value: Value | None, order: Sequence[int]) -> View:
    return recipe.sliced(recipe.view(value).transposed(order), len(order) - 1)


def _bias(recipe: Recipe, bias: Value) -> Storage:
    return recipe.constant(bias, "bias", Storage(slices(*shape_of(bias))), lambda data: padded(data, 0, 4))


def _output(op: Layer, recipe: Recipe, node: Node) -> Output:
    """With the channels last, and with all that is fused into the node."""
    order = _order(op, node)
    bias, residual = node.inputs[2:] or (None, None)
    y = recipe.new(tuple(shape_of(node.outputs[0])[axis] for axis in order), len(order) - 1)
    recipe.views[node.outputs[0]] = y.transposed(np.argsort(order).tolist())
    return Output(
        _image(y),
        unary_steps(op.epilogue.unary_ops()),
        _bias(recipe, bias) if bias else None,
        _channels_last(recipe, residual, order).storage if residual else None,
    )


def lower_pool(op: Pool, recipe: Recipe, node: Node) -> None:
    x, y = _image(_channels_last(recipe, node.inputs[0], op.order)), _output(op, recipe, node)
    if op.mode == "max":
        recipe.add(windows.max_pool(recipe.gpu, x, *window_axes(op, node), y))
    else:
        recipe.add(windows.average_pool(recipe.gpu, x, *window_axes(op, node), op.count_padding, y))


def lower_depthwise(op: Conv, recipe: Recipe, node: Node) -> None:
    x, weight, y = _channels_last(recipe, node.inputs[0], op.order), node.inputs[1], _output(op, recipe, node)
    assert weight
    storage = Storage(slices(shape_of(weight)[0]) * prod(shape_of(weight)[1:]), recipe.stored)
    weights = recipe.constant(weight, "depthwise", storage, windows.pack_depthwise)
    recipe.add(windows.depthwise(recipe.gpu, _image(x), weights, *window_axes(op, node), y))


def _weights(recipe: Recipe, node: Node, choice: Choice) -> Storage:
    p, problem, weight = choice.parameters, choice.problem, node.inputs[1]
    assert weight

    def pack(data: Array) -> Array:
        data = winograd.transform_weights(data) if p.algorithm == "winograd" else data
        return pack_weights(data, problem.groups, p.block[2], p.layout)

    is_uniform = p.weights == "constant"  # whose arrays cannot hold elements of less than 16 bytes
    storage = Storage(
        problem.weight_vectors(p.block), "f32" if is_uniform else recipe.stored, is_uniform=is_uniform
    )
    return recipe.constant(weight, (p.algorithm, problem.groups, p.block[2], p.layout), storage, pack)


def lower_convolution(recipe: Recipe, node: Node, problem: Problem, choice: Choice) -> None:
    op = node.op
    assert isinstance(op, Conv | Linear)
    gpu, p, inner = recipe.gpu, choice.parameters, choice.problem
    x, y = _channels_last(recipe, node.inputs[0], _order(op, node)).storage, _output(op, recipe, node)
    weights = _weights(recipe, node, choice)
    if p.algorithm == "direct":
        recipe.add(Convolution(gpu, problem, p, x, weights, recipe.sums).store(y))
        return
    tiles, sums = (
        View.sliced((inner.pixels, 4 * inner.groups * count), 1, recipe.sums)
        for count in (inner.sources, inner.outputs)
    )
    plain = replace(p, algorithm="direct", block=(1, 1, 1), weights="global", layout="I4O4")
    taps = _weights(recipe, node, Choice(plain, problem, ""))
    recipe.add(winograd.transform_input(gpu, problem, x, tiles.storage))
    recipe.add(Convolution(gpu, inner, p, tiles.storage, weights, recipe.sums).store(Output(sums)))
    recipe.add(winograd.transform_output(gpu, problem, sums.storage, x, taps, y))
