"""Classic networks with seeded weights, as lists of layers. Each is written as both ONNX and TFLite,
so that every runtime does the same work: in f32, in int8, or pruned."""

from dataclasses import dataclass, field

import numpy as np

from pykernels.native.memory import Array

# The int8 (scale, zero point) that spans each activation's usual range.
RANGES = {None: (16 / 255, 0), "relu": (12 / 255, -128), "relu6": (6 / 255, -128)}


@dataclass(eq=False)
class Layer:
    kind: str  # input, conv, depthwise, add, max_pool or mean
    inputs: tuple["Layer", ...]
    side: int
    channels: int
    quantization: tuple[float, int]
    activation: str | None = None
    stride: int = 1
    weight: Array = field(default_factory=lambda: np.empty(0))  # [O, KH, KW, I]
    bias: Array = field(default_factory=lambda: np.empty(0))

    def int8_weights(self) -> tuple[Array, Array, Array, Array]:
        """Weight codes, their scales, bias codes, and theirs."""
        scales = (np.abs(self.weight).max((1, 2, 3)) / 127).astype(np.float32)
        bias_scales = scales * np.float32(self.inputs[0].quantization[0])
        codes = np.rint(self.weight / scales[:, None, None, None]).astype(np.int8)
        return codes, scales, np.rint(self.bias / bias_scales).astype(np.int32), bias_scales


class Network:
    def __init__(self, name: str, sparsity: float = 0) -> None:
        self.sparsity, self.rng = sparsity, np.random.default_rng(0)
        self.layers = [Layer("input", (), 224, 3, RANGES[None])]
        x = getattr(self, name)(self.layers[0])
        self.conv(self._add(Layer("mean", (x,), 1, x.channels, x.quantization)), 1000)

    @property
    def operations(self) -> int:
        return sum(2 * layer.weight.size * layer.side**2 for layer in self.layers)

    def _add(self, layer: Layer) -> Layer:
        self.layers.append(layer)
        return layer

    def conv(
        self,
        x: Layer,
        channels: int | None,
        size: int = 1,
        stride: int = 1,
        activation: str | None = None,
        gain: float = 1,
    ) -> Layer:
        """Depthwise if `channels` is None. The padding is "same"."""
        shape = (channels, size, size, x.channels) if channels else (x.channels, size, size, 1)
        weight = self.rng.normal(0, gain * np.sqrt((2 if activation else 1) / np.prod(shape[1:])), shape)
        if size == 1 and x.side > 1:
            weight *= (self.rng.random(shape) >= self.sparsity) / np.sqrt(1 - self.sparsity)
        bias, kind = self.rng.normal(0, 0.1, shape[0]).astype(np.float32), "conv" if channels else "depthwise"
        return self._add(
            Layer(
                kind,
                (x,),
                -(-x.side // stride),
                shape[0],
                RANGES[activation],
                activation,
                stride,
                weight.astype(np.float32),
                bias,
            )
        )

    def add(self, a: Layer, b: Layer, activation: str | None = None) -> Layer:
        return self._add(Layer("add", (a, b), a.side, a.channels, RANGES[activation], activation))

    def mobilenet_v1(self, x: Layer) -> Layer:
        x = self.conv(x, 32, 3, 2, "relu6")
        for channels, count in ((64, 1), (128, 2), (256, 2), (512, 6), (1024, 2)):
            for index in range(count):
                x = self.conv(x, None, 3, 1 if index or channels == 64 else 2, "relu6")
                x = self.conv(x, channels, activation="relu6")
        return x

    def mobilenet_v2(self, x: Layer) -> Layer:
        x = self.conv(x, 32, 3, 2, "relu6")
        for channels, count, stride in (
            (16, 1, 1),
            (24, 2, 2),
            (32, 3, 2),
            (64, 4, 2),
            (96, 3, 1),
            (160, 3, 2),
            (320, 1, 1),
        ):
            for index in range(count):
                y = x if channels == 16 else self.conv(x, 6 * x.channels, activation="relu6")
                y = self.conv(self.conv(y, None, 3, 1 if index else stride, "relu6"), channels, gain=0.7)
                x = self.add(x, y) if index else y
        return self.conv(x, 1280, activation="relu6")

    def _resnet(self, x: Layer, counts: tuple[int, ...], bottleneck: bool) -> Layer:
        x = self.conv(x, 64, 7, 2, "relu")
        x = self._add(Layer("max_pool", (x,), x.side // 2, 64, x.quantization, stride=2))
        for stage, count in enumerate(counts):
            for index in range(count):
                channels, stride = 64 << stage, 2 if stage and not index else 1
                y = self.conv(
                    self.conv(x, channels, activation="relu") if bottleneck else x,
                    channels,
                    3,
                    stride,
                    "relu",
                )
                y = (
                    self.conv(y, 4 * channels, gain=0.4)
                    if bottleneck
                    else self.conv(y, channels, 3, gain=0.4)
                )
                x = self.add(
                    x if x.channels == y.channels else self.conv(x, y.channels, 1, stride), y, "relu"
                )
        return x

    def resnet18(self, x: Layer) -> Layer:
        return self._resnet(x, (2, 2, 2, 2), bottleneck=False)

    def resnet50(self, x: Layer) -> Layer:
        return self._resnet(x, (3, 4, 6, 3), bottleneck=True)
