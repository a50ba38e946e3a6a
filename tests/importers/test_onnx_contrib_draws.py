"""Quantized, recurrent and transformer nodes, drawn at random, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_draws import Case, Draw, check_draws, compare

MS = "com.microsoft."
BYTES = ("uint8", "int8")
INT4, UINT4 = map(helper.tensor_dtype_to_np_dtype, (TensorProto.INT4, TensorProto.UINT4))


def codes(d, shape, dtype):
    return d.array(shape, dtype, np.iinfo(dtype).min, np.iinfo(dtype).max)


def weights(d, shape, dtype):
    """Within 7 bits, so that ONNX Runtime's sums cannot saturate on any CPU."""
    return codes(d, shape, dtype) // 2


def scales(d, shape=(), size=0.02, dtype="float32"):
    return d.array(shape, dtype, size / 2, size * 2)


def coded(d, shape, dtype, zero_is_optional=False):
    zero_point = codes(d, (), dtype)
    return [codes(d, shape, dtype), scales(d), d.maybe(zero_point) if zero_is_optional else zero_point]


def conversion(d, dtype, real):
    """The opset, the tensor's shape, a scale and a zero point, and attributes."""
    opset, shape = d.pick(10, 13, 19, 21, 23, 25), d.shape(1, 3)
    axis, block = d.axis(len(shape)), d.pick(2, 3, 16)
    blocked = list(shape)
    blocked[axis] = -(-shape[axis] // block)
    forms = [
        (d.pick((), (1,)), {}),
        (shape[axis], {"axis": axis}),
        (blocked, {"axis": axis, "block_size": block}),
    ]
    size, attributes = d.choice(forms[: 1 + (opset >= 13) + (opset >= 21)])
    zero_point = d.array(size, "int8", 0, 7).astype(dtype)
    return opset, shape, [scales(d, size, dtype=real), d.maybe(zero_point)], attributes


def quantize(d):
    dtype, real = np.dtype(d.pick(*BYTES, "int16", "uint16")), d.pick("float32", "float32", "float16")
    opset, shape, parameters, attributes = conversion(d, dtype, real)
    if opset >= 21 and parameters[1] is None:
        attributes["output_dtype"] = helper.np_dtype_to_tensor_dtype(dtype)
    if opset >= 23:
        attributes["precision"] = d.pick(None, TensorProto.FLOAT, TensorProto.FLOAT16)
    operator = d.pick("", "", MS) * (opset == 13) + "QuantizeLinear"
    return Case(operator, opset, [d.array(shape, real), *parameters], attributes)


def dequantize(d):
    dtype, real = d.pick(*BYTES, "int16", "uint16", "int32"), d.pick("float32", "float32", "float16")
    opset, shape, (scale, zero_point), attributes = conversion(d, dtype, real)
    x = codes(d, shape, dtype) // (1 if real == "float32" else 100)
    operator = d.pick("", "", MS) * (opset == 13) + "DequantizeLinear"
    return Case(operator, opset, [x, scale, None if dtype == "int32" else zero_point], attributes)


def dynamic_quantize(d):
    x = d.array(
        d.shape(0, 3), "float32", *d.pick((-4, 4), (1, 3), (-3, -1), (0, 0), (0, 1e-30), (-1e30, 1e30))
    )
    return Case("DynamicQuantizeLinear", 11, [x], outputs=3)


def matrices(d):
    """The shapes of two operands, and that of a parameter of the second."""
    (rows, depth, columns), batch = d.shape(3), d.shape(0, 2, (1, 2, 3))
    a, b = (
        d.pick((*batch, rows, depth), (rows, depth), (depth,)),
        d.pick((depth, columns), (*batch, depth, columns)),
    )
    return a, b, d.pick((), (1,), (*b[:-2], 1, columns) if len(b) > 2 else (columns,))


def matmul_integer(d):
    (a, b, each), first, second = matrices(d), d.pick(*BYTES), d.pick(*BYTES)
    zeros = d.maybe(codes(d, d.pick((), (1,)), first)), d.maybe(weights(d, each, second))
    return Case("MatMulInteger", 10, [codes(d, a, first), weights(d, b, second), *zeros])


def matmul_integer_to_float(d):
    (a, b, each), first, second = matrices(d), d.pick(*BYTES), d.pick(*BYTES)
    operands = [codes(d, a, first), weights(d, b, second), scales(d, d.pick((), (1,))), scales(d, each)]
    optional = codes(d, (), first), weights(d, each, second), d.array(b[-1])
    return Case(f"{MS}MatMulIntegerToFloat", 21, [*operands, *map(d.maybe, optional)])


def dynamic_matmul(d):
    (a, b, each), dtype = matrices(d), d.pick(*BYTES)
    optional = weights(d, each, dtype), d.array(b[-1])
    inputs = [d.array(a), weights(d, b, dtype), scales(d, each), *map(d.maybe, optional)]
    return Case(f"{MS}DynamicQuantizeMatMul", 21, inputs)


def qlinear_matmul(d):
    (a, b, each), first = matrices(d), d.pick(*BYTES)
    second = d.pick(first, "int8")
    weight = [weights(d, b, second), scales(d, each), weights(d, each, second)]
    inputs = [*coded(d, a, first), *weight, scales(d, size=0.2), codes(d, (), first)]
    return Case("QLinearMatMul", d.pick(10, 21), inputs, tolerance=1)


def qgemm(d):
    (rows, depth, columns), first = d.shape(3), d.pick(*BYTES)
    second, each, flips = d.pick(first, "int8"), d.pick((), (columns,)), d.choices([0, 1], k=2)
    a, b = (
        (*shape[:: -1 if flip else 1],)
        for shape, flip in zip([(rows, depth), (depth, columns)], flips, strict=True)
    )
    bias = d.array(
        d.pick((), (1,), (columns,), (1, columns), (rows, 1), (rows, columns)), "int32", -9999, 9999
    )
    result = d.pick([], [scales(d, size=0.2), codes(d, (), first)])
    inputs = [
        *coded(d, a, first),
        weights(d, b, second),
        scales(d, each),
        weights(d, each, second),
        d.maybe(bias),
    ]
    attributes = {"transA": flips[0], "transB": flips[1], "alpha": d.maybe(0.5)}
    return Case(f"{MS}QGemm", 21, inputs + result, attributes, tolerance=1 if result else None)


def convolution(d):
    """The shapes of the input and the weight, and attributes."""
    rank, groups, (inputs, outputs) = d.pick(1, 2, 2, 3), d.pick(1, 1, 3), d.shape(2, sizes=(1, 2, 5))
    attributes = {"group": groups, "strides": d.maybe(d.shape(rank, sizes=(1, 2)))}
    if d.randrange(3):
        attributes |= {"pads": d.shape(2 * rank, sizes=(0, 1, 2)), "dilations": d.shape(rank, sizes=(1, 2))}
    else:
        attributes["auto_pad"] = d.pick("SAME_UPPER", "SAME_LOWER", "VALID")
    x = (d.randint(1, 2), groups * inputs, *d.shape(rank, sizes=(5, 6)))
    return x, (groups * outputs, inputs, *d.shape(rank, sizes=(1, 2, 3))), attributes


def conv_integer(d):
    (x, weight, attributes), first, second = convolution(d), d.pick(*BYTES), d.pick(*BYTES)
    zeros = (
        d.maybe(codes(d, d.pick((), (1,)), first)),
        d.maybe(weights(d, d.pick((), (1,), weight[0]), second)),
    )
    return Case("ConvInteger", 10, [codes(d, x, first), weights(d, weight, second), *zeros], attributes)


def qlinear_conv(d):
    (x, shape, attributes), first = convolution(d), d.pick(*BYTES)
    second, each = d.pick(first, "int8"), d.pick((), (1,), shape[0])
    weight = [weights(d, shape, second), scales(d, each), np.full(each, weights(d, (), second))]
    result = [scales(d, size=0.2), codes(d, (), first), d.maybe(d.array(shape[0], "int32", -9999, 9999))]
    return Case("QLinearConv", 10, [*coded(d, x, first), *weight, *result], attributes, tolerance=1)


def qlinear_of_several(d):
    shape, dtype, name = d.shape(1, 3), d.pick(*BYTES), d.pick("Add", "Mul", "Where", "Concat")
    result, attributes = [scales(d, size=0.05), codes(d, (), dtype)], {}
    other = shape if name == "Concat" else d.pick(shape, shape[1:], (), (*shape[:-1], 1))
    operands = [
        x for size in d.sample([shape, other], 2) for x in coded(d, size, dtype, name in ("Add", "Mul"))
    ]
    if name == "Concat":
        inputs, attributes = result + operands, {"axis": d.axis(len(shape))}
    elif name == "Where":
        inputs = [d.array(shape, "bool"), *operands, *result]
    else:
        inputs = [*operands, result[0], d.maybe(result[1])]
    return Case(f"{MS}QLinear{name}", 21, inputs, attributes, tolerance=1)


def qlinear_function(d):
    dtype, name = d.pick(*BYTES), d.pick("Sigmoid", "LeakyRelu")
    inputs = [*coded(d, d.shape(0, 3), dtype), scales(d, size=0.01), codes(d, (), dtype)]
    return Case(f"{MS}QLinear{name}", 21, inputs, {"alpha": d.maybe(0.3)} if name != "Sigmoid" else {}, 1, 1)


def qlinear_softmax(d):
    dtype, shape = d.pick(*BYTES), d.shape(2, 3, (2, 3, 7, 17))
    inputs = [*coded(d, shape, dtype), np.float32(1 / 256), np.array(np.iinfo(dtype).min, dtype)]
    attributes = {"opset": d.pick(11, 13), "axis": d.maybe(d.axis(len(shape)))}
    return Case(f"{MS}QLinearSoftmax", 21, inputs, attributes, tolerance=1)


def qlinear_pool(d):
    rank, dtype = d.randint(1, 3), d.pick(*BYTES)
    inputs = [*coded(d, (2, *d.shape(rank + 1, sizes=(3, 4, 7))), dtype), scales(d), codes(d, (), dtype)]
    attributes = {"channels_last": d.pick(None, 0, 1)}
    if not d.randrange(3):
        return Case(f"{MS}QLinearGlobalAveragePool", 21, inputs, attributes, tolerance=1)
    attributes |= {"kernel_shape": d.shape(rank, sizes=(2, 3)), "strides": d.shape(rank, sizes=(1, 2))}
    attributes |= {"count_include_pad": d.pick(None, 1), "ceil_mode": d.pick(None, 1)}
    attributes |= d.pick(
        {"pads": d.shape(2 * rank, sizes=(0, 1))},
        {},
        {"auto_pad": d.pick("SAME_UPPER", "SAME_LOWER", "VALID")},
    )
    return Case(f"{MS}QLinearAveragePool", 21, inputs, attributes, tolerance=1)


def matmul_n_bits(d):
    depth, columns, block, bits = (
        d.pick(5, 16, 48, 130),
        d.pick(1, 3, 17),
        d.pick(16, 32, 128),
        d.pick(2, 4, 4, 8),
    )
    count, dtype = -(-depth // block), d.pick("float32", "float32", "float16")
    zeros = d.pick(
        None, codes(d, (columns, -(-count * bits // 8)), "uint8"), d.array((columns, count), dtype, 0, 3)
    )
    weight = [
        codes(d, (columns, count, block * bits // 8), "uint8"),
        d.array((columns, count), dtype, -0.1, 0.1),
    ]
    inputs = [d.array((*d.shape(1, 2), depth), dtype), *weight, zeros, None, d.maybe(d.array(columns, dtype))]
    attributes = {
        "K": depth,
        "N": columns,
        "bits": bits,
        "block_size": block,
        "accuracy_level": d.pick(None, 0, 1),
    }
    return Case(f"{MS}MatMulNBits", 21, inputs, attributes | {"weight_prepacked": d.maybe(0)})


def gather_blocks(d):
    shape, block, bits = [*d.shape(1, 2, (2, 3)), d.pick(16, 48, 64)], d.pick(16, 32), d.pick(2, 4, 8)
    dtype, gathered, blocked = d.pick("uint8", INT4, UINT4), 0, len(shape) - 1
    if dtype != "uint8":
        (gathered, blocked), bits = d.choices(range(len(shape)), k=2), 4
    blocks = [-(-size // block) if axis == blocked else size for axis, size in enumerate(shape)]
    if dtype == "uint8":
        table, zeros = (codes(d, (*size[:-1], -(-size[-1] * bits // 8)), dtype) for size in (shape, blocks))
    else:
        table, zeros = (d.array(size, "int8", 0, 15).astype(dtype) for size in (shape, blocks))
    places = d.array(d.shape(0, 2), d.pick("int32", "int64"), -shape[gathered], shape[gathered] - 1)
    inputs = [table, places, scales(d, blocks, dtype=d.pick("float32", "float16")), d.maybe(zeros)]
    axes = {"gather_axis": gathered, "quantize_axis": d.pick(blocked, blocked - len(shape))}
    return Case(f"{MS}GatherBlockQuantized", 21, inputs, axes | {"block_size": block, "bits": bits})


ACTIVATIONS = {  # and how many parameters each takes
    **dict.fromkeys(("Sigmoid", "Tanh", "Relu", "Softsign", "Softplus"), 0),
    **dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu"), 1),
    **dict.fromkeys(("HardSigmoid", "Affine", "ScaledTanh"), 2),
}


def recurrent(d, operator=None):
    operator = operator or d.pick("RNN", "GRU", "LSTM")
    gates, functions, outputs = {"RNN": (1, 1, 2), "GRU": (3, 2, 2), "LSTM": (4, 3, 3)}[operator]
    (length, batch, depth, size), direction = (
        d.shape(4, sizes=(1, 2, 3, 5)),
        d.pick(None, "reverse", "bidirectional"),
    )
    ways, attributes = 1 + (direction == "bidirectional"), {"hidden_size": size, "direction": direction}

    def real(*shape):
        return d.array((ways, *shape), "float32", -0.5, 0.5)

    inputs = [
        d.array((length, batch, depth), "float32", -1, 1),
        real(gates * size, depth),
        real(gates * size, size),
    ]
    optional = [real(2 * gates * size), d.array(batch, "int32", 0, length), real(batch, size)]
    inputs += map(d.maybe, optional + [real(batch, size), real(3 * size)] * (operator == "LSTM"))
    attributes["clip"] = d.pick(None, None, 0.4)
    if operator != "RNN":
        attributes["input_forget" if operator == "LSTM" else "linear_before_reset"] = d.pick(None, 0, 1)
    if d.pick(True, False):
        attributes["activations"] = names = d.choices(list(ACTIVATIONS), k=functions * ways)
        for least, name in enumerate(("activation_alpha", "activation_beta"), 1):
            count = len(names) if operator == "RNN" else sum(ACTIVATIONS[x] >= least for x in names)
            attributes[name] = d.maybe(d.array(count, "float32", 0.1, 0.9).tolist() or None)
    return Case(operator, d.pick(7, 14, 22), inputs, attributes, d.randint(1, outputs))


def dynamic_lstm(d):
    case, dtype, parameters = recurrent(d, "LSTM"), d.pick(*BYTES), []
    for position in (1, 2):
        ways, gates, depth = case.inputs[position].shape
        each = d.pick(ways, (ways, gates))
        case.inputs[position] = weights(d, (ways, depth, gates), dtype)
        parameters += [scales(d, each, 0.005), np.full(each, 0 if dtype == "int8" else 60, dtype)]
    # After the first step, a state's last bit can change its code. Ended sequences change the range too.
    tolerance = None if len(case.inputs[0]) == 1 and case.inputs[4] is None else 5e-3
    if tolerance and "activations" in case.attributes:
        case.attributes["activations"] = [
            x.replace("Thresholded", "Leaky") for x in case.attributes["activations"]
        ]
    return case._replace(
        operator=f"{MS}DynamicQuantizeLSTM", inputs=case.inputs + parameters, tolerance=tolerance
    )


def attention(d):
    batch, groups, share, queries, keys, past, depth, width = d.shape(8, sizes=(1, 2, 3, 5))
    dtype, heads, past = d.pick("float32", "float32", "float16"), groups * share, d.pick(0, past)
    shapes = [(heads, queries, depth), (groups, keys, depth), (groups, keys, width)]
    attributes = {"is_causal": d.pick(None, 1), "scale": d.maybe(0.3), "softcap": d.pick(None, None, 1.5)}
    if d.pick(True, False):
        shapes = [(length, count * size) for count, length, size in shapes]
        attributes |= {"q_num_heads": heads, "kv_num_heads": groups}
    inputs = [d.array((batch, *shape), dtype, -1, 1) for shape in shapes]
    mask = d.array(
        (*d.pick((), (heads,), (batch, 1), (batch, heads)), queries, past + keys), d.pick("bool", dtype)
    )
    inputs += [
        d.maybe(mask),
        *(d.array((batch, groups, past, size), dtype) if past else None for size in (depth, width)),
    ]
    opset, outputs = d.pick(23, 24), d.pick(3, 3, 4) if past else 1
    if opset > 23 and not past and not d.randrange(3):
        inputs.append(d.array(batch, "int64", min(queries, keys), keys))
    # Mode 2 shows hidden scores, which ONNX Runtime makes the least finite number, and the standard -inf.
    attributes |= {"qk_matmul_output_mode": d.pick(None, 1, 3), "softmax_precision": d.pick(None, 1)}
    return Case("Attention", opset, inputs, attributes, outputs)


def rotary(d):
    (batch, heads, length, pairs), dtype = d.shape(4, sizes=(1, 2, 3, 5)), d.pick("float32", "float16")
    turned, is_flat, positions = (
        d.randint(1, pairs),
        d.pick(True, False),
        d.maybe(d.array((batch, length), "int64", 0, 6)),
    )
    x = d.array((batch, length, heads * 2 * pairs) if is_flat else (batch, heads, length, 2 * pairs), dtype)
    tables = [
        d.array((batch, length, turned) if positions is None else (7, turned), dtype, -1, 1) for _ in "cs"
    ]
    attributes = {"num_heads": heads if is_flat else d.maybe(heads), "interleaved": d.pick(None, 0, 1)}
    attributes["rotary_embedding_dim"] = 2 * turned if turned < pairs else d.pick(None, 0, 2 * pairs)
    return Case("RotaryEmbedding", 23, [x, *tables, positions], attributes)


def gelu(d):
    x, name = d.array(d.shape(1, 3), d.pick("float32", "float16")), d.pick("BiasGelu", "FastGelu")
    bias = d.array(x.shape[-1], x.dtype)
    return Case(MS + name, 21, [x, bias if name == "BiasGelu" else d.maybe(bias)])


def embedding(d):
    (batch, length, size), has_segments = d.shape(3, sizes=(1, 3, 4, 7)), d.pick(True, False)
    tokens, segments, positions = (d.array((batch, length), "int32", 0, most) for most in (9, 1, 8))
    tables = [d.array((10, size)), d.array((9, size)), d.array((2, size)) if has_segments else None]
    mask = d.pick(None, d.array((batch, length), "int32", 0, 1), d.array((batch, length), "int32", 0, 2))
    inputs = [tokens, segments if has_segments else None, *tables, d.array(size), d.array(size), mask]
    attributes = {"epsilon": d.maybe(0.01), "mask_index_type": d.pick(None, 0, 1)}
    inputs.append(d.pick(None, positions, positions[:1]))
    return Case(f"{MS}EmbedLayerNormalization", 21, inputs, attributes, d.randint(1, 3))


def encoder_options(d, batch, heads, queries, keys):
    """A mask of keys, a bias of scores, and attributes."""
    ends = d.array(batch, "int32", 0, keys)
    flags = d.array(d.pick((batch, keys), (batch, queries, keys), (batch, 1), (1, 1)), "int32", -1, 2)
    mask = d.pick(None, ends, np.append(ends, d.array(batch, "int32", 0, 1)), flags, flags)
    bias = d.maybe(d.array((d.pick(1, batch), d.pick(1, heads), queries, keys)))
    attributes = {"num_heads": heads, "unidirectional": d.pick(None, 0, 1), "scale": d.pick(None, 0.0, 0.3)}
    # Scores lose bits beside the usual -10000, which shows where a query's keys are all hidden.
    hidden = d.pick(None, -3.0, -100.0)
    return (
        mask,
        bias,
        attributes | {"mask_filter_value": hidden},
        1e-3 if hidden is None and mask is not None else None,
    )


def packed_attention(d):
    batch, heads, length, depth, size, width = d.shape(6, sizes=(1, 2, 3, 5))
    sizes = d.maybe([heads * size, heads * size, heads * width])
    total = sum(sizes) if sizes else 3 * heads * size
    mask, bias, attributes, tolerance = encoder_options(d, batch, heads, length, length)
    inputs = [d.array(shape, "float32", -1, 1) for shape in ((batch, length, depth), (depth, total), total)]
    return Case(
        f"{MS}Attention",
        21,
        [*inputs, mask, None, bias],
        attributes | {"qkv_hidden_sizes": sizes},
        1,
        tolerance,
    )


def multi_head_attention(d):
    batch, heads, queries, keys, size, width = d.shape(6, sizes=(1, 1, 2, 3, 5))
    mask, bias, attributes, tolerance = encoder_options(d, batch, heads, queries, keys)
    shapes = (queries, heads * size), (keys, heads * size), (keys, heads * width)
    inputs = [d.array((batch, *shape), "float32", -1, 1) for shape in shapes]
    inputs += [d.maybe(d.array(heads * (2 * size + width), "float32", -1, 1)), mask, bias]
    return Case(f"{MS}MultiHeadAttention", 21, inputs, attributes, 1, tolerance)


@pytest.mark.parametrize(
    "draw_case",
    [
        *(quantize, dequantize, dynamic_quantize, matmul_integer, matmul_integer_to_float, dynamic_matmul),
        *(qlinear_matmul, qgemm, conv_integer, qlinear_conv, qlinear_of_several, qlinear_function),
        *(qlinear_softmax, qlinear_pool, recurrent, dynamic_lstm),
        *(attention, rotary, gelu, embedding, packed_attention, multi_head_attention),
    ],
)
def test_agrees_with_onnxruntime(draw_case):
    check_draws(draw_case, 40)


@pytest.mark.parametrize(("draw_case", "fed"), [(matmul_n_bits, [0]), (gather_blocks, [1])])
def test_packed_constants_agree_with_onnxruntime(draw_case, fed):
    assert sum(compare(draw_case(Draw(seed)), fed) for seed in range(40)) > 20


def test_a_lone_query_sees_every_key_though_attention_is_unidirectional():
    q, k = np.zeros((1, 1, 1), np.float32), np.arange(4, dtype=np.float32).reshape(1, 4, 1)
    assert compare(Case(f"{MS}MultiHeadAttention", 21, [q, k, k], {"num_heads": 1, "unidirectional": 1}))
