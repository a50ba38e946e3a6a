"""Normalizations, and the pools that take norms."""

import math

import numpy as np

from pykernels.errors import UnsupportedError
from pykernels.importers.building import binary, cast, like, reshape, rounded_once, unary, where, widened
from pykernels.importers.deferral import dtype_of, rank_of, shape_of
from pykernels.importers.onnx.node import OnnxNode, rule
from pykernels.importers.onnx.rules.windows import fully_padded, pool_of
from pykernels.importers.onnx.sizes import Reshaped
from pykernels.importers.onnx.tensors import numpy_type
from pykernels.ir import Value, apply, axis_within, whole_number
from pykernels.ops.elementwise.ternary import MultiplyAdd
from pykernels.ops.normalization.norm_op import LayerNorm
from pykernels.ops.pooling.op import Pool
from pykernels.ops.reduction.op import Reduce
from pykernels.ops.window.geometry import Window
from pykernels.plan import Shape


def _along_channels(vector: Value, rank: int) -> Value:
    """[C] as it broadcasts to a channels-first tensor of this rank."""
    return reshape(vector, -1, *[1] * (rank - 2))


@rule("BatchNormalization")
def _batch_norm(
    node: OnnxNode, x: Value, scale: Value, bias: Value, mean: Value, variance: Value
) -> list[Value]:
    rank, dtype, running = rank_of(x), dtype_of(x), []
    if node.output_count > 1 and not node.get("training_mode"):
        raise UnsupportedError("its training outputs before opset 14 are not supported")
    momentum = node["momentum"]
    wide = np.promote_types(dtype, np.float32) if dtype.kind == "f" else np.dtype(np.float32)
    if node.get("training_mode"):
        axes = (0, *range(2, rank))
        new_mean = apply(Reduce("mean", axes), real := cast(x, wide))
        deviation = binary("squared_difference", real, _along_channels(new_mean, rank))
        new_variance = apply(Reduce("mean", axes), deviation)
        for old, new in ((mean, new_mean), (variance, new_variance)):
            kept, added = unary("affine", old, momentum, 0.0), unary("affine", new, 1 - momentum, 0.0)
            running.append(binary("add", kept, cast(added, dtype_of(old))))
        mean, variance = new_mean, new_variance
    scale, bias, mean, variance = (cast(value, wide) for value in (scale, bias, mean, variance))
    factor = binary("divide", scale, unary("sqrt", unary("affine", variance, 1.0, node["epsilon"])))

    def per_channel(term: Value) -> Value:
        return cast(_along_channels(term, rank) if node.get("spatial", 1) else term, dtype)

    if wide != dtype:  # 16 bits cannot hold mean * factor well enough to cancel it after the product
        x = binary("subtract", x, per_channel(mean))
        mean = binary("subtract", mean, cast(cast(mean, dtype), wide))
    shift = binary("subtract", bias, binary("multiply", mean, factor))
    return [apply(MultiplyAdd(), x, per_channel(factor), per_channel(shift)), *running]


@rule("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
def _layer_norm(node: OnnxNode, x: Value, scale: Value, bias: Value | None = None) -> list[Value]:
    op = LayerNorm(node.get("axis", -1), node.get("epsilon", 1e-5), node.operator != "LayerNormalization")
    stash_type = numpy_type(node.get("stash_type", 1))
    if dtype_of(scale) == dtype_of(x):
        y = apply(op, x, scale, bias)
    else:  # ONNX Runtime's optimizer takes the conversions around a normalization into it
        wide = np.result_type(dtype_of(x), dtype_of(scale), np.float32)
        y = cast(apply(op, cast(x, wide), cast(scale, wide), bias and cast(bias, wide)), dtype_of(scale))
    if node.output_count == 1:
        return [y]
    mean, factor = (cast(value, stash_type) for value in _statistics(op, x))
    return [y, factor] if op.rms else [y, mean, factor]


def _statistics(op: LayerNorm, x: Value) -> tuple[Value, Value]:
    """What is subtracted, and the factor that follows."""
    rank, real = rank_of(x), widened(x)
    average = Reduce("mean", tuple(range(axis_within(op.axis, rank), rank)), keepdims=True)
    mean = apply(average, real)
    squares = unary("square", real) if op.rms else binary("squared_difference", real, mean)
    factor = unary("rsqrt", unary("affine", apply(average, squares), 1.0, op.epsilon))
    return unary("affine", mean, 0.0, 0.0) if op.rms else mean, factor


@rule("com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization")
def _skip_layer_norm(node: OnnxNode, x: Value, skip: Value, scale: Value, *rest: Value | None) -> list[Value]:
    rms = "Simplified" in node.operator
    shift, bias = (None, *rest, None)[:2] if rms else (*rest, None, None)[:2]
    total = binary("add", binary("add", x, bias) if bias else x, skip)
    op = LayerNorm(-1, node.get("epsilon", 1e-12), rms)
    y = apply(op, total, scale, shift)
    if not any(node.proto.output[1:3]):
        return [y, y, y, total]
    return [y, *(cast(value, np.float32) for value in _statistics(op, total)), total]


@rule("InstanceNormalization")
def _instance_norm(node: OnnxNode, x: Value, scale: Value, bias: Value) -> Value:
    return apply(LayerNorm(2, node["epsilon"]), x, *(_along_channels(v, rank_of(x)) for v in (scale, bias)))


@rule("GroupNormalization")
def _group_norm(node: OnnxNode, x: Value, scale: Value, bias: Value) -> Value:
    node.ignore("stash_type")  # statistics are never narrower than float32 or the input
    groups, rank = whole_number(node["num_groups"], "num_groups", 1), rank_of(x)
    grouped = apply(Reshaped(lambda shape: (shape[0], groups, shape[1] // groups, *shape[2:])), x)
    # Opset 18 has one parameter for each group, and later opsets one for each channel.
    scale, bias = (reshape(value, groups, -1, *[1] * (rank - 2)) for value in (scale, bias))
    y = apply(LayerNorm(2, node["epsilon"]), grouped, scale, bias)
    return apply(Reshaped(lambda _, shape: shape), y, x)


def _lp_norm(x: Value, p: float, axes: Shape) -> Value:
    if p == 2:
        return unary("sqrt", apply(Reduce("sum_squares", axes, keepdims=True), x))
    if p == 1:
        return apply(Reduce("sum", axes, keepdims=True), unary("abs", x))
    total = apply(Reduce("sum", axes, keepdims=True), binary("pow", unary("abs", x), like(x, p)))
    return binary("pow", total, like(x, 1 / p))


@rule("GlobalLpPool")
def _global_lp_pool(node: OnnxNode, x: Value) -> Value:
    return rounded_once(lambda real: _lp_norm(real, node["p"], tuple(range(2, rank_of(x)))), x)


@rule("LpPool")
def _lp_pool(node: OnnxNode, x: Value) -> Value:
    pool, p = pool_of(node, "average", count_padding=True), node["p"]
    pool = fully_padded(pool, shape_of(x)[2:])

    def norms(real: Value) -> Value:
        powers = binary("pow", unary("abs", real), like(real, p))
        means = apply(pool, powers)
        return binary("pow", unary("affine", means, math.prod(pool.kernel), 0.0), like(real, 1 / p))

    return rounded_once(norms, x)


@rule("LpNormalization")
def _lp_normalization(node: OnnxNode, x: Value) -> Value:
    norm = _lp_norm(real := widened(x), node["p"], (node["axis"],))
    divisor = where(binary("equal", norm, like(real, 0)), like(real, 1), norm)
    return cast(binary("divide", real, divisor), dtype_of(x))


@rule("LRN")
def _local_response_norm(node: OnnxNode, x: Value) -> Value:
    size, shape, real = whole_number(node["size"], "size", 1), shape_of(x), widened(x)
    window = Window((1,), (1,), ((size - 1) // 2, size // 2))
    squares = reshape(unary("square", real), *shape[:2], math.prod(shape[2:]))
    means = reshape(apply(Pool("average", (size,), window, count_padding=True), squares), *shape)
    base = unary("affine", means, node["alpha"], node["bias"])
    return cast(binary("multiply", real, binary("pow", base, like(real, -node["beta"]))), dtype_of(x))
