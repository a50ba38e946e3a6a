"""Small valid files, changed at random: every outcome is a result or a pk.Error."""

import os
import random

import numpy as np
import onnx
import pytest
from onnx_support import floats, make_model

import pykernels as pk
from pykernels.native import memory

ROUNDS = int(os.environ.get("PYKERNELS_TEST_EXAMPLES", "40")) * 5
NUMBERS = [0, 1, 2, 3, 5, 7, -1, -2, -5, 2**31, -(2**31), 2**63 - 1, -(2**63)]
REALS = [0, -1, 0.5, 1e-30, 1e30, np.inf, np.nan]

# By name: the body, the input's shape, and the constants.
SEEDS = {
    "convolutions": (
        """c = Conv<pads=[1, 1, 1, 1], strides=[1, 1], group=1>(x, w, v)
           n = BatchNormalization<epsilon=0.1>(c, v, v, v, u) r = Clip(n, low, high)
           p = MaxPool<kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1>(r)
           t = ConvTranspose<strides=[2, 2], output_padding=[0, 0]>(p, k)
           z = Resize<mode="linear">(t, , scales) d = Pad(z, pads) g = GlobalAveragePool(d)
           f = Flatten<axis=1>(g) y = Gemm<transB=1>(f, m, v)""",
        (1, 3, 6, 6),
        {
            "w": floats(4, 3, 3, 3),
            "v": floats(4),
            "u": np.ones(4, "f"),
            "low": 0.0,
            "high": 6.0,
            "m": floats(4, 4),
        }
        | {"k": floats(4, 4, 2, 2), "scales": np.float32([1, 1, 2, 2]), "pads": [0, 0, 1, 1, 0, 0, 1, 1]},
    ),
    "transformer": (
        """m = ReduceMean<axes=[-1]>(x) c = Sub(x, m) s = Pow(c, two) a = ReduceMean<axes=[-1]>(s)
           e = Add(a, small) d = Sqrt(e) n = Div(c, d) h = Mul(n, v) q = MatMul(h, w) k = MatMul(h, w)
           sh = Shape(q) b = Gather(sh, zero) u = Unsqueeze(b, zeros) to = Concat<axis=0>(u, rest)
           r = Reshape(q, to) t = Transpose<perm=[0, 2, 1]>(k) l = MatMul(r, t) p = Softmax<axis=-1>(l)
           o = MatMul(p, k) i = Slice(o, zeros, ends, ones) y = Erf(i)""",
        (2, 3, 4),
        {
            "two": 2.0,
            "small": 1e-5,
            "v": floats(4),
            "w": floats(4, 4),
            "zero": 0,
            "zeros": [0],
            "rest": [-1, 4],
        }
        | {"ends": [2], "ones": [1]},
    ),
    "control": (
        """h, last = LSTM<hidden_size=2, direction="forward">(x, w, r) s = Shape<start=2>(h)
           n = ReduceProd(s) c = Greater(n, one)
           z = If(c) <then_branch = a () => (p) { p, p2 = Split<axis=3>(h) },
           else_branch = b () => (q) { q = Tile(h, reps) }> g = Gather<axis=0>(z, picks)
           e = Einsum<equation="abcd->ca">(g) k = ArgMax<axis=1>(e) y, i = TopK(k, one)""",
        (3, 2, 4),
        {"w": floats(1, 8, 4), "r": floats(1, 8, 2), "one": [1], "reps": [1, 2, 1, 1], "picks": [2, 0]},
    ),
    "detection": (
        """b = Slice(x, zeros, four, two) s = Transpose<perm=[0, 2, 1]>(x)
           k = NonMaxSuppression<center_point_box=1>(b, s, four, half, half) z = NonZero(k)
           r = Reshape(x, flat) g = Greater(r, half) c = Compress<axis=0>(r, g) v, i = TopK<largest=0>(c, two)
           n = ReduceMax(z) y = Add(n, i)""",
        (2, 40, 6),
        {"zeros": [0], "four": [4], "two": [2], "half": np.float32([0.5]), "flat": [-1]},
    ),
    "quantized": (
        """q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) f = DequantizeLinear<axis=0>(w, ws)
           c = Conv<strides=[2, 2]>(d, f) p = QuantizeLinear(c, s, z)
           e = QLinearConv(p, s, z, k, s, wz, s, z)
           g = DequantizeLinear(e, s, z) u, us, uz = DynamicQuantizeLinear(g) y = MatMulInteger(u, m, uz)""",
        (1, 2, 5, 5),
        {"s": 0.1, "z": np.uint8(9), "w": np.ones((3, 2, 2, 2), np.int8), "ws": np.float32([1, 2, 3])}
        | {"k": np.ones((2, 3, 1, 1), np.int8), "wz": np.int8(0), "m": np.ones((2, 3), np.int8)},
    ),
}
OPERATORS = sorted({schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain})


def change_bytes(content, random):
    changed = bytearray(content)
    for _ in range(random.choice([1, 1, 2, 4])):
        changed[random.randrange(len(changed))] = random.choice([0, 1, 2, 7, 127, 255, random.randrange(256)])
    return bytes(changed)


def change_constant(tensor, random):
    array = onnx.numpy_helper.to_array(tensor).copy()
    with np.errstate(all="ignore"):
        match random.randrange(4):
            case 0:
                array = array.astype(random.choice("efdbBil?"))
            case 1:
                array = np.resize(array, [random.randrange(5) for _ in range(random.randrange(5))])
            case _:
                value = np.array(random.choice(REALS if array.dtype.kind == "f" else NUMBERS))
                array.flat[random.randrange(array.size)] = value.astype(array.dtype)
    tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))


def change_fields(content, random):
    """Changes that still parse, and so reach further than changed bytes do."""
    model = onnx.load_model_from_string(content)
    graph, node = model.graph, random.choice(model.graph.node)
    names = [
        "",
        "x",
        *(tensor.name for tensor in graph.initializer),
        *(other.output[0] for other in graph.node),
    ]
    match random.randrange(8):
        case 0:
            node.op_type = random.choice(OPERATORS)
        case 1:
            node.input[random.randrange(len(node.input))] = random.choice(names)
        case 2:
            model.opset_import[0].version = random.choice([*range(1, 30), *NUMBERS])
        case 3 | 4 | 5:
            change_constant(random.choice(graph.initializer), random)
        case _:
            attribute = random.choice([attribute for node in graph.node for attribute in node.attribute])
            attribute.i, attribute.f = random.choice(NUMBERS), random.choice(REALS)
            ints = [random.choice([old, old, *NUMBERS]) for old in attribute.ints]
            attribute.ints[:] = random.choice([ints, ints, ints[1:], [*ints, 1]])
    return model.SerializeToString()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("change", [change_bytes, change_fields])
@pytest.mark.parametrize("name", SEEDS)
def test_mutations(name, change, monkeypatch):
    monkeypatch.setattr(memory, "PHYSICAL_BYTES", 2**27)  # so that no valid mutant takes long
    body, shape, constants = SEEDS[name]
    x = floats(*shape)
    content = make_model(body, {"x": x}, constants, opset=17).SerializeToString()
    pk.load(content)(x)
    outcomes, escaped = set(), {}
    for seed in range(ROUNDS):
        try:
            pk.load(change(content, random.Random(seed)))(x)
            outcomes.add("result")
        except pk.Error:
            outcomes.add("error")
        except Exception as error:
            escaped[seed] = error
    if escaped:
        raise ExceptionGroup(f"seeds {list(escaped)}", list(escaped.values()))
    assert outcomes == {"result", "error"}
