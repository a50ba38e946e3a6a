"""Seeded random networks of public operators, rich in the patterns that rewrites and layouts act on."""

import numpy as np

import pykernels as pk

ACTIVATIONS = [pk.relu, pk.sigmoid, pk.tanh, pk.gelu, pk.silu, pk.hardswish, pk.abs, pk.negate, pk.leaky_relu]
SPELLED_OUT = [
    lambda x: pk.clamp(x, -0.5, 2),
    lambda x: x * pk.sigmoid(x),
    lambda x: x * pk.clamp(x + 3, 0, 6) / 6,
    lambda x: x * 0.5 * (1 + pk.erf(x / np.sqrt(2))),
    lambda x: x * -0.7 + 0.3,
    lambda x: (1 - x) / 3,
]
CHANNELS = [1, 3, 8, 12, 16, 24, 33, 64, 96]


class RandomNetwork:
    """Call it on traced values. Every call makes the same choices."""

    def __init__(self, seed, quantized=False):
        self.seed, self.quantized = seed, quantized
        self.rng = np.random.default_rng(seed)
        self.layout = self.pick(["nhwc", "nchw"])
        self.channel, self.spatial = (3, (1, 2)) if self.layout == "nhwc" else (1, (2, 3))
        self.sparsity = 0 if quantized else self.pick([0, 0, 0.9])
        sides = self.rng.integers(1, self.pick([10, 24, 70]), 2).tolist()
        self.shape = self.arrange(self.pick([1, 1, 2]), sides, self.pick(CHANNELS))

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def arrange(self, batch, sides, channels):
        return (batch, *sides, channels) if self.layout == "nhwc" else (batch, channels, *sides)

    def weights(self, *shape):
        weight = self.rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]))
        if self.sparsity and np.prod(shape[1:-1]) == 1:
            weight *= (self.rng.random(shape) > self.sparsity) * 3
        return pk.quantize(weight, axis=0, symmetric=self.pick([True, False])) if self.quantized else weight

    def conv(self, x, outputs=None, size=1, **window):
        outputs = outputs or self.pick(CHANNELS)
        weight = self.weights(outputs, size, size, x.shape[self.channel] // window.get("groups", 1))
        bias = self.pick([None, self.rng.normal(size=outputs) / 4])
        activation = self.pick([None, None, "relu", "relu6"])
        return self.settle(
            pk.Conv2d(
                weight, bias, layout=self.layout, activation=activation, **{"padding": "same"} | window
            )(x)
        )

    def settle(self, x):
        if not self.quantized:
            return x
        dtype, zero_point = self.pick([("int8", -9), ("uint8", 120)])
        return pk.dequantize(pk.quantize(x, self.pick([0.03, 0.04]), zero_point, dtype))

    def spatial_conv(self, x):
        window = {
            "size": self.pick([2, 3, 3, 3, 5]),
            "stride": self.pick([1, 1, 2]),
            "dilation": self.pick([1, 1, 1, 2]),
        }
        return self.conv(x, **window)

    def depthwise(self, x):
        channels = x.shape[self.channel]
        window = {
            "size": self.pick([3, 3, 5, 2]),
            "stride": self.pick([1, 1, 2]),
            "dilation": self.pick([1, 1, 1, 2]),
        }
        return self.conv(x, channels * self.pick([1, 1, 1, 2]), groups=channels, **window)

    def inverted_residual(self, x):
        wide = self.conv(x, self.pick([48, 96, 144]))
        channels = wide.shape[self.channel]
        return x + self.conv(self.conv(wide, channels, 3, groups=channels), x.shape[self.channel])

    def padded_conv(self, x):
        pads = [tuple(self.rng.integers(1, 3, 2).tolist()) for _ in range(2)]
        padded = pk.pad(
            x,
            self.arrange((0, 0), pads, (0, 0)),
            self.pick(["constant", "constant", "edge"]),
            self.pick([0, 0, 1]),
        )
        return (
            self.conv(padded, size=3, padding=0)
            if self.rng.integers(2)
            else pk.max_pool2d(padded, 2, layout=self.layout)
        )

    def transposed_conv(self, x):
        if max(x.shape[axis] for axis in self.spatial) > 30:
            return x
        size = self.pick([2, 3, 4])
        return pk.ConvTranspose2d(
            self.weights(self.pick(CHANNELS[:6]), size, size, x.shape[self.channel]),
            stride=2,
            layout=self.layout,
        )(x)

    def pool(self, x):
        return self.pick([pk.max_pool2d, pk.avg_pool2d])(
            x, self.pick([2, 3]), self.pick([1, 2]), "same", layout=self.layout
        )

    def activation(self, x):
        return self.pick(ACTIVATIONS + SPELLED_OUT)(x)

    def per_channel(self, x):
        constant = self.rng.uniform(-1.5, 1.5, self.arrange(1, (1, 1), x.shape[self.channel]))
        return self.pick([pk.add, pk.multiply, pk.subtract, pk.prelu])(x, constant)

    def gate(self, x):
        squeezed = self.conv(pk.mean(x, self.spatial, keepdims=True))
        gated = x * pk.sigmoid(self.conv(squeezed, x.shape[self.channel]))
        return gated + x if self.rng.integers(2) else gated

    def combine(self, x):
        other = self.pick([value for value in self.values if value.shape == x.shape])
        return self.pick([pk.add, pk.add, pk.subtract, pk.maximum, lambda a, b: a * pk.tanh(b)])(
            *self.pick([(x, other), (other, x)])
        )

    def concatenate(self, x):
        axis = self.pick([self.channel, self.channel, self.spatial[0]])
        rest = [size for i, size in enumerate(x.shape) if i != axis]
        fitting = [
            value
            for value in self.values
            if [size for i, size in enumerate(value.shape) if i != axis] == rest
        ]
        return pk.concatenate([self.pick(fitting), x, self.pick(fitting)][self.pick([0, 1]) :], axis)

    def pad_channels(self, x):
        return pk.pad(x, self.arrange((0, 0), [(0, 0)] * 2, (self.pick([0, 2]), 5)))

    def view(self, x):
        if self.rng.integers(3) == 0:
            return pk.transpose(x, self.arrange(0, self.spatial[::-1], self.channel))
        axis = self.pick([self.channel, *self.spatial])
        return x[(slice(None),) * axis + (slice(x.shape[axis] // 3, None, self.pick([1, 1, 2, -1])),)]

    def resize(self, x):
        sides = [min(x.shape[axis] * 2, 60) for axis in self.spatial]
        return pk.resize(x, sides, mode=self.pick(["nearest", "bilinear"]), layout=self.layout)

    def last_axis(self, x):
        width = x.shape[-1]
        return (
            pk.softmax(x, self.pick([-1, 1]))
            if self.rng.integers(2)
            else pk.Linear(self.weights(self.pick([width, 20]), width))(x)
        )

    def __call__(self, x):
        self.rng = np.random.default_rng([self.seed, 1])
        self.values = [self.settle(x)]
        moves = [self.conv, self.spatial_conv, self.depthwise, self.activation, self.combine] * 2
        moves += [
            self.inverted_residual,
            self.padded_conv,
            self.transposed_conv,
            self.pool,
            self.per_channel,
            self.gate,
        ]
        moves += [self.concatenate, self.pad_channels, self.view, self.resize, self.last_axis]
        for _ in range(self.rng.integers(2, 12)):
            source = self.values[-1] if self.rng.random() < 0.8 else self.pick(self.values)
            self.values.append(self.settle(self.pick(moves)(source)))
        return self.values[-1], self.pick(self.values)
