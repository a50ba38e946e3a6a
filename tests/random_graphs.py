"""Seeded random networks of public operators, rich in the patterns that rewrites and layouts act on.

Then random ONNX graphs of the cases that rewrites must leave alone: exact values, and widening constants.
"""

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

    def by_shapes(self, decide):
        """A choice that looks at the batch or the sides."""
        return decide()

    def pick_value(self, fits):
        numbers = self.by_shapes(lambda: [i for i, value in enumerate(self.values) if fits(value)])
        return self.values[self.pick(numbers)]

    def is_large(self, x):
        return max(x.shape[axis] for axis in self.spatial) > 30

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
        if self.by_shapes(lambda: self.is_large(x)):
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
        other = self.pick_value(lambda value: value.shape == x.shape)
        return self.pick([pk.add, pk.add, pk.subtract, pk.maximum, lambda a, b: a * pk.tanh(b)])(
            *self.pick([(x, other), (other, x)])
        )

    def concatenate(self, x):
        axis = self.pick([self.channel, self.channel, self.spatial[0]])

        def fits(value):
            return all(a == b for i, (a, b) in enumerate(zip(value.shape, x.shape, strict=True)) if i != axis)

        return pk.concatenate([self.pick_value(fits), x, self.pick_value(fits)][self.pick([0, 1]) :], axis)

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


class OnnxChain:
    """A graph in ONNX's text syntax, in which each move reads the last one's result."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.lines, self.constants = [], {}

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def node(self, operator, *inputs):
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.lines.append(f"v{len(self.lines)} = {operator}({', '.join(names)})")
        return f"v{len(self.lines) - 1}"

    def constant(self, data):
        name = f"c{len(self.constants)}"
        self.constants[name] = np.asarray(data, self.x.dtype)
        return name

    def build(self, moves):
        """The arguments of `check`. One intermediate value is an output too."""
        y = "x"
        for _ in range(self.rng.integers(2, 6)):
            y = self.pick(moves)(y)
        body = f"{' '.join(self.lines)} y = Identity({y}) z = Identity(v{self.rng.integers(len(self.lines))})"
        return {"body": body, "inputs": {"x": self.x}, "constants": self.constants, "outputs": "y, z"}


class ExactChain(OnnxChain):
    """Its sums are of whole numbers, so every bit of its results is defined."""

    def __init__(self, seed):
        super().__init__(seed)
        self.width = self.pick([1, 3, 8])
        self.divisor = self.pick([3, 7, 41, 47, 49, 55])
        self.x = np.float32(self.whole(2, self.width, 3, self.width) * self.divisor)

    def whole(self, *shape):
        return self.rng.integers(-3, 4, shape)

    def product(self, x):
        if self.rng.integers(2):
            return self.node("Conv", x, self.whole(self.width, self.width, 1, 1), self.whole(self.width) * 41)
        return self.node("MatMul", x, self.whole(self.width, self.width))

    def divided(self, x):
        shape = self.pick([(), (), (self.width,), (self.width, 1, 1)])
        return self.node("Div", x, np.full(shape, self.divisor))

    def divided_before_product(self, x):
        return self.product(self.divided(self.node("Mul", x, self.divisor)))

    def rounded(self, x):
        step = self.pick(["Floor", "Ceil", "Round", "Cast<to=6>"])
        y = self.node("Cast<to=1>", self.node(step, x))
        return self.node("Mul", self.node("Clip", y, -9, 9), self.divisor)

    def quotient(self, x):
        return self.rounded(self.divided(self.pick([self.product, self.index, self.ramp])(x)))

    def index(self, x):
        index = self.node("Cast<to=1>", self.node("ArgMax<axis=-1>", self.product(x)))
        return self.node("Mul", index, np.full(self.width, self.divisor))

    def ramp(self, x):
        return self.node("Clip", self.node("Add", x, self.pick([0, 3])), 0, self.divisor)

    def scalars(self, x):
        x = self.pick([self.product, self.ramp])(x)
        for _ in range(3):
            x = self.node(self.pick(["Mul", "Div", "Div"]), x, self.pick([0.1, 10, 0.5, self.divisor]))
        return self.rounded(x)

    def case(self):
        return self.build([self.quotient, self.quotient, self.scalars, self.divided_before_product])


class WideningChain(OnnxChain):
    """Axes of size 1 meet constants that stretch them, or that add axes."""

    def __init__(self, seed):
        super().__init__(seed)
        self.shape = self.random_shape(self.rng.integers(2, 4))
        self.x = np.float32(self.rng.normal(size=self.shape))

    def random_shape(self, rank):
        return tuple(self.rng.choice([1, 1, 3], rank).tolist())

    def stretched(self, x, operators=("Add", "Sub", "Mul", "Div")):
        shape = self.random_shape(self.pick([0, 1, 1, 2, 3, 4]))
        self.shape = np.broadcast_shapes(self.shape, shape)
        return self.node(self.pick(operators), x, self.rng.uniform(0.5, 2, shape))

    def linear(self, x):
        weight = self.rng.normal(size=(self.shape[-1], self.pick([1, 3])))
        self.shape = (*self.shape[:-1], weight.shape[1])
        return self.node("MatMul", x, weight)

    def residual(self, x):
        before = self.shape
        y = self.node("Add", self.linear(x), x)
        self.shape = np.broadcast_shapes(self.shape, before)
        return self.node("Relu", y)

    def norm(self, x):
        mean = f"ReduceMean<axes={self.pick([[-1], [-1], [-2], [-2, -1]])}>"
        x = self.node("Sub", x, self.node(mean, x)) if self.rng.integers(2) else x
        variance = self.node("Add", self.node(mean, self.node("Mul", x, x)), 0.5)
        y = self.node("Div", x, self.node("Sqrt", variance))
        return self.stretched(self.stretched(y, ["Mul"]), ["Add"])

    def gelu(self, x):
        one = np.ones((1,) * self.pick([0, 1, 4]))
        self.shape = np.broadcast_shapes(self.shape, one.shape)
        gate = self.node("Add", self.node("Erf", self.node("Div", x, 2**0.5)), one)
        return self.node("Mul", self.node("Mul", x, gate), 0.5)

    def attention(self, x):
        *batch, rows, columns = range(len(self.shape))
        width, scores = self.shape[-1], (*self.shape[:-1], self.shape[-2])
        keys = self.node(f"Transpose<perm={[*batch, columns, rows]}>", x)
        mask = self.rng.normal(size=(*self.random_shape(self.rng.integers(4)), self.pick([1, scores[-1]])))
        self.shape = (*np.broadcast_shapes(scores, mask.shape)[:-1], width)
        y = self.node("MatMul", x, keys)
        if self.rng.integers(2):
            y = self.node("Add", y, mask)
        else:
            y = self.node("Where", self.node("Greater", mask, 0), y, -3e38)
        return self.node("MatMul", self.node("Softmax", y), x)

    def case(self):
        return self.build([self.stretched, self.linear, self.residual, self.norm, self.gelu, self.attention])
