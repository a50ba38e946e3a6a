"""Operators on images. Each library gets the layout that it prefers, and no conversion is timed."""

from collections.abc import Callable
from functools import cache, partial
from math import prod
from typing import Any

import numpy as np

import pykernels as pk
from pykernels.plan.tensor import Shape
from tools.benchmark.case import Case, Contest, OnnxNode, noise, operator_contest
from tools.benchmark.peers import Call


def image_contest(
    threads: int,
    shape: Shape,
    ours: Callable[..., Any],
    torch: Callable[..., Any],
    onnx: OnnxNode,
    operations: float = 0,
) -> Contest:
    """`torch` takes torch.nn.functional and a channels-last tensor. The ONNX runtimes get NCHW."""
    x = noise(*shape)

    def on_channels_last(module: Any, x: Any) -> Any:
        return torch(module.nn.functional, x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)

    def as_channels_last(opener: Callable[[], Call]) -> Call:
        call = opener()
        return lambda: [y.transpose(0, 2, 3, 1) for y in call()]

    contest = operator_contest(threads, [x], ours, torch=on_channels_last, operations=operations)
    planar = operator_contest(threads, [x.transpose(0, 3, 1, 2).copy()], ours, onnx=onnx).openers
    peers = {name: partial(as_channels_last, planar[name]) for name in ("onnxruntime", "openvino")}
    return contest._replace(openers=peers | contest.openers)


def convolution(
    shape: Shape, outputs: int, kernel: int, stride: int, groups: int, threads: int, transposed: bool = False
) -> Contest:
    weight, padding = noise(outputs, kernel, kernel, shape[-1] // groups), (kernel - 1) // 2
    options: Any = {"stride": stride, "padding": padding, "groups": groups}
    layer = (pk.ConvTranspose2d if transposed else pk.Conv2d)(weight, **options)
    theirs = weight.transpose((3, 0, 1, 2) if transposed else (0, 3, 1, 2))
    as_tensor = cache(lambda make: make(theirs))

    def by_torch(functional: Any, x: Any) -> Any:
        return (functional.conv_transpose2d if transposed else functional.conv2d)(
            x, as_tensor(functional.torch.from_numpy), **options
        )

    attributes = {"strides": [stride] * 2, "pads": [padding] * 4, "group": groups}
    node = OnnxNode("ConvTranspose" if transposed else "Conv", attributes, [theirs])
    pixels = prod(shape[:-1]) / (1 if transposed else stride**2)
    return image_contest(threads, shape, layer, by_torch, node, 2 * pixels * weight.size)


def pool(shape: Shape, name: str, kernel: int, stride: int, threads: int) -> Contest:
    window, ours = (kernel, stride, (kernel - 1) // 2), getattr(pk, f"{name}_pool2d")
    attributes = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [window[2]] * 4}
    options = {"count_include_pad": False} if name == "avg" else {}
    return image_contest(
        threads,
        shape,
        lambda x: ours(x, *window),
        lambda functional, x: getattr(functional, f"{name}_pool2d")(x, *window, **options),
        OnnxNode("MaxPool" if name == "max" else "AveragePool", attributes, opset=18),
    )


def resize(shape: Shape, size: Shape, mode: str, threads: int) -> Contest:
    attributes = {"mode": mode.removeprefix("bi"), "nearest_mode": "round_prefer_ceil"}
    return image_contest(
        threads,
        shape,
        lambda x: pk.resize(x, size, mode=mode),
        lambda functional, x: functional.interpolate(x, size, mode=mode.replace("nearest", "nearest-exact")),
        OnnxNode("Resize", attributes, [None, None, np.array([shape[0], shape[-1], *size])], opset=13),
    )


transposed = partial(convolution, transposed=True)

CONTESTS = {
    "convolution/3x3_small": partial(convolution, (1, 8, 8, 16), 16, 3, 1, 1),
    "convolution/3x3_large": partial(convolution, (1, 56, 56, 128), 128, 3, 1, 1),
    "convolution/5x5_awkward": partial(convolution, (1, 75, 101, 3), 7, 5, 2, 1),
    "convolution/grouped_awkward": partial(convolution, (1, 29, 31, 15), 21, 3, 1, 3),
    "convolution/depthwise_small": partial(convolution, (1, 8, 8, 32), 32, 3, 1, 32),
    "convolution/depthwise_large": partial(convolution, (1, 112, 112, 96), 96, 3, 1, 96),
    "convolution/depthwise_awkward": partial(convolution, (1, 61, 83, 5), 5, 5, 1, 5),
    "transposed_convolution/2x2_small": partial(transposed, (1, 8, 8, 16), 16, 2, 2, 1),
    "transposed_convolution/2x2_large": partial(transposed, (1, 64, 64, 128), 64, 2, 2, 1),
    "transposed_convolution/4x4_large": partial(transposed, (1, 32, 32, 256), 128, 4, 2, 1),
    "transposed_convolution/3x3_awkward": partial(transposed, (1, 45, 61, 13), 3, 3, 2, 1),
    "pooling/max_small": partial(pool, (1, 8, 8, 32), "max", 2, 2),
    "pooling/max_large": partial(pool, (1, 112, 112, 64), "max", 3, 2),
    "pooling/max_awkward": partial(pool, (1, 151, 203, 3), "max", 3, 2),
    "pooling/average_large": partial(pool, (1, 56, 56, 256), "avg", 3, 1),
    "pooling/average_awkward": partial(pool, (1, 75, 101, 5), "avg", 5, 1),
    "resize/bilinear_small": partial(resize, (1, 8, 8, 16), (16, 16), "bilinear"),
    "resize/bilinear_large": partial(resize, (1, 64, 64, 96), (128, 128), "bilinear"),
    "resize/bilinear_awkward": partial(resize, (1, 301, 403, 3), (225, 227), "bilinear"),
    "resize/nearest_large": partial(resize, (1, 64, 64, 96), (128, 128), "nearest"),
    "resize/nearest_awkward": partial(resize, (1, 64, 128, 3), (151, 203), "nearest"),
}
CASES = [Case(name, contest) for name, contest in CONTESTS.items()]
