"""Seeded random networks that take any batch, sides or length, and random sizes to call them with."""

import numpy as np
from random_graphs import ACTIVATIONS, SPELLED_OUT, RandomNetwork

import pykernels as pk
from pykernels.ir.op import Spec

TILE_EDGES = [edge + offset for edge in (4, 6, 8, 12, 14, 16, 24, 32, 48, 64) for offset in (-1, 0, 1)]


def random_size(rng, most):
    edges = [size for size in TILE_EDGES if size <= most] or [most]
    return int(rng.choice([rng.choice([0, 1, 1, 2]), rng.choice(edges), *rng.integers(2, most + 1, 3)]))


class ImageNetwork(RandomNetwork):
    """The choices that look at shapes are made once, at sizes where little is equal by chance."""

    SIDES = 211, 307

    def __init__(self, seed, quantized=False):
        super().__init__(seed, quantized)
        self.channels, self.most = self.shape[self.channel], self.pick([10, 24, 70])
        self.decided, self.replay = [], None
        pk.compile(self).trace([Spec(self.arrange(3, self.SIDES, self.channels), np.dtype("f"))])

    def random_shape(self, rng):
        sides = [random_size(rng, self.most) or 1 for _ in range(2)]
        return self.arrange(int(rng.choice([0, 1, 1, 1, 2, 2, 3, 4])), sides, self.channels)

    def by_shapes(self, decide):
        if self.replay:
            return next(self.replay)
        self.decided.append(decide())
        return self.decided[-1]

    def is_large(self, x):
        return max(x.shape[axis] for axis in self.spatial) > max(self.SIDES)

    def resize(self, x):
        sides = [x.shape[axis] for axis in self.spatial]
        goal = self.pick([{"scale": 2}, {"scale": 1.5}, {"size": (16, 9)}, {"size": [n + 3 for n in sides]}])
        goal = {"size": (20, 20)} if self.by_shapes(lambda: self.is_large(x)) else goal
        return pk.resize(x, **goal, mode=self.pick(["nearest", "bilinear"]), layout=self.layout)

    def last_axis(self, x):
        return super().last_axis(x) if self.layout == "nhwc" else pk.softmax(x, self.pick([-1, 1]))

    def __call__(self, x):
        self.replay = iter(self.decided) if self.decided else None
        return super().__call__(x)


class SequenceNetwork:
    """On [batch, length, width]. Every move keeps the batch, and the width a plain number."""

    def __init__(self, seed, quantized=False):
        self.seed, self.quantized, self.rng = seed, quantized, np.random.default_rng(seed)
        self.width, self.most = self.pick([8, 24, 64, 100]), self.pick([20, 70, 300])

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def random_shape(self, rng):
        return random_size(rng, 5), random_size(rng, self.most), self.width

    def weights(self, *shape):
        return self.rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]))

    def linear(self, x, outputs=None):
        weight = self.weights(outputs or self.pick([1, 8, 20, 64, 130]), x.shape[-1])
        if self.quantized:
            weight = pk.quantize(weight, axis=0, symmetric=True)
            x = pk.dequantize(pk.quantize(x, 0.04, -9, "int8")) if self.rng.integers(2) else x
        elif self.rng.integers(4) == 0:
            weight = pk.prune(weight, 0.9) * 3
        return pk.Linear(weight, self.weights(weight.shape[0]), activation=self.pick([None, "relu"]))(x)

    def feed_forward(self, x):
        return pk.layer_norm(x + self.linear(pk.gelu(self.linear(x, 96)), x.shape[-1]), epsilon=0.1)

    def attention(self, x):
        (batch, length, _), heads, width = x.shape, self.pick([1, 2, 3]), self.pick([8, 20, 32])
        source = self.pick([x, x, self.values[0]])
        q, k, v = (
            pk.transpose(self.linear(y, heads * width).reshape(batch, y.shape[1], heads, width), (0, 2, 1, 3))
            for y in (x, source, source)
        )
        mask = pk.tanh(source[:, :, 0]).reshape(batch, 1, 1, source.shape[1])
        spelled_out = pk.matmul(pk.softmax(pk.matmul(q, pk.transpose(k, (0, 1, 3, 2))) * 0.2 + mask), v)
        y = self.pick([pk.attention(q, k, v, self.pick([None, mask]), causal=self.pick([0, 1])), spelled_out])
        return pk.transpose(y, (0, 2, 1, 3)).reshape(batch, length, heads * width)

    def convolution(self, x):
        groups = self.pick([1, x.shape[-1]])
        weight = self.weights(groups if groups > 1 else 16, self.pick([2, 3, 7]), x.shape[-1] // groups)
        return pk.Conv1d(weight, stride=self.pick([1, 1, 2]), padding="same", groups=groups)(x)

    def along_length(self, x):
        return self.pick(
            [
                lambda: x - pk.mean(x, 1, keepdims=True),
                lambda: x * pk.sigmoid(pk.sum(x, (0, 1), keepdims=True) * 0.01),
                lambda: pk.tanh(pk.cumsum(x, 1) * 0.1),
                lambda: pk.softmax(x, 1),
                lambda: pk.tanh(pk.matmul(pk.transpose(x, (0, 2, 1)), x) * 0.05),
                lambda: pk.max_pool1d(x, 3, 2, "same"),
            ]
        )()

    def movement(self, x):
        batch, length, width = x.shape
        return self.pick(
            [
                lambda: pk.concatenate([x, pk.tanh(x[:, 1:])], 1),
                lambda: pk.concatenate([x, x * 2], 2),
                lambda: pk.pad(x, ((0, 0), (2, -length % 8), (0, 0))),
                lambda: x[:, length // 3 :],
                lambda: x[:, :9],
                lambda: x[:, ::-2],
                lambda: x[::-1, -5:],
                lambda: pk.tile(x, (1, 2, 1)),
                lambda: pk.transpose(x, (1, 0, 2)).reshape(batch, length, width),
            ]
        )()

    def activation(self, x):
        return self.pick(ACTIVATIONS + SPELLED_OUT)(x)

    def __call__(self, x):
        self.rng, self.values = np.random.default_rng([self.seed, 1]), [x]
        moves = [self.linear, self.feed_forward, self.attention, self.convolution, self.activation]
        for _ in range(self.rng.integers(2, 8)):
            self.values.append(self.pick([*moves, self.along_length, self.movement])(self.values[-1]))
        return self.values[-1], self.pick(self.values)
