"""Operators on 8-bit codes, beside ONNX Runtime's and beside their own f32 forms."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import pykernels as pk
from tools.benchmark.case import Case, Contest, OnnxNode, noise, operator_contest

TOLERANCE = 0.01  # contestants may differ by a step where they round in different ways
SOURCE, TARGET = pk.Quantization(0.04, 120, "uint8"), pk.Quantization(0.05, 130, "uint8")
PROBABILITIES = pk.Quantization(1 / 256, 0, "uint8")
Shape = tuple[int, ...]


def parameters(q: pk.Quantization) -> list[Any]:
    return [q.scale, q.zero_point]


def contrib(op: str, constants: Sequence[Any], **attributes: Any) -> OnnxNode:
    return OnnxNode(op, attributes, constants, domain="com.microsoft")


def race(
    threads: int,
    shapes: Sequence[Shape],
    function: Callable[..., Any],
    *,
    f32: Callable[..., Any] | None = None,
    target: pk.Quantization = TARGET,
    **details: Any,
) -> Contest:
    """`function` takes an input of each shape, and so does its `f32` form if that is another."""
    floats = [noise(*shape) for shape in shapes]
    inputs = [pk.quantize(x, SOURCE) for x in floats]

    def through_floats(*_: Any) -> Any:
        return pk.quantize((f32 or function)(*map(pk.dequantize, inputs)), target).values

    def on_codes(*_: Any) -> Any:
        return function(*inputs, out=target).values

    contest = operator_contest(threads, [x.values for x in inputs], on_codes, **details)
    openers = {name: opener for name, opener in contest.openers.items() if name != "openvino"}
    first = {} if "onnx" in details else {"through f32": lambda: through_floats}
    return contest._replace(
        openers=first | openers | {"pykernels f32": lambda: partial(f32 or function, *floats)}
    )


def weights(*shape: int, dtype: str = "int8") -> pk.QuantizedArray:
    """int8 weights are symmetric, with a scale for each channel. uint8 ones share a zero point."""
    real = noise(*shape) / np.sqrt(np.prod(shape[1:]))
    return pk.quantize(real, axis=0, symmetric=True) if dtype == "int8" else pk.quantize(real, dtype=dtype)


def linear(m: int, k: int, n: int, dtype: str, threads: int) -> Contest:
    w = weights(n, k, dtype=dtype)
    node = OnnxNode(
        "QLinearMatMul",
        {},
        [*parameters(SOURCE), w.values.T, *parameters(w.quantization), *parameters(TARGET)],
    )
    return race(
        threads, [(m, k)], pk.Linear(w), f32=pk.Linear(pk.dequantize(w)), onnx=node, operations=2 * m * k * n
    )


def matmul(batch: int, m: int, k: int, n: int, threads: int) -> Contest:
    wide = pk.Quantization(0.04 * k**0.5, 128, "uint8")
    return race(
        threads, [(batch, m, k), (batch, k, n)], pk.matmul, target=wide, operations=2 * batch * m * k * n
    )


def convolution(
    side: int, inputs: int, outputs: int, kernel: int, stride: int, groups: int, threads: int
) -> Contest:
    w = weights(outputs, kernel, kernel, inputs // groups)
    make = partial(pk.Conv2d, stride=stride, padding=kernel // 2, groups=groups)
    constants = [
        *parameters(SOURCE),
        w.values.transpose(0, 3, 1, 2),
        *parameters(w.quantization),
        *parameters(TARGET),
    ]
    node = contrib(
        "QLinearConv", constants, channels_last=1, group=groups, strides=[stride] * 2, pads=[kernel // 2] * 4
    )
    operations = 2 * ((side + kernel // 2 * 2 - kernel) // stride + 1) ** 2 * w.values.size
    return race(
        threads,
        [(1, side, side, inputs)],
        make(w),
        f32=make(pk.dequantize(w)),
        onnx=node,
        operations=operations,
    )


def transposed_convolution(side: int, inputs: int, outputs: int, kernel: int, threads: int) -> Contest:
    w, make = weights(outputs, kernel, kernel, inputs), partial(pk.ConvTranspose2d, stride=2, padding="same")
    operations = 2 * side**2 * w.values.size
    return race(
        threads, [(1, side, side, inputs)], make(w), f32=make(pk.dequantize(w)), operations=operations
    )


def conversion(shape: Shape, quantizes: bool, threads: int) -> Contest:
    x = pk.quantize(noise(*shape), SOURCE)
    if quantizes:
        node = OnnxNode("QuantizeLinear", {}, parameters(SOURCE))
        return operator_contest(threads, [noise(*shape)], lambda x: pk.quantize(x, SOURCE).values, onnx=node)
    node = OnnxNode("DequantizeLinear", {}, parameters(SOURCE))
    return operator_contest(threads, [x.values], lambda _: pk.dequantize(x), onnx=node)


def image_contests(shape: Shape) -> dict[str, Callable[[int], Contest]]:
    both = [*parameters(SOURCE), *parameters(TARGET)]
    window: dict[str, Any] = {"kernel_shape": [3, 3], "strides": [2, 2]}
    one, two = partial(race, shapes=[shape]), partial(race, shapes=[shape, shape])
    return {
        "quantize": partial(conversion, shape, True),
        "dequantize": partial(conversion, shape, False),
        "add": partial(two, function=pk.add),
        "multiply": partial(two, function=pk.multiply),
        "concatenate": partial(two, function=lambda *xs, out=None: pk.concatenate(xs, -1, out=out)),
        "clamp": partial(one, function=pk.relu, target=SOURCE),
        "sigmoid": partial(one, function=pk.sigmoid, onnx=contrib("QLinearSigmoid", both)),
        "max_pool": partial(
            one,
            function=partial(pk.max_pool2d, kernel_size=3, stride=2),
            target=SOURCE,
            onnx=contrib("NhwcMaxPool", [], **window),
        ),
        "avg_pool": partial(
            one,
            function=partial(pk.avg_pool2d, kernel_size=3, stride=2),
            onnx=contrib("QLinearAveragePool", both, channels_last=1, **window),
        ),
        "global_pool": partial(
            one,
            function=partial(pk.global_avg_pool, keepdims=True),
            onnx=contrib("QLinearGlobalAveragePool", both, channels_last=1),
        ),
        "mean": partial(one, function=partial(pk.mean, axis=-1)),
        "resize": partial(one, function=partial(pk.resize, scale=2), target=SOURCE),
        "softmax": partial(
            one,
            function=pk.softmax,
            target=PROBABILITIES,
            onnx=contrib("QLinearSoftmax", [*parameters(SOURCE), *parameters(PROBABILITIES)], opset=13),
        ),
    }


IMAGES = {"large": (1, 56, 56, 256), "small": (1, 14, 14, 96), "awkward": (1, 37, 53, 21)}
CONTESTS: dict[str, Callable[[int], Contest]] = {
    "linear_large": partial(linear, 1024, 1024, 1024, "int8"),
    "linear_zero_point_large": partial(linear, 1024, 1024, 1024, "uint8"),
    "linear_row_large": partial(linear, 1, 4096, 4096, "int8"),
    "linear_small": partial(linear, 16, 256, 256, "int8"),
    "linear_awkward": partial(linear, 37, 501, 333, "int8"),
    "matmul_large": partial(matmul, 1, 512, 512, 512),
    "matmul_small": partial(matmul, 12, 128, 32, 128),
    "matmul_awkward": partial(matmul, 3, 37, 101, 53),
    "conv_3x3_large": partial(convolution, 56, 64, 64, 3, 1, 1),
    "conv_1x1_small": partial(convolution, 14, 96, 576, 1, 1, 1),
    "conv_first_layer_large": partial(convolution, 224, 3, 32, 3, 2, 1),
    "conv_awkward": partial(convolution, 37, 21, 35, 3, 1, 1),
    "depthwise_3x3_large": partial(convolution, 56, 144, 144, 3, 1, 144),
    "depthwise_3x3_stride_2_large": partial(convolution, 112, 96, 96, 3, 2, 96),
    "depthwise_5x5_small": partial(convolution, 14, 480, 480, 5, 1, 480),
    "depthwise_7x7_awkward": partial(convolution, 37, 53, 53, 7, 1, 53),
    "depthwise_4x4_awkward": partial(convolution, 37, 53, 53, 4, 1, 53),
    "conv_transpose_large": partial(transposed_convolution, 32, 128, 64, 4),
    **{
        f"{op}_{size}": contest
        for size, shape in IMAGES.items()
        for op, contest in image_contests(shape).items()
    },
}
CASES = [Case(f"quantized/{name}", contest, TOLERANCE, "int8") for name, contest in CONTESTS.items()]
