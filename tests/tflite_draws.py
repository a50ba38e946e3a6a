"""Draws single TFLite nodes, with random options, types and sizes. LiteRT refuses some of them."""

from math import prod

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers
from tflite_files import Tensor, fed, one_operator, result, table

from pykernels.importers.tflite import elementwise

# A leading "q" stands for codes with a scale and a zero point.
REAL = ("float32", "float32", "qint8", "qint8", "quint8", "qint16", "float16")
NUMBERS = (*REAL, "int32", "int32", "int64")
TYPES = (*NUMBERS, "float64", "int8", "uint8", "int16", "uint16", "uint32", "bool")
DRAWS = {}


class Draw:
    def __init__(self, operator, seed):
        self.operator = operator
        self.rng = np.random.default_rng([seed, *operator.encode()])

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def flag(self):
        return self.pick(False, True)

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def shape(self, least=1, most=4):
        return [self.pick(1, 2, 3, 3, 4, 5, 7, 17) if i < 3 else 2 for i in range(self.between(least, most))]

    def broadcasting(self, shape):
        return [self.pick(size, size, 1) for size in shape[self.between(0, len(shape)) * self.flag() :]]

    def axis(self, rank):
        return self.between(-rank, rank - 1)

    def activation(self, kind=""):
        """LiteRT cannot work out the limits for plain unsigned integers."""
        return {"fusedActivationFunction": 0 if kind.startswith("u") else self.pick(0, 0, 0, 1, 2, 3, 4)}

    def grid(self, kind, reach=4):
        """A scale and a zero point for values of about this size, or nothing."""
        if not kind.startswith("q"):
            return ()
        limits = np.iinfo(kind[1:])
        zero_point = 0 if limits.bits > 8 else limits.min + self.between(64, 192)
        return self.rng.uniform(1, 4) * reach / (limits.max - limits.min), zero_point

    def values(self, kind, shape):
        dtype = np.dtype(kind.removeprefix("q"))
        if dtype.kind in "fb":
            x = self.rng.normal(0, 3, shape)
            x = np.where(self.rng.random(shape) < 0.3, np.round(2 * x) / 2, x)  # ties and zeros
            return np.asarray(x > 0 if dtype.kind == "b" else x).astype(dtype)
        limits = np.iinfo(dtype)
        most = limits.max if kind.startswith("q") else min(limits.max, self.pick(5, 100, 1000))
        return np.asarray(self.rng.integers(max(limits.min, -most - 1), most + 1, shape)).astype(dtype)

    def tensor(self, kind, shape, grid=None):
        grid = self.grid(kind) if grid is None else grid
        return Tensor(self.values(kind, shape), self.pick(True, True, False), *grid)

    def integers(self, numbers, dtype=None):
        return Tensor(np.array(numbers, dtype or self.pick(np.int32, np.int32, np.int64)), self.flag())

    def result(self, kind, reach=4):
        return result(kind.removeprefix("q"), *self.grid(kind, reach))

    def grid_like(self, x):
        """Mostly that of x, as converters make it."""
        if x.scale is None:
            return ()
        return self.pick(*[(x.scale, x.zero_point)] * 3, self.grid(f"q{x.array.dtype}"))

    def tensor_like(self, x, shape):
        return self.tensor(f"{'' if x.scale is None else 'q'}{x.array.dtype}", shape, self.grid_like(x))

    def result_like(self, x):
        return result(x.array.dtype, *self.grid_like(x))

    def data(self, least=1, most=4, kinds=TYPES):
        return self.tensor(self.pick(*kinds), self.shape(least, most))


def draws(*operators):
    """Registers what gives the inputs, the options and, unless like the first input, the results."""

    def register(function):
        DRAWS.update(dict.fromkeys(operators, function))
        return function

    return register


def random_file(operator, seed):
    draw = Draw(operator, seed)
    inputs, options, *outputs = DRAWS[operator](draw)
    return one_operator(operator, inputs, options, outputs or [draw.result_like(inputs[0])])


def with_values(x, array):
    return x._replace(array=np.asarray(array).astype(x.array.dtype))


def positive(x):
    if x.scale is None:
        return with_values(x, abs(x.array.astype(float)) + 1)
    return with_values(x, np.maximum(x.array, x.zero_point + np.iinfo(x.array.dtype).max // 16))


# LiteRT takes only these scales and zero points for some results, by the type of the codes.
PROBABILITIES = {"qint8": (2**-8, -128), "quint8": (2**-8, 0), "qint16": (2**-15, 0)}
SIGNED_UNITS = {"qint8": (2**-7, 0), "quint8": (2**-7, 128), "qint16": (2**-15, 0)}
FIXED_GRIDS = {
    "LOGISTIC": PROBABILITIES,
    "SOFTMAX": PROBABILITIES,
    "TANH": SIGNED_UNITS,
    "L2_NORMALIZATION": SIGNED_UNITS,
    "LOG_SOFTMAX": {"qint8": (2**-4, 127), "quint8": (2**-4, 255)},
}


@draws(*elementwise.UNARY, *FIXED_GRIDS, "GELU", "LEAKY_RELU")
def unary(draw):
    kind = "bool" if draw.operator == "LOGICAL_NOT" else draw.pick(*NUMBERS, "float64")
    x = draw.tensor(kind, draw.shape())
    options = {
        "GELU": table("GeluOptions", approximate=draw.flag()),
        "L2_NORMALIZATION": table("L2NormOptions", **draw.activation()),
        "LEAKY_RELU": table("LeakyReluOptions", alpha=draw.pick(0.0, 0.1, 1.5, -0.5)),
        "SOFTMAX": table("SoftmaxOptions", beta=draw.pick(1.0, 0.3, 2.0)),
    }
    grid = FIXED_GRIDS.get(draw.operator, {}).get(kind) or draw.grid(kind)
    if draw.operator == "EXP" and kind == "qint16":  # LiteRT's table cuts the corner where results saturate
        x, grid = draw.tensor(kind, x.array.shape, draw.grid(kind, 1)), draw.grid(kind, 16)
    x = positive(x) if draw.operator in ("LOG", "RSQRT", "SQRT") else x
    return [x], options.get(draw.operator), result(x.array.dtype, *grid)


@draws("ADD", "SUB", "MUL", "DIV", "FLOOR_DIV", "FLOOR_MOD", "POW", "ATAN2", "PRELU", "SQUARED_DIFFERENCE")
def arithmetic(draw):
    name, shape = draw.operator, draw.shape(0, 5)
    # The other kernels take narrow integers for codes, and compute nonsense without a scale.
    narrow = {
        "ADD": ["int16"],
        "MUL": ["int16"],
        "FLOOR_DIV": ["int8", "int16"],
        "FLOOR_MOD": ["int8", "int16"],
    }
    kind = draw.pick(*NUMBERS, "uint32", *narrow.get(name, []))
    a, b = (draw.tensor(kind, shape if name == "ATAN2" else draw.broadcasting(shape)) for _ in "ab")
    if "DIV" in name or "MOD" in name:
        b = positive(b) if b.scale else b
        b = with_values(b, np.where(b.array == 0, 3, b.array))
    if name == "PRELU":
        a, b = draw.tensor(kind, shape), draw.tensor(kind.replace("qint16", "qint8"), b.array.shape)
    if name == "POW":
        a, b = with_values(a, a.array.astype(float) % 9 - 4 * (kind != "uint32")), with_values(b, b.array % 5)
    options = (
        table(f"{name.title()}Options", **draw.activation(kind)) if len(name) == 3 and name != "POW" else None
    )
    return [a, b], options, draw.result(kind, 8)


@draws("MAXIMUM", "MINIMUM", "BITWISE_XOR", "RIGHT_SHIFT", "STABLEHLO_SHIFT_LEFT")
def plain_binary(draw):
    a = draw.data(0, 5)
    b = draw.tensor_like(a, a.array.shape if "HLO" in draw.operator else draw.broadcasting(a.array.shape))
    if "SHIFT" in draw.operator:
        excess = 3 if draw.operator == "RIGHT_SHIFT" else 0  # the other is undefined beyond the width
        b = with_values(b, draw.rng.integers(-excess, 8 * a.array.itemsize + excess, b.array.shape))
    return [a, b], None


@draws("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", "LOGICAL_AND", "LOGICAL_OR")
def comparison(draw):
    a = draw.data(0, 4, ["bool"] if "LOGICAL" in draw.operator else (*NUMBERS, "bool"))
    b = draw.tensor_like(a, draw.broadcasting(a.array.shape))
    if a.scale:  # LiteRT rounds both to steps of 1/256, so the scales are multiples of that
        a, b = (x._replace(scale=draw.pick(1, 1, 2, 3) / 256) for x in (a, b))
    return [a, b], None, result(bool)


@draws("SELECT", "SELECT_V2")
def select(draw):
    a = draw.data()
    shape, is_old = a.array.shape, draw.operator == "SELECT"
    condition = draw.tensor("bool", draw.pick(shape, shape[:1], ()) if is_old else draw.broadcasting(shape))
    b = draw.tensor_like(a, shape if is_old else draw.broadcasting(shape))
    # With single elements, LiteRT keeps the shape that the file declares.
    return [condition, a, b], None, with_values(draw.result_like(a), np.zeros(shape))


@draws("ADD_N")
def add_n(draw):
    x = draw.data(kinds=NUMBERS)
    return [x, *(draw.tensor_like(x, x.array.shape) for _ in range(draw.between(1, 3)))], None


@draws("CAST")
def cast(draw):
    x, y = draw.data(0), draw.result(draw.pick(*TYPES))
    if x.array.dtype.kind == "f":
        with np.errstate(over="ignore", invalid="ignore"):
            x = with_values(x, x.array.astype(float) * draw.pick(1, 1, 100, 1e4, 1e9, 4e18, np.inf))
    return [x], None, y


@draws("QUANTIZE")
def quantize(draw):
    source, target = (
        draw.pick("qint8", "quint8", "qint16", "qint32", *more) for more in (["float32"] * 2, [])
    )
    x = draw.tensor(source, draw.shape())
    if source == "float32" and target != "qint32" and draw.flag():
        return [x], None, per_channel(draw, draw.result(target), x.array.shape)
    return [x], None, draw.result(target, 16 if target == "qint32" else 4)


def per_channel(draw, x, shape, axis=None):
    axis = draw.between(0, len(shape) - 1) if axis is None else axis
    return x._replace(scale=x.scale * draw.rng.uniform(0.5, 1, shape[axis]), axis=axis)


@draws("DEQUANTIZE")
def dequantize(draw):
    x = draw.data(kinds=("qint8", "quint8", "qint16", "float16"))
    is_per_channel = x.array.itemsize == 1 and draw.flag()
    return [per_channel(draw, x, x.array.shape) if is_per_channel else x], None, result()


@draws(*elementwise.REDUCTIONS)
def reduction(draw):
    x = draw.data(kinds=["bool"] if draw.operator in ("REDUCE_ALL", "REDUCE_ANY") else NUMBERS)
    if draw.operator == "REDUCE_PROD":
        x = draw.tensor_like(x, [2] * min(x.array.ndim, 2))
    axes = [draw.axis(x.array.ndim) for _ in range(draw.between(0, 3))]
    y = draw.result_like(x) if axes else x  # with no axes and two scales, LiteRT's kernels disagree
    return [x, draw.integers(axes, np.int32)], table("ReducerOptions", keepDims=draw.flag()), y


@draws("ARG_MAX", "ARG_MIN")
def arg_reduction(draw):
    x, (code, dtype) = draw.data(), draw.pick((2, np.int32), (4, np.int64))
    options = table("ArgMaxOptions" if draw.operator == "ARG_MAX" else "ArgMinOptions", outputType=code)
    return [x, draw.integers([draw.axis(x.array.ndim)])], options, result(dtype)


@draws("CUMSUM")
def cumsum(draw):
    x, options = draw.data(), table("CumsumOptions", exclusive=draw.flag(), reverse=draw.flag())
    return [x, draw.integers(draw.axis(x.array.ndim), np.int32)], options


@draws("TOPK_V2")
def top_k(draw):
    x = draw.data()
    count = draw.integers(draw.between(0, x.array.shape[-1]), draw.pick(np.int32, np.int16))
    return [x, count], None, draw.result_like(x), result(draw.pick(np.int32, np.int16))


def window(draw, kind, axes="HW", dilates=True, **fields):
    fields |= {f"stride{axis}": draw.pick(1, 1, 2, 3) for axis in axes}
    fields |= {f"dilation{axis}Factor": draw.pick(1, 1, 2) for axis in axes if dilates}
    return table(kind, padding=draw.between(0, 1), **draw.activation() | fields)


# The types of the input, the weight, the bias and the result.
LAYER_TYPES = [
    *[("float32", "float32", "float32", "float32")] * 2,
    *[("qint8", "qint8", "int32", "qint8")] * 2,
    ("float32", "qint8", "float32", "float32"),
    ("float32", "quint8", "float32", "float32"),
    ("quint8", "quint8", "int32", "quint8"),
    ("qint16", "qint8", "int32", "qint16"),
    ("qint16", "qint8", "int64", "qint16"),
]
WIDE_WEIGHTS = ("qint16", "qint16", "int64", "qint16")


def as_int4(x):
    codes = np.append(np.maximum(x.array >> 4, -7), np.int8([0] * (x.array.size % 2)))
    packed = (codes[::2] & 15) | (codes[1::2] << 4)
    fields = (("shape", list(x.array.shape)), ("type", schema.TensorType.INT4))
    return x._replace(array=packed, scale=x.scale * 16, zero_point=0, fields=fields)


def layer(draw, x_shape, weight_shape, channel_axis=0, types=LAYER_TYPES):
    """The input, the weight, the bias and the result."""
    x_kind, weight_kind, bias_kind, y_kind = draw.pick(*types)
    x, weight = draw.tensor(x_kind, x_shape), draw.tensor(weight_kind, weight_shape)
    count = weight_shape[channel_axis]
    if weight.scale and x_kind != "quint8":
        weight = weight._replace(zero_point=0, is_input=False)
        if weight_kind == "qint8":
            weight = with_values(weight, np.maximum(weight.array, -127))
            # Without a scale for each channel, the hybrid depthwise kernel reads past the scales.
            if draw.flag() or (draw.operator, x_kind) == ("DEPTHWISE_CONV_2D", "float32"):
                weight = per_channel(draw, weight, weight_shape, channel_axis)
        if weight.array.itemsize == 1:  # LiteRT may refuse, overlook or apply this
            weight = weight._replace(zero_point=draw.pick(0, 0, 0, 30))
        if x_kind == "float32":  # however it is quantized as it runs, these two values stay exact
            x = with_values(x, (x.array > 0) * draw.pick(-3, 2))
    unpacks = (draw.operator, x_kind) != ("DEPTHWISE_CONV_2D", "qint16")
    if weight_kind == "qint8" and unpacks and draw.pick(False, False, True):
        weight = as_int4(weight)
    bias = draw.tensor(bias_kind, [count])
    if x.scale:
        bias = bias._replace(scale=np.float32(x.scale) * np.float32(weight.scale))
    return x, weight, bias, draw.result(y_kind, 20 * (prod(weight_shape) / count) ** 0.5)


def image(draw, channels, rank=2):
    return [draw.between(1, 2), *(draw.between(1, 18 // rank) for _ in range(rank)), channels]


def kernel(draw, rank=2):
    return [draw.between(1, 4) for _ in range(rank)]


@draws("CONV_2D")
def conv(draw):
    groups, depth = draw.pick(1, 1, 2, 3), draw.pick(1, 3, 8)
    *inputs, y = layer(draw, image(draw, groups * depth), [groups * draw.pick(1, 2, 9), *kernel(draw), depth])
    return inputs, window(draw, "Conv2DOptions"), y


@draws("DEPTHWISE_CONV_2D")
def depthwise(draw):
    channels, multiplier = draw.pick(1, 3, 17), draw.pick(1, 1, 2, 3)
    *inputs, y = layer(draw, image(draw, channels), [1, *kernel(draw), channels * multiplier], 3)
    return inputs, window(draw, "DepthwiseConv2DOptions", depthMultiplier=draw.pick(multiplier, 0)), y


@draws("CONV_3D")
def conv_3d(draw):
    x, weight, bias, y = layer(draw, image(draw, 3, 3), [*kernel(draw, 3), 3, 5], 4, LAYER_TYPES[:1])
    return [x, weight, draw.pick(bias, None)], window(draw, "Conv3DOptions", "DHW"), y


@draws("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE")
def transpose_conv(draw):
    axes = "HW" if draw.operator == "TRANSPOSE_CONV" else "DHW"
    shape, sizes, outputs = image(draw, 3, len(axes)), kernel(draw, len(axes)), draw.pick(1, 5)
    if axes == "HW":
        options = window(draw, "TransposeConvOptions", dilates=False)
        x, weight, bias, y = layer(draw, shape, [outputs, *sizes, 3])
    else:
        options = window(draw, "Conv3DOptions", axes)
        x, weight, bias, y = layer(draw, shape, [*sizes, outputs, 3], 3, LAYER_TYPES[:1])
    wanted = []
    for axis, size, taps in zip(axes, shape[1:], sizes, strict=False):
        stride, dilation = getattr(options, f"stride{axis}"), getattr(options, f"dilation{axis}Factor", 1)
        reach = (taps - 1) * dilation if options.padding else 0
        wanted.append((size - 1) * stride + reach + draw.between(1, stride))
    target = draw.integers([shape[0], *wanted, outputs], np.int32)
    return [target, weight, x, *draw.pick([bias], [])], options, y


@draws("FULLY_CONNECTED")
def fully_connected(draw):
    shape, keeps_rank = draw.shape(), draw.flag()
    depth = shape[-1] if keeps_rank else prod(shape[draw.axis(len(shape)) :])
    x, weight, bias, y = layer(draw, shape, [draw.pick(1, 4, 19), depth], 0, [*LAYER_TYPES, WIDE_WEIGHTS])
    fields = {"keepNumDims": keeps_rank, "asymmetricQuantizeInputs": draw.flag(), **draw.activation()}
    return [x, weight, draw.pick(bias, None)], table("FullyConnectedOptions", **fields), y


@draws("BATCH_MATMUL")
def batch_matmul(draw):
    batch, (rows, depth, columns) = draw.shape(0, 2), draw.shape(3, 3)
    options = table("BatchMatMulOptions", adjX=draw.flag(), adjY=draw.flag())
    options.asymmetricQuantizeInputs = draw.flag()
    a_shape = draw.broadcasting(batch) + ([depth, rows] if options.adjX else [rows, depth])
    b_shape = draw.broadcasting(batch) + ([columns, depth] if options.adjY else [depth, columns])
    kind = draw.pick("hybrid", "float32", "qint8", "qint16", "sums")
    if kind == "hybrid":
        a, b, _, y = layer(draw, a_shape, b_shape, len(b_shape) - 1 - options.adjY, LAYER_TYPES[4:5])
        return [a, b], options, y
    if kind == "sums":
        a, b = (draw.tensor("qint8", shape, draw.pick((), (0.1, 0))) for shape in (a_shape, b_shape))
        return [a, b], options, draw.result(draw.pick("int32", "qint32"))
    return [draw.tensor(kind, a_shape), draw.tensor(kind, b_shape)], options, draw.result(kind, 40)


@draws("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
def pool(draw):
    kind, (height, width) = draw.pick(*REAL, "uint8"), kernel(draw)
    fields = {"filterHeight": height, "filterWidth": width, **draw.activation(kind)}
    x = draw.tensor(kind, image(draw, draw.pick(1, 3, 17)))
    return [x], window(draw, "Pool2DOptions", dilates=False, **fields)


@draws("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def resize(draw):
    sizes = [draw.pick(1, 2, 2 * draw.between(1, 25), draw.between(1, 100)) for _ in range(4)]
    x = draw.tensor(draw.pick(*REAL, "uint8"), [1, *sizes[:2], draw.pick(1, 3)])
    kind = f"{draw.operator.title().replace('_', '')}Options"
    options = table(kind, **draw.pick({}, {"alignCorners": True}, {"halfPixelCenters": True}))
    if x.array.dtype == np.int8:  # any other form gets a coarser kernel than LiteRT's usual one
        return [x, sizes[2:]], options, x
    return [x, draw.integers(sizes[2:], np.int32)], options


@draws("RESHAPE")
def reshape(draw):
    x = draw.data(0)
    shape = draw.rng.permutation([*x.array.shape, *[1] * draw.between(0, 1)]).astype(int).tolist()
    if shape and draw.flag():
        shape[draw.axis(len(shape))] = -1
    if draw.flag():
        return [x], table("ReshapeOptions", newShape=shape)
    return [x, draw.integers(shape, np.int32)], draw.pick(None, table("ReshapeOptions", newShape=[-1]))


@draws("SQUEEZE")
def squeeze(draw):
    x = draw.tensor(draw.pick(*TYPES), [draw.pick(1, 1, 3) for _ in draw.shape()])
    ones = [axis - draw.pick(0, x.array.ndim) for axis, size in enumerate(x.array.shape) if size == 1]
    return [x], table("SqueezeOptions", squeezeDims=[axis for axis in ones if draw.flag()])


@draws("EXPAND_DIMS")
def expand_dims(draw):
    x = draw.data(0)
    return [x, draw.integers(draw.axis(x.array.ndim + 1))], None


@draws("TRANSPOSE")
def transpose(draw):
    x = draw.data(1, 5)
    order = [axis - draw.pick(0, 0, x.array.ndim) for axis in draw.rng.permutation(x.array.ndim)]
    return [x, draw.integers(order, np.int32)], None


@draws("REVERSE_V2")
def reverse(draw):
    x = draw.data()
    axes = range(
        first := draw.axis(x.array.ndim), draw.between(first, x.array.ndim - 1 if first >= 0 else -1) + 1
    )
    return [x, draw.integers(axes, np.int32)], None


@draws("TILE")
def tile(draw):
    x = draw.data()
    return [x, draw.integers([draw.pick(0, 1, 1, 1, 2, 2, 3) for _ in x.array.shape])], None


@draws("BROADCAST_TO")
def broadcast_to(draw):
    shape = draw.shape()
    return [draw.tensor(draw.pick(*TYPES), draw.broadcasting(shape)), draw.integers(shape)], None


@draws("BROADCAST_ARGS")
def broadcast_args(draw):
    shape, dtype = draw.shape(), draw.pick(np.int32, np.int64)
    return [draw.integers(draw.broadcasting(shape), dtype) for _ in "ab"], None


@draws("PAD", "PADV2", "MIRROR_PAD")
def pad(draw):
    x, mode = draw.data(), draw.between(0, 1)
    amounts = draw.integers(
        [[draw.between(0, min(size - 1 + mode, 3)) for _ in "ab"] for size in x.array.shape]
    )
    if draw.operator == "MIRROR_PAD":
        return [x, amounts], table("MirrorPadOptions", mode=mode)
    return [x, amounts, *[draw.tensor_like(x, draw.pick([], [1]))] * (draw.operator == "PADV2")], None


@draws("SLICE")
def plain_slice(draw):
    x, dtype = draw.data(1, 5), draw.pick(np.int32, np.int64)
    starts = [draw.between(0, size - 1) for size in x.array.shape]
    sizes = [
        draw.pick(-1, draw.between(0, size - at)) for size, at in zip(x.array.shape, starts, strict=True)
    ]
    return [x, draw.integers(starts, dtype), draw.integers(sizes, dtype)], None


def slice_by_lengths(draw, x):
    """LiteRT does not check that these lie within the input."""
    starts = [draw.axis(size) for size in x.array.shape]
    lengths = [draw.between(1, size - at % size) for size, at in zip(x.array.shape, starts, strict=True)]
    steps = [draw.between(1, 2) for _ in starts]
    return [x, draw.integers(starts, np.int32), lengths, steps], table("StridedSliceOptions", offset=True)


@draws("STRIDED_SLICE")
def strided_slice(draw):
    x = draw.data()
    if draw.pick(False, False, True):
        return slice_by_lengths(draw, x)
    count, options = draw.between(1, x.array.ndim), table("StridedSliceOptions")
    starts, ends, steps = [], [], []
    for i in range(count):
        mask = draw.pick(
            None, None, None, "shrinkAxis", "newAxis", None if options.ellipsisMask else "ellipsis"
        )
        for name in (mask, draw.pick("begin", None, None), draw.pick("end", None, None)):
            if name:
                vars(options)[f"{name}Mask"] |= 1 << i
        is_index = mask == "shrinkAxis"
        starts.append(draw.axis(min(x.array.shape)) if is_index else draw.between(-6, 6))
        ends.append(draw.pick(draw.between(-6, 6), 9))
        steps.append(1 if is_index else draw.pick(1, 1, 2, -1, -3))
    return [x, *(draw.integers(numbers, np.int32) for numbers in (starts, ends, steps))], options


@draws("CONCATENATION")
def concatenation(draw):
    x = draw.data()
    parts, axis = [x], draw.axis(x.array.ndim)
    for _ in range(draw.between(0, 3)):
        shape = list(x.array.shape)
        shape[axis] = draw.between(0, 4)
        parts.append(draw.tensor_like(x, shape))
    return parts, table("ConcatenationOptions", axis=axis)


@draws("PACK")
def pack(draw):
    x, count = draw.data(0, 3), draw.between(1, 3)
    parts = [x, *(draw.tensor_like(x, x.array.shape) for _ in range(count - 1))]
    return parts, table("PackOptions", valuesCount=count, axis=draw.axis(x.array.ndim + 1))


@draws("UNPACK", "SPLIT", "SPLIT_V")
def split(draw):
    x = draw.data()
    size = x.array.shape[axis := draw.axis(x.array.ndim)]
    if draw.operator == "UNPACK":
        count, inputs, options = size, [x], table("UnpackOptions", num=size, axis=axis)
    elif draw.operator == "SPLIT":
        count = draw.pick(*(n for n in range(1, size + 1) if size % n == 0))
        inputs, options = [draw.integers(axis, np.int32), x], table("SplitOptions", numSplits=count)
    else:
        sizes = draw.rng.multinomial(size, [1 / 3] * (count := 3)).tolist()
        sizes[1] = draw.pick(sizes[1], -1)
        inputs = [x, draw.integers(sizes), draw.integers(axis, np.int32)]
        options = table("SplitVOptions", numSplits=count)
    return inputs, options, *(draw.result_like(x) for _ in range(count))


@draws("GATHER")
def gather(draw):
    x = draw.data()
    axis = draw.axis(x.array.ndim)
    batch_rank = draw.between(0, axis % x.array.ndim)
    shape = [*x.array.shape[:batch_rank], *draw.shape(0, 2)]
    indices = draw.rng.integers(0, x.array.shape[axis], shape)
    options = table("GatherOptions", axis=axis, batchDims=batch_rank - draw.pick(0, len(shape)))
    return [x, draw.integers(indices, draw.pick(np.int16, np.int32, np.int64))], options


@draws("GATHER_ND", "SCATTER_ND")
def by_coordinates(draw):
    x, listed = draw.data(), draw.shape(1, 2)
    shape, count = x.array.shape, draw.between(1, x.array.ndim)
    indices = draw.rng.integers(0, shape[:count], [*listed, count])
    if draw.operator == "GATHER_ND":
        return [x, draw.integers(indices)], None
    updates = draw.tensor_like(x, [*listed, *shape[count:]])
    return (
        [draw.integers(indices, np.int32), updates, draw.integers(shape, np.int32)],
        None,
        draw.result_like(x),
    )


@draws("EMBEDDING_LOOKUP")
def embedding_lookup(draw):
    rows = draw.data(2, 3)
    indices = draw.integers(draw.rng.integers(0, len(rows.array), 5), np.int32)
    if rows.scale is None or rows.array.itemsize > 1 or draw.flag():
        return [indices, rows], None, draw.result_like(rows)
    rows = draw.pick(rows, per_channel(draw, rows, rows.array.shape, 0))._replace(zero_point=0)
    return [indices, rows], None, result(draw.pick(np.float32, np.float16))


@draws("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def shuffle(draw):
    block, (height, width, depth) = draw.between(1, 3), draw.shape(3, 3)
    if draw.operator == "DEPTH_TO_SPACE":
        shape, kind = [2, height, width, depth * block**2], "DepthToSpaceOptions"
    else:
        shape, kind = [2, height * block, width * block, depth], "SpaceToDepthOptions"
    return [draw.tensor(draw.pick(*TYPES), shape)], table(kind, blockSize=block)


@draws("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND")
def batch_shuffle(draw):
    block = [draw.between(1, 3) for _ in range(draw.between(1, 2))]
    margins = [[draw.between(0, step - 1), draw.between(0, 1)] for step in block]
    if draw.operator == "SPACE_TO_BATCH_ND":
        shape = [
            2,
            *(draw.between(2, 4) * step - sum(pair) for step, pair in zip(block, margins, strict=True)),
            3,
        ]
    else:
        shape = [2 * prod(block), *(draw.between(2, 4) for _ in block), 3]
    return [
        draw.tensor(draw.pick(*TYPES), shape),
        *(draw.integers(x, np.int32) for x in (block, margins)),
    ], None


@draws("FILL")
def fill(draw):
    value = draw.data(0, 0)
    return [draw.integers(draw.shape(0)), value], None, draw.result_like(value)


@draws("ONE_HOT")
def one_hot(draw):
    on, indices = draw.data(0, 0), draw.integers(draw.rng.integers(-2, 6, draw.shape(0, 3)))
    inputs = [indices, draw.integers(draw.between(0, 5), np.int32), on, draw.tensor_like(on, [])]
    return inputs, table("OneHotOptions", axis=draw.between(-1, indices.array.ndim)), draw.result_like(on)


@draws("RANGE")
def counting(draw):
    kind = draw.pick("float32", "float32", "int32", "int64")
    step = draw.pick(0.01, 0.1, -0.3, 0.7, 1 / 3) if kind == "float32" else draw.pick(1, 3, -2)
    start = draw.pick(0, 1, -7, 2**60 if kind == "int64" else 1000)
    limit = start + step * draw.between(0, 3000) + draw.pick(0, 0, 1 if step > 0 else -1)
    return [draw.integers(number, kind) for number in (start, limit, step)], None


@draws("RANK", "SHAPE")
def measure(draw):
    code, dtype = draw.pick((2, np.int32), (4, np.int64)) if draw.operator == "SHAPE" else (None, np.int32)
    return [draw.data(0)], code and table("ShapeOptions", outType=code), result(dtype)


@draws("TFLite_Detection_PostProcess")
def detection(draw):
    count, classes = draw.pick(1, 7, 60), draw.between(1, 4)
    options = {"max_detections": draw.pick(1, 5, 20), "max_classes_per_detection": 1, "num_classes": classes}
    options |= {"use_regular_nms": draw.flag(), "detections_per_class": draw.pick(1, 3, 100)}
    options |= {"nms_score_threshold": draw.pick(0.0, 0.5), "nms_iou_threshold": draw.pick(0.1, 0.6, 1.0)}
    options |= {f"{name}_scale": draw.rng.uniform(4, 10) for name in "yxhw"}
    encodings = draw.tensor(draw.pick("float32", "quint8"), [1, count, draw.pick(4, 6)])
    eighths = draw.rng.integers(0, 8, [1, count, classes + draw.flag()])  # with many ties
    scores = draw.pick(fed(np.float32(eighths / 8)), fed(np.uint8(eighths), 1 / 8))
    anchors = draw.rng.integers(50, 200, [count, 4], np.uint8)
    anchors = Tensor(anchors, scale=1 / 255) if encodings.scale else np.float32(anchors / 255)
    return [encodings, scores, anchors], bytes(flexbuffers.Dumps(options)), *[result()] * 4


@draws("ZEROS_LIKE")
def zeros_like(draw):
    return [draw.data(0)], None
