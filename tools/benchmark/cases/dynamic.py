"""Dynamically quantized and low-bit layers. The f32 form of each layer races too."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import pykernels as pk
from tools.benchmark.case import Case, Contest, OnnxNode, noise, operator_contest

TOLERANCE = 0.02  # each contestant rounds the input in its own way
LINEAR_SHAPES = {
    "row_large": (1, 4096, 4096),
    "large": (128, 2048, 2048),
    "small": (4, 128, 128),
    "awkward": (37, 500, 333),
}


def beside_f32(
    threads: int,
    x: Any,
    make: Callable[[Any], Any],
    weight: pk.QuantizedArray,
    operations: float,
    **peers: Any,
) -> Contest:
    contest = operator_contest(threads, [x], make(weight), operations=operations, **peers)
    f32 = {"pykernels f32": lambda: partial(make(pk.dequantize(weight)), x)}
    return contest._replace(openers=f32 | contest.openers)


def int8_linear(m: int, k: int, n: int, threads: int) -> Contest:
    weight = pk.quantize(noise(n, k), axis=0, symmetric=True)
    node = OnnxNode("DynamicQuantizeMatMul", {}, [weight.values.T, weight.scale], domain="com.microsoft")
    return beside_f32(threads, noise(m, k), pk.Linear, weight, 2 * m * k * n, onnx=node)


def int4_linear(m: int, k: int, n: int, threads: int) -> Contest:
    weight = pk.quantize(noise(n, k), dtype="uint4", axis=1, block_size=32, symmetric=True)
    codes = np.pad(weight.values, [(0, 0), (0, -k % 32)]).reshape(n, -1, 32)
    attributes = {"K": k, "N": n, "bits": 4, "block_size": 32, "accuracy_level": 4}
    constants = [codes[..., ::2] | codes[..., 1::2] << 4, weight.scale.ravel()]
    node = OnnxNode("MatMulNBits", attributes, constants, domain="com.microsoft")
    return beside_f32(threads, noise(m, k), pk.Linear, weight, 2 * m * k * n, onnx=node)


def matmul(m: int, k: int, n: int, threads: int) -> Contest:
    """The right side comes with each call."""
    b = pk.quantize(noise(k, n), axis=1, symmetric=True)
    return beside_f32(threads, noise(m, k), lambda b: lambda a: pk.matmul(a, b), b, 2 * m * k * n)


def convolution(
    layer: Any, side: int, inputs: int, outputs: int, kernel: int, stride: int, threads: int
) -> Contest:
    weight = pk.quantize(noise(outputs, kernel, kernel, inputs), axis=0, symmetric=True)
    pixels = side**2 if layer is pk.ConvTranspose2d else (-(-side // stride)) ** 2
    make = partial(layer, stride=stride, padding="same")
    return beside_f32(threads, noise(1, side, side, inputs), make, weight, 2 * pixels * weight.values.size)


CONTESTS = {
    **{f"int8_linear_{name}": partial(int8_linear, *shape) for name, shape in LINEAR_SHAPES.items()},
    **{f"int4_linear_{name}": partial(int4_linear, *shape) for name, shape in LINEAR_SHAPES.items()},
    "int8_matmul_large": partial(matmul, 256, 768, 768),
    "int8_matmul_awkward": partial(matmul, 37, 500, 333),
    "int8_conv_large": partial(convolution, pk.Conv2d, 56, 64, 64, 3, 1),
    "int8_conv_small": partial(convolution, pk.Conv2d, 14, 96, 64, 1, 1),
    "int8_conv_awkward": partial(convolution, pk.Conv2d, 225, 3, 30, 3, 2),
    "int8_conv_transpose_large": partial(convolution, pk.ConvTranspose2d, 32, 128, 64, 4, 2),
}
CASES = [Case(f"dynamic/{name}", contest, TOLERANCE, "int8") for name, contest in CONTESTS.items()]
