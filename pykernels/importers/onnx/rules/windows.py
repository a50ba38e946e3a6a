"""Convolutions, pooling and resizing."""

import math

import numpy as np

from pykernels.errors import ArgumentError, UnsupportedError
from pykernels.importers.building import (
    binary,
    cast,
    fixed_shape,
    like,
    padded,
    positions,
    reshape,
    sizes_as_data,
    transpose,
)
from pykernels.importers.deferral import contents_of, dtype_of, integers_of, rank_of, shape_of
from pykernels.importers.onnx.node import OnnxNode, rule
from pykernels.ir import F32, Node, Value, apply, axes_within, constant, whole_number, whole_numbers
from pykernels.ops.convolution.op import Conv
from pykernels.ops.movement.indexing import Gather, GatherElements, Scatter
from pykernels.ops.movement.views import Broadcast
from pykernels.ops.pooling.argmax import ArgmaxPool
from pykernels.ops.pooling.op import Pool
from pykernels.ops.resize.op import Resize
from pykernels.ops.resize.sampling import COORDINATES, MODES, Sampling
from pykernels.ops.transposed_convolution.op import ConvTranspose
from pykernels.ops.window.geometry import CountingWindow, OverhangingWindow, Window
from pykernels.plan import Shape, larger
from pykernels.quantization import Dequantize, Quantize

AUTO_PADS = {"SAME_UPPER": "same", "SAME_LOWER": "same_lower", "VALID": "valid"}
ASPECT_POLICIES = {"stretch": None, "not_larger": min, "not_smaller": max}


def window_of(node: OnnxNode, rank: int, kind: type[Window] = Window) -> Window:
    if not 1 <= rank <= 3:
        raise UnsupportedError(f"its window has {rank} axes; expected 1 to 3")
    pads = node.get("pads") or 0  # `auto_pad` outranks them
    padding = node.choice("auto_pad", AUTO_PADS | {"NOTSET": pads, "": pads}, "NOTSET")
    ceil_mode = node.get("ceil_mode", 0) and padding not in ("same", "same_lower")
    strides, dilations = node.get("strides") or 1, node.get("dilations") or 1
    return kind.parse("window", rank, strides, dilations, padding, ceil_mode)


def _spatial_rank(node: OnnxNode, weight: Value) -> int:
    return len(node.get("kernel_shape", ())) or rank_of(weight) - 2


def _groups(node: OnnxNode) -> int:
    return whole_number(node.get("group", 1), "group", 1)


def conv_parts(node: OnnxNode, weight: Value) -> tuple[Conv, Value]:
    """The operator, and the weight in its layout."""
    rank = _spatial_rank(node, weight)
    op = Conv(window_of(node, rank), _groups(node), channels_first=True)
    return op, transpose(weight, *op.order)


@rule("Conv")
def conv(node: OnnxNode, x: Value, weight: Value, bias: Value | None = None) -> Value:
    op, weight = conv_parts(node, weight)
    return apply(op, x, weight, bias, None)


def _only_cropping(window: Window, kernel: Shape, extra: Shape) -> Window:
    """Where a transposed convolution's output is short of "same", ONNX Runtime adds nothing to it."""
    parts = zip(kernel, window.dilation, extra, window.stride, strict=True)
    spare = np.array([(taps - 1) * dilation + 1 + more - stride for taps, dilation, more, stride in parts])
    if spare.min() >= 0:
        return window
    spare = spare.clip(0)
    before = (spare + (window.padding == "same_lower")) // 2
    return window._replace(padding=(*before.tolist(), *(spare - before).tolist()))


@rule("ConvTranspose")
def _conv_transpose(node: OnnxNode, x: Value, weight: Value, bias: Value | None = None) -> Value:
    rank, groups = _spatial_rank(node, weight), _groups(node)
    window, sizes = window_of(node, rank), node.get("output_shape") or None
    if sizes:
        sizes = whole_numbers(sizes[-rank:], "output_shape", 1, rank)
        window = window._replace(padding="same" if window.padding == "same" else "same_lower")
    extra = whole_numbers(node.get("output_padding") or 0, "output_padding", 0, rank)
    if isinstance(window.padding, str) and not sizes:
        window = _only_cropping(window, (fixed_shape(weight) or shape_of(weight))[2:], extra)
    if groups == 1:
        weight = transpose(weight, *range(1, rank + 2), 0)
    else:
        inputs, outputs, *kernel = fixed_shape(weight) or shape_of(weight)
        grouped = reshape(weight, groups, inputs // groups, outputs, *kernel)
        weight = reshape(transpose(grouped, 0, *range(2, rank + 3), 1), groups * outputs, *kernel, -1)
    return apply(ConvTranspose(window, groups, True, extra, sizes), x, weight, bias, None)


def pool_of(node: OnnxNode, mode: str, count_padding: bool = False) -> Pool:
    kernel = whole_numbers(node["kernel_shape"], "kernel_shape", 1)
    kind = CountingWindow if count_padding and node.opset < 19 else OverhangingWindow
    return Pool(mode, kernel, window_of(node, len(kernel), kind), True, count_padding)


@rule("AveragePool")
def average_pool(node: OnnxNode, x: Value) -> Value:
    return apply(pool_of(node, "average", bool(node.get("count_include_pad"))), x)


@rule("MaxPool")
def _max_pool(node: OnnxNode, x: Value) -> list[Value]:
    pool, dtype = pool_of(node, "max"), dtype_of(x)
    real = cast(x, np.float32) if dtype.kind in "iu" else x
    if node.output_count == 1:
        node.ignore("storage_order")
        y = apply(pool, real)
        return [y if real is x else cast(y, dtype)]
    y, pixels = Node(ArgmaxPool(pool), [real]).outputs
    batch, channels, *sizes = shape_of(x)
    if node.choice("storage_order", (0, 1), 0):
        places = transpose(reshape(positions(math.prod(sizes)), *sizes[::-1]), *range(len(sizes))[::-1])
        pixels = apply(Gather(), reshape(places, math.prod(sizes)), pixels)
    planes = reshape(positions(batch * channels), batch, channels, *[1] * len(sizes))
    starts = binary("multiply", planes, sizes_as_data([math.prod(sizes)]))
    return [cast(y, dtype), binary("add", pixels, starts)]


@rule("MaxUnpool")
def _max_unpool(node: OnnxNode, x: Value, indices: Value, output_shape: Value | None = None) -> Value:
    pool, shape = pool_of(node, "max"), shape_of(x)
    spread = ConvTranspose(pool.window).axes(shape[2:], pool.kernel)
    full = integers_of(output_shape) if output_shape else (*shape[:2], *(axis.output for axis in spread))
    zeros = apply(Broadcast((math.prod(full),)), like(x, 0))
    return reshape(apply(Scatter(GatherElements()), zeros, reshape(indices, -1), reshape(x, -1)), *full)


def fully_padded(pool: Pool, sizes: tuple[int, ...]) -> Pool:
    """With all padding made explicit, even what ceil mode adds, every window has the same divisor."""
    axes = pool.window.axes(sizes, pool.kernel)
    after = [
        larger((axis.output - 1) * axis.stride + axis.extent - axis.before - axis.input, 0) for axis in axes
    ]
    window = pool.window._replace(padding=(*(axis.before for axis in axes), *after), ceil_mode=False)
    return Pool(pool.mode, pool.kernel, window, True, True)


def _floats(value: Value | None) -> tuple[float, ...] | None:
    return tuple(map(float, contents_of(value).ravel())) or None if value else None


def _resized(op: Resize, x: Value) -> Value:
    if op.sampling.mode == "nearest" or (dtype := dtype_of(x)).kind not in "iu":
        return apply(op, x)
    if dtype.itemsize > 1:
        return cast(apply(op, cast(x, F32 if dtype.itemsize <= 4 else np.float64)), dtype)
    one, zero = constant(np.float32(1)), like(x, 0)  # as codes, which get the 8-bit kernels
    return apply(Quantize(dtype), apply(op, apply(Dequantize(F32), x, one, zero)), one, zero)


@rule("Upsample")
def _upsample(node: OnnxNode, x: Value, scales: Value | None = None) -> Value:
    mode = node.choice("mode", {"nearest": "nearest", "linear": "linear", "bilinear": "linear"})
    factors = (_floats(scales) if scales else node["scales"]) or ()
    if len(factors) != rank_of(x):
        raise ArgumentError(f"it resizes {len(factors)} axes; expected {rank_of(x)}")
    axes = tuple(axis for axis, factor in enumerate(factors) if factor != 1)
    rounding = "floor" if min(factors) >= 1 else "floor_if_growing"
    op = Resize(Sampling(mode, "asymmetric", rounding), axes, scales=tuple(factors[axis] for axis in axes))
    return _resized(op, x) if axes else x


@rule("Resize")
def _resize(node: OnnxNode, x: Value, *inputs: Value | None) -> Value:
    if node.opset <= 10:
        return _upsample(node, x, *inputs)
    roi, scales_input, sizes_input = padded(inputs, 3)
    sampling = Sampling(
        node.choice("mode", MODES),
        node.choice("coordinate_transformation_mode", list(COORDINATES)),
        node.choice("nearest_mode", ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")),
        bool(node.get("antialias")),
        node["cubic_coeff_a"],
        bool(node["exclude_outside"]),
    )
    scales, sizes = _floats(scales_input), integers_of(sizes_input) or None if sizes_input else None
    if (scales is None) == (sizes is None):
        raise ArgumentError(f"scales is {scales} and sizes is {sizes}; expected exactly one of them")
    axes = node.get("axes") or tuple(range(len(scales or sizes or ())))
    if not node.get("axes") and len(axes) != rank_of(x):
        raise ArgumentError(f"it resizes {len(axes)} axes; expected {rank_of(x)}")
    if (pick := node.choice("keep_aspect_ratio_policy", ASPECT_POLICIES, "stretch")) and sizes:
        given = np.array([shape_of(x)[axis] for axis in axes_within(axes, rank_of(x))], F32)
        scale = pick(np.array(sizes, F32) / np.maximum(given, 1))  # in float32, as ONNX Runtime has it
        sizes = tuple(int(size + 0.5) for size in (scale * given).tolist())
        scales = (float(scale),) * len(sizes)
    corners = _floats(roi) if sampling.coordinates == "tf_crop_and_resize" else None
    regions = tuple(zip(corners[: len(axes)], corners[len(axes) :], strict=True)) if corners else None
    return _resized(Resize(sampling, axes, sizes, scales, regions, node["extrapolation_value"]), x)
