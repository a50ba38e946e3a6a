"""Single nodes of ONNX's standard float operators, drawn at random, against ONNX Runtime."""

from math import prod

import numpy as np
import pytest
from onnx import defs, helper, numpy_helper
from onnx_draws import TOLERANCES, Case, check_draws

from pykernels.importers.onnx.rules.elementwise import BINARY, UNARY
from pykernels.importers.onnx.rules.reduction import REDUCTIONS

TYPE_NAMES = {"float": "float32", "double": "float64", "float16": "float16", "bool": "bool"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
OPSETS = range(7, 25)
IMAGE_SIZES = (1, 2, 3, 5, 6, 7, 9, 10, 12, 14, 23, 30)
SCALES = (1 / 3, 2 / 3, 1 / 7, 0.1, 0.3, 0.5, 0.6, 0.7, 0.9, 1, 1.1, 1.2, 4 / 3, 1.5, 1.7, 2, 2.3, 3, 10 / 3)


class Operator:
    """One of some operators, in one of its opsets, with one of the types that its first input may have."""

    def __init__(self, draw, *names, types=None):
        self.draw, self.name = draw, draw.choice(names)
        known = [opset for opset in OPSETS if defs.has(self.name, opset)]
        schemas = {(schema := defs.get_schema(self.name, opset)).since_version: schema for opset in known}
        self.schema = draw.choice([schema for schema in schemas.values() if not schema.deprecated])
        self.opset = max(self.schema.since_version, OPSETS[0])
        self.dtype = self.type_of(0, types)

    def type_of(self, position, among=None):
        allowed = self.schema.inputs[position].types
        found = [y for x, y in TYPE_NAMES.items() if f"tensor({x})" in allowed and y in (among or [y])]
        return self.draw.choice(found + ["float32"] * len(found) * ("float32" in found))

    def array(self, shape, *bounds):
        return self.draw.array(shape, self.dtype, *bounds)

    def case(self, *inputs, outputs=1, tolerance=None, **values):
        """Each value goes where this opset takes it: to an attribute, to an input, or nowhere."""
        names = [parameter.name for parameter in self.schema.inputs[len(inputs) :]]
        inputs = [*inputs, *(None if (x := values.get(name)) is None else as_input(x) for name in names)]
        attributes = {name: x for name, x in values.items() if name in self.schema.attributes and x != []}
        return Case(self.name, self.opset, inputs, attributes, outputs, tolerance)


def as_input(x):
    return (
        np.array(x, np.int64) if x == [] else np.float32(x) if np.asarray(x).dtype == float else np.asarray(x)
    )


def some_axes(draw, rank, least=1):
    return [axis - rank * draw.randrange(2) for axis in draw.sample(range(rank), draw.randint(least, rank))]


def broadcastable(draw, shape):
    return tuple(draw.pick(size, size, 1) for size in shape[draw.randint(0, len(shape)) :])


def with_specials(draw, x):
    if x.dtype.kind == "f" and x.size:
        for _ in range(3):
            x.flat[draw.randrange(x.size)] = draw.pick(0, 0.5, -0.5, 1.5, 2.5, 1, -1, 20, -20)
    return x


def unary(draw):
    names = [name for name in UNARY if defs.has(name, OPSETS[-1])]
    op = Operator(draw, *names, "Gelu", "Relu", "Swish", "Shrink", "Identity")
    values = {
        name: draw.maybe(draw.pick(0.3, 1.0, 2.5)) for name in ("alpha", "beta", "gamma", "bias", "lambd")
    }
    x = with_specials(draw, op.array(draw.shape(0, 3)))
    if op.name in ("IsInf", "IsNaN"):
        x.flat[:3] = np.inf, -np.inf, np.nan
    flags = {name: draw.maybe(draw.randrange(2)) for name in ("detect_negative", "detect_positive")}
    # ONNX Runtime's Gelu of doubles has float32 constants.
    tolerance = 1e-7 if (op.name, op.dtype) == ("Gelu", "float64") else None
    return op.case(x, tolerance=tolerance, approximate=draw.pick(None, "none", "tanh"), **values, **flags)


def binary(draw):
    op, shape = Operator(draw, *BINARY, "Mean", "Mod", "BitShift"), draw.shape(0, 4)
    count = draw.randint(1, 3) if op.name in ("Max", "Min", "Sum", "Mean") else 2
    operands = [
        op.array(shape, -100, 100),
        *(op.array(broadcastable(draw, shape), -7, 7) for _ in range(count - 1)),
    ]
    if op.name in ("Div", "Mod") and op.dtype[0] != "f":
        operands[1][operands[1] == 0] = 3
    fmod = 1 if op.dtype[0] == "f" else draw.pick(None, 0, 1)
    return op.case(*operands, fmod=fmod, direction=draw.pick("LEFT", "RIGHT"))


def power(draw):
    op, shape = Operator(draw, "Pow"), draw.shape(0, 3)
    dtype = op.type_of(1) if op.opset >= 12 else op.dtype
    exponent = draw.array(broadcastable(draw, shape), dtype, 0 if op.dtype[0] == "i" else -3, 4)
    if draw.randrange(2):
        exponent = np.array(draw.pick(0, 0.5, 1, 2, 3)).astype(dtype)
    return op.case(op.array(shape, 1 if op.dtype[0] == "i" else -4), exponent)


def clip(draw):
    op = Operator(draw, "Clip")
    low, high = (draw.maybe(op.array(())) for _ in range(2))
    if op.opset < 11:
        return op.case(op.array(draw.shape(0, 3)), min=low and float(low), max=high and float(high))
    return op.case(op.array(draw.shape(0, 3)), low, high)


def cast(draw):
    op = Operator(draw, "Cast", "CastLike")
    target = np.dtype(draw.choice(list(TYPE_NAMES.values())))
    bounds = (0 if target.kind == "u" else -100, 100) if op.dtype[0] == "f" else (-70000, 70000)
    x = draw.array(draw.shape(0, 2), "int64" if op.dtype[0] != "f" else op.dtype, *bounds)
    like = [np.zeros(1, target)] if op.name == "CastLike" else []
    with np.errstate(all="ignore"):
        x = with_specials(draw, x) if target.kind == "b" else x.astype(op.dtype)
    return op.case(
        x.astype(op.dtype), *like, to=helper.np_dtype_to_tensor_dtype(target), saturate=draw.maybe(0)
    )


def reduction(draw):
    op = Operator(draw, *REDUCTIONS, "ReduceLogSumExp")
    if op.name == "ReduceLogSumExp" and op.dtype[0] != "f":  # ONNX Runtime truncates each exponential
        op.dtype = "float32"
    shape = draw.shape(0, 4, sizes=(1, 2, 3, 5) if op.name == "ReduceProd" else (1, 2, 3, 7, 17))
    x = op.array(shape, *{"ReduceLogSum": (1, 9), "ReduceProd": (-1.4, 1.4)}.get(op.name, ()))
    flags = {name: draw.maybe(draw.randrange(2)) for name in ("keepdims", "noop_with_empty_axes")}
    return op.case(x, axes=draw.maybe(some_axes(draw, len(shape), 0)), **flags)


def along_an_axis(draw):
    op = Operator(
        draw, "ArgMax", "ArgMin", "CumSum", "Softmax", "LogSoftmax", "Hardmax", "LpNormalization", "Flatten"
    )
    shape = draw.shape(2, 4)
    flags = {
        name: draw.maybe(draw.randrange(2))
        for name in ("keepdims", "select_last_index", "exclusive", "reverse")
    }
    axis = draw.axis(len(shape)) if op.name == "CumSum" else draw.maybe(draw.axis(len(shape)))
    return op.case(np.rint(op.array(shape)).astype(op.dtype), axis=axis, p=draw.pick(None, 1, 2), **flags)


def top_k(draw):
    op, shape = Operator(draw, "TopK"), draw.shape(1, 3)
    axis = draw.axis(len(shape))
    k = draw.randint(1, shape[axis])
    x = np.rint(op.array(shape)).astype(op.dtype)
    return op.case(x, k=k, K=[k], axis=axis, largest=draw.pick(None, 0, 1), outputs=2)


def selection(draw):
    op, shape = Operator(draw, "NonZero", "Compress"), draw.shape(0, 3)
    x = np.asarray(np.rint(op.array(shape, -1, 1))).astype(op.dtype)
    if op.name == "NonZero":
        return op.case(x)
    axis = draw.maybe(draw.axis(len(shape))) if shape else None
    length = prod(shape) if axis is None else shape[axis]
    return op.case(x, draw.array(length + draw.pick(0, 0, -1, 2), bool), axis=axis)


def suppression(draw):
    op, (batch, classes, count) = Operator(draw, "NonMaxSuppression"), draw.shape(3, sizes=(1, 2, 9))
    centered = draw.pick(None, 0, 1)
    return op.case(
        np.rint(op.array((batch, count, 4), 0, 4)),
        np.float32(draw.sample(range(batch * classes * count), batch * classes * count)).reshape(
            batch, classes, -1
        ),
        max_output_boxes_per_class=draw.pick(None, [0], [2], [2**63 - 1], [100]),
        iou_threshold=draw.pick(None, [0.0], [0.25], [1 / 3], [0.5], [1.0]),
        score_threshold=draw.pick(None, [1.0], [2.5]),
        center_point_box=centered,
    )


def window(draw, rank, is_transposed=False):
    kernel = draw.shape(rank, sizes=(1, 2, 3, 4))
    auto_pad = draw.pick(None, None, None, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    pads = [draw.randrange(size) for size in kernel * 2]
    strides, dilations = (draw.maybe(draw.shape(rank, sizes=(1, 2, 3))) for _ in range(2))
    if auto_pad in ("SAME_UPPER", "SAME_LOWER") and not is_transposed:
        # ONNX Runtime forgets the dilation there, and lets a long stride make the padding negative.
        strides, dilations = strides and tuple(map(min, strides, np.add(kernel, 1).tolist())), None
    return {
        "kernel_shape": kernel,
        "auto_pad": auto_pad,
        "pads": draw.maybe(pads) if auto_pad in (None, "NOTSET") else None,
        "strides": strides,
        "dilations": dilations,
    }


def pooling(draw):
    op = Operator(
        draw, "MaxPool", "AveragePool", "LpPool", "GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"
    )
    rank = draw.pick(1, 2, 2, 3)
    options = window(draw, rank)
    sizes = IMAGE_SIZES[2 if options["dilations"] else 0 : 8]  # so that each window holds a pixel
    x = op.array((*draw.shape(2, sizes=(1, 2, 5)), *draw.shape(rank, sizes=sizes)))
    flags = {
        name: draw.maybe(draw.randrange(2)) for name in ("ceil_mode", "count_include_pad", "storage_order")
    }
    outputs = draw.randint(1, len(op.schema.outputs))
    return op.case(x, p=draw.pick(None, 1, 2, 3), outputs=outputs, **options, **flags)


def unpooling(draw):
    op, rank = Operator(draw, "MaxUnpool"), draw.randint(1, 3)
    shape, options = draw.shape(2 + rank, sizes=(1, 2, 3)), window(draw, rank)
    options["strides"] = options["strides"] or [1] * rank
    places = np.array(draw.sample(range(prod(shape)), prod(shape))).reshape(shape)
    full = [*shape[:2], *(3 * size + 4 for size in shape[2:])]
    return op.case(op.array(shape), places, output_shape=draw.maybe(full), **options)


def convolution(draw):
    op, rank = Operator(draw, "Conv", "ConvTranspose"), draw.pick(1, 2, 2, 3)
    options, (groups, inputs, outputs) = (
        window(draw, rank, op.name != "Conv"),
        draw.shape(3, sizes=(1, 1, 2, 3)),
    )
    x = op.array((draw.randint(1, 2), groups * inputs, *draw.shape(rank, sizes=IMAGE_SIZES[:8])))
    channels = (groups * outputs, inputs) if op.name == "Conv" else (groups * inputs, outputs)
    weight = op.array((*channels, *options["kernel_shape"]))
    strides = options["strides"] or [1] * rank
    options["output_padding"] = draw.maybe([draw.randrange(stride) for stride in strides])
    sizes = [size * stride + draw.randint(-1, 2) for size, stride in zip(x.shape[2:], strides, strict=True)]
    options["output_shape"] = draw.pick(None, None, sizes)
    options["kernel_shape"] = draw.maybe(options["kernel_shape"])
    return op.case(x, weight, draw.maybe(op.array(groups * outputs)), group=groups, **options)


def resize(draw):
    op = Operator(draw, *["Resize"] * 5, "Upsample", types=("float32", "float16", "uint8", "int8", "int32"))
    shape = (*draw.shape(2, sizes=(1, 2)), *draw.shape(2, sizes=IMAGE_SIZES))
    x, mode = op.array(shape, -100, 100), draw.pick("nearest", "nearest", "linear", "cubic")
    scales = [
        1.0,
        1.0,
        *(float(draw.choice([s for s in SCALES if s >= 1 or op.name == "Resize"])) for _ in "hw"),
    ]
    steps = 1 if mode != "nearest" and op.dtype[0] != "f" else None
    if op.opset <= 10:
        return op.case(x, scales=scales, mode=mode.replace("cubic", "linear"), tolerance=steps)
    coordinates = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize"]
    coordinates += ["tf_half_pixel_for_nn"] * (op.opset < 13) + ["half_pixel_symmetric"] * (op.opset >= 19)
    axes = draw.pick(None, [2, 3], [-1, -2]) if op.opset >= 18 else None
    first = 2 if axes else 0
    starts, ends = [0, 0, *draw.choices((0, 0.25, -0.2), k=2)], [1, 1, *draw.choices((1, 0.6, 1.3), k=2)]
    sizes = draw.maybe([*shape[:2], *draw.shape(2, sizes=IMAGE_SIZES)][first:])
    # ONNX Runtime does not crop an axis that keeps its size, and its antialiasing of integers clips them.
    targets = (
        sizes[-2:]
        if sizes
        else [int(size * np.float32(x)) for size, x in zip(shape[2:], scales[2:], strict=True)]
    )
    policy = draw.pick(None, "not_larger", "not_smaller") if axes == [2, 3] and sizes else None
    if policy or set(targets) & set(shape[2:]) or axes == [-1, -2]:
        coordinates.remove("tf_crop_and_resize")
    antialias = draw.randrange(2) if mode != "nearest" and op.opset >= 18 and not steps else 0
    return op.case(
        x,
        np.float32(starts[first:] + ends[first:]),
        np.float32([] if sizes else scales[first:]),
        sizes=sizes,
        axes=axes,
        mode=mode,
        coordinate_transformation_mode=draw.choice(coordinates),
        nearest_mode=draw.pick(None, "round_prefer_ceil", "floor", "ceil"),
        antialias=antialias,
        cubic_coeff_a=draw.maybe(-0.5),
        exclude_outside=draw.randrange(2) if mode == "cubic" or antialias else None,
        extrapolation_value=draw.maybe(7.0),
        keep_aspect_ratio_policy=policy,
        tolerance=steps,
    )


def normalization(draw):
    names = (
        "BatchNormalization",
        "InstanceNormalization",
        "GroupNormalization",
        "LRN",
        "MeanVarianceNormalization",
    )
    op, groups = Operator(draw, *names), draw.randint(1, 3)
    channels = groups * draw.randint(1, 3)
    shape = (
        draw.randint(1, 3),
        channels,
        *draw.shape(*((2, 2) if op.name in names[3:] else (1, 3)), sizes=(3, 4, 7)),
    )
    spatial = draw.pick(None, 0, 1) if "spatial" in op.schema.attributes else None
    count = {"BatchNormalization": 4, "InstanceNormalization": 2, "GroupNormalization": 2}.get(op.name, 0)
    parameters = [op.array(shape[1:] if spatial == 0 else channels, 0.5, 2) for _ in range(count)]
    training = draw.pick(None, 1) if "training_mode" in op.schema.attributes else None
    numbers = {
        name: draw.maybe(draw.pick(0.1, 0.6)) for name in ("epsilon", "momentum", "alpha", "beta", "bias")
    }
    options = {
        "spatial": spatial,
        "training_mode": training,
        "num_groups": groups,
        "size": draw.pick(1, 3, 5),
    }
    return op.case(
        op.array(shape),
        *parameters,
        outputs=3 if training else 1,
        tolerance=1e-6 if op.dtype == "float64" else None,
        **options,
        **numbers,
    )


def layer_norm(draw):
    name = draw.pick("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
    opset = 23 if name == "RMSNormalization" else draw.pick(9, 12, 14, 17, 21)
    shape, dtype = draw.shape(1, 4, sizes=(3, 4, 17)), draw.pick("float32", "float32", "float16", "float64")
    axis = draw.maybe(draw.axis(len(shape)))
    tail = shape[-1 if axis is None else axis :]
    parameters = [draw.array(tail, dtype), draw.maybe(draw.array(tail, dtype)) if name[0] == "L" else None]
    outputs = draw.pick(1, {"L": 3, "S": 2, "R": 1}[name[0]])
    attributes = {"axis": axis, "epsilon": draw.maybe(0.1), "stash_type": draw.maybe(1)}
    return Case(
        name,
        opset,
        [draw.array(shape, dtype), *parameters],
        attributes,
        outputs,
        1e-6 if dtype == "float64" else None,
    )


def gemm(draw):
    op, (m, k, n) = Operator(draw, "Gemm"), draw.shape(3)
    flip_a, flip_b = draw.pick(None, 0, 1), draw.pick(None, 0, 1)
    a, b = op.array((k, m) if flip_a else (m, k)), op.array((n, k) if flip_b else (k, n))
    c = op.array(broadcastable(draw, (m, n)))
    factors = {name: draw.pick(None, 0.0, 1.0, -0.3) for name in ("alpha", "beta")}
    return op.case(a, b, draw.maybe(c) if op.opset >= 11 else c, transA=flip_a, transB=flip_b, **factors)


def matmul(draw):
    op, (m, k, n), batch = Operator(draw, "MatMul"), draw.shape(3, sizes=(0, 1, 2, 5, 17)), draw.shape(0, 2)
    a, b = (
        draw.pick((*broadcastable(draw, batch), *tail), (*batch, *tail), (k,)) for tail in ((m, k), (k, n))
    )
    return op.case(op.array(a), op.array(b))


def einsum(draw):
    op, sizes = Operator(draw, "Einsum"), dict(zip("ijkA", draw.shape(4, sizes=(1, 2, 3)), strict=True))
    terms = ["".join(draw.choices("ijkA", k=draw.randint(1, 3))) for _ in range(draw.randint(1, 3))]
    batch, letters = draw.pick((), (), (2,), (3, 2)), sorted(set("".join(terms)))
    dots = "..." if batch else ""
    output = draw.pick("", "->" + dots + "".join(draw.sample(letters, draw.randint(0, len(letters)))))
    operands = [op.array((*batch, *map(sizes.get, term))) for term in terms]
    return op.case(*operands, equation=", ".join(dots + term for term in terms) + output)


def slicing(draw):
    op, shape = Operator(draw, "Slice"), draw.shape(1, 3)
    axes = some_axes(draw, len(shape))
    bounds = (*range(-9, 10), -(2**63), 2**63 - 1, 2**31 - 1, -(2**31))
    starts, ends = (draw.choices(bounds, k=len(axes)) for _ in range(2))
    steps = draw.maybe(draw.choices((1, 2, 3, -1, -1, -2, 2**31 - 1), k=len(axes)))
    return op.case(op.array(shape), starts=starts, ends=ends, axes=draw.maybe(axes), steps=steps)


def padding(draw):
    op, shape = Operator(draw, "Pad"), draw.shape(1, 4, sizes=(1, 2, 3, 5))
    axes = draw.maybe(some_axes(draw, len(shape))) if op.opset >= 18 else None
    pads = draw.choices((0, 0, 0, 1, 1, 2, 4, -1), k=2 * len(axes or shape))
    mode = draw.pick(None, "reflect", "edge", "wrap" if op.opset >= 19 else "constant")
    if op.opset < 11:
        return op.case(op.array(shape), pads=pads, mode=mode, value=draw.maybe(1.5))
    return op.case(op.array(shape), np.array(pads), draw.maybe(op.array(())), axes=axes, mode=mode)


def splitting(draw):
    op, shape, count = Operator(draw, "Split"), list(draw.shape(1, 3)), draw.randint(1, 4)
    axis, sizes = draw.axis(len(shape)), draw.maybe(draw.choices((0, 1, 2, 5), k=count))
    shape[axis] = sum(sizes) if sizes else count * draw.randint(1, 4) - draw.randrange(2) * (op.opset >= 18)
    return op.case(
        op.array(shape), axis=axis, split=sizes, num_outputs=None if sizes else count, outputs=count
    )


def reshaping(draw):
    names = (
        "Reshape",
        "Squeeze",
        "Unsqueeze",
        "Expand",
        "Tile",
        "Transpose",
        "Shape",
        "Size",
        "Concat",
        "Dropout",
    )
    op, shape = Operator(draw, *names), draw.shape(0, 4, sizes=(1, 1, 1, 2, 3, 5, 0))
    rank, x = len(shape), op.array(shape)
    match op.name:
        case "Reshape":
            target = draw.pick([-1], [0, -1], [*shape[::-1]], [1, *shape], [*shape[:-1], -1], [0] * rank)
            return op.case(x, shape=target, allowzero=draw.pick(None, 0, 1))
        case "Squeeze":
            return op.case(
                x, axes=draw.maybe([axis for axis in some_axes(draw, rank, 0) if shape[axis] == 1])
            )
        case "Unsqueeze":
            return op.case(x, axes=some_axes(draw, rank + 2, 2)[:2])
        case "Expand":
            return op.case(op.array(broadcastable(draw, shape)), shape=list(broadcastable(draw, shape)))
        case "Concat":
            return op.case(*(op.array((*shape, size)) for size in draw.shape(1, 3)), axis=draw.pick(-1, rank))
        case "Dropout":
            return op.case(
                x,
                ratio=draw.maybe(0.3),
                seed=draw.maybe(1),
                outputs=draw.randint(1, 2) if op.opset >= 12 else 1,
            )
    ends = {name: draw.maybe(draw.randint(-6, 6)) for name in ("start", "end")}
    return op.case(
        x, repeats=draw.choices((0, 1, 2, 3), k=rank), perm=draw.maybe(draw.sample(range(rank), rank)), **ends
    )


def shuffling(draw):
    op, block = Operator(draw, "DepthToSpace", "SpaceToDepth"), draw.randint(1, 3)
    n, c, h, w = draw.shape(4, sizes=(1, 2, 3))
    shape = (n, c * block**2, h, w) if op.name == "DepthToSpace" else (n, c, h * block, w * block)
    return op.case(op.array(shape), blocksize=block, mode=draw.pick(None, "DCR", "CRD"))


def indexing(draw):
    op = Operator(draw, "Gather", "GatherElements", "GatherND", "Scatter", "ScatterElements", "ScatterND")
    shape, dtype = draw.shape(1, 3), op.type_of(1)
    axis, x = draw.axis(len(shape)), op.array(shape)
    reduction = draw.pick(None, "add", "mul", *["max", "min"] * (op.opset >= 18))
    if op.name == "Gather":
        return op.case(x, draw.array(draw.shape(0, 2), dtype, -shape[axis], shape[axis] - 1), axis=axis)
    if op.name.endswith("ND"):
        batch = draw.randrange(len(shape)) if "batch_dims" in op.schema.attributes else 0
        depth, lead = draw.randint(1, len(shape) - batch), (*shape[:batch], draw.randint(1, 3))
        places = np.stack(
            [draw.array(lead, dtype, -size, size - 1) for size in shape[batch : batch + depth]], -1
        )
        updates = [op.array((*lead, *shape[depth:]))] if op.name == "ScatterND" else []
        return op.case(x, places, *updates, batch_dims=batch, reduction=reduction)
    places = draw.array([draw.randint(1, size) for size in shape], dtype, -shape[axis], shape[axis] - 1)
    updates = [op.array(places.shape)] if "Scatter" in op.name else []
    return op.case(x, places, *updates, axis=axis, reduction=reduction)


def patterns(draw):
    op = Operator(draw, "Trilu", "EyeLike", "OneHot", "ReverseSequence", "ConstantOfShape", "TensorScatter")
    shape = draw.shape(2, 2 if op.name == "EyeLike" else 4)
    match op.name:
        case "OneHot":
            depth, values = (
                draw.array((), op.type_of(1, ("int64", "float32")), 1, 6),
                draw.array(2, op.type_of(2)),
            )
            indices = draw.array(shape[1:], draw.pick("int64", "int64", "float32"), -7, 7)
            return op.case(indices, depth, values, axis=draw.maybe(draw.axis(len(shape))))
        case "ReverseSequence":
            time = draw.randrange(2)
            lengths = draw.array(shape[1 - time], "int64", 0, shape[time])
            return op.case(op.array(shape), lengths, time_axis=time, batch_axis=1 - time)
        case "ConstantOfShape":
            value = numpy_helper.from_array(draw.array(1, draw.choice(list(TYPE_NAMES.values()))))
            return op.case(np.array(shape[2:], np.int64), value=draw.maybe(value))
        case "TensorScatter":
            axis, mode = draw.randrange(1, len(shape)), draw.pick(None, "circular")
            length = draw.randint(1, shape[axis])
            starts = draw.array(shape[0], "int64", 0, 30 if mode else shape[axis] - length)
            update = op.array((*shape[:axis], length, *shape[axis + 1 :]))
            return op.case(op.array(shape), update, draw.maybe(starts), axis=axis, mode=mode)
    return op.case(
        op.array(shape),
        k=draw.maybe(draw.randint(-5, 5)),
        upper=draw.pick(None, 0),
        dtype=draw.pick(None, 1, 7),
    )


def counting(draw):
    op = Operator(draw, "Range")
    steps = (0.1, 0.01, 0.3, 1 / 3, 0.7, 1, -0.1, -0.25) if op.dtype[0] == "f" else (1, 2, 7, -1, -3)
    start, step = draw.pick(0, 1, -3, 100), draw.choice(steps)
    limit = start + step * draw.pick(0, 1, 3, 10, 30, 100, -2) + draw.pick(0, 0, 1)
    return op.case(*(np.array(x, op.dtype) for x in (start, limit, step)))


def fourier(draw):
    op, size = Operator(draw, "STFT"), draw.pick(2, 5, 8, 12)
    parts, window = draw.pick(1, 1, 2), draw.maybe(op.array(size))
    x = op.array((draw.randint(1, 2), size + draw.randrange(20), parts))
    length = size if window is None else draw.maybe(size)
    onesided = draw.pick(None, 0, 1) if parts == 1 else 0
    return op.case(
        x,
        np.array(draw.randint(1, 5)),
        window,
        frame_length=length,
        onesided=onesided,
        tolerance=1e-4 if op.dtype == "float64" else None,
    )


def fused(draw):
    """What ONNX Runtime's optimizer makes of these operators."""
    name = draw.pick("Conv", "Gemm", "MatMul", "Gelu", "Norm")
    activations = {"Relu": [], "Tanh": [], "Sigmoid": [], "LeakyRelu": [0.2], "HardSigmoid": [0.3, 0.4]}
    if name == "Conv":
        activation, parameters = draw.choice([*activations.items(), ("Clip", [-1.0, 2.0])])
        x, weight, bias = draw.array((1, 2, 5, 6)), draw.array((3, 2, 3, 3), "f", -0.3, 0.3), draw.array(3)
        options = {"activation": activation, "activation_params": parameters or None, "pads": [1, 1, 1, 1]}
        return Case(
            "com.microsoft.FusedConv", 17, [x, weight, bias, draw.maybe(draw.array((1, 3, 5, 6)))], options
        )
    if name == "Gemm":
        activations |= {
            "Elu": [0.7],
            "Selu": [1.5, 1.1],
            "Softplus": [],
            "Softsign": [],
            "ThresholdedRelu": [0.5],
        }
        activations |= {"ScaledTanh": [0.5, 0.7], "ParametricSoftplus": [0.5, 0.7]}
        activation, parameters = draw.choice(list(activations.items()))
        names = ("activation_alpha", "activation_gamma" if activation == "Selu" else "activation_beta")
        options = dict(zip(names, parameters, strict=False), activation=activation, transB=draw.randrange(2))
        inputs = [draw.array((2, 3)), draw.array((3, 3)), draw.array(3)]
        return Case("com.microsoft.FusedGemm", 17, inputs, options | {"alpha": draw.maybe(0.5)})
    if name == "MatMul":
        flags = {name: draw.pick(None, 0, 1) for name in ("transA", "transB", "transBatchA", "transBatchB")}
        shape = (3,) * draw.randint(2, 4)
        inputs = [draw.array(shape), draw.array(draw.pick(shape, shape, (3, 3)))]
        return Case("com.microsoft.FusedMatMul", 17, inputs, flags | {"alpha": draw.maybe(0.3)})
    dtype = draw.pick("float32", "float16")
    x = draw.array((2, 3, 17), dtype)
    if name == "Gelu":
        return draw.pick(
            Case("com.microsoft.Gelu", 17, [x]),
            Case("com.microsoft.QuickGelu", 17, [x], {"alpha": draw.maybe(0.6)}),
        )
    kind = draw.pick("Simplified", "")
    skip = draw.array(draw.pick(x.shape, (1, 3, 17), (3, 17)), dtype)
    terms = [draw.maybe(draw.array(17, dtype)) for _ in range(1 if kind else 2)]
    inputs, epsilon = [x, skip, draw.array(17, dtype), *terms], draw.maybe(0.5)
    operator, outputs = f"com.microsoft.Skip{kind}LayerNormalization", draw.pick(1, 4)
    # The statistics are float32, but of a sum in the input's type.
    return Case(operator, 17, inputs, {"epsilon": epsilon}, outputs, TOLERANCES[dtype])


def spelled_out(draw):
    """Operators that have no rule, but a function body."""
    names = ("CenterCropPad", "AffineGrid", "NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
    op = Operator(draw, *names, "HannWindow", "HammingWindow", "BlackmanWindow", types=("float32", "int64"))
    shape = draw.shape(2, 3, sizes=(2, 3, 6))
    if op.name == "CenterCropPad":
        axes = draw.maybe(some_axes(draw, len(shape)))
        return op.case(op.array(shape), shape=list(draw.shape(len(axes or shape))), axes=axes)
    if op.name == "AffineGrid":
        theta = op.array((2, len(shape), len(shape) + 1))
        return op.case(theta, size=[2, 1, *shape], align_corners=draw.pick(None, 1))
    if op.name.endswith("Window"):
        return op.case(np.array(draw.randint(2, 20)), periodic=draw.pick(None, 0))
    labels = draw.array((shape[0], *shape[2:]), "int64", 0, shape[1] - 1)
    options = {"reduction": draw.pick(None, "sum", "none"), "ignore_index": draw.maybe(-100)}
    return op.case(op.array(shape), labels, draw.maybe(op.array(shape[1], 1, 2)), **options)


FAMILIES = {
    **dict.fromkeys((unary, binary, reduction, pooling, resize), 200),
    **dict.fromkeys((along_an_axis, convolution, reshaping, indexing, patterns, slicing, padding), 80),
    **dict.fromkeys((power, cast, normalization, layer_norm, gemm, einsum, counting, fused, spelled_out), 40),
    **dict.fromkeys(
        (clip, top_k, selection, suppression, unpooling, matmul, splitting, shuffling, fourier), 20
    ),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_drawn_nodes_agree_with_onnxruntime(family):
    check_draws(family, FAMILIES[family])
