"""Each operator serves many sizes from few plans, and agrees with its format's own runtime at all of them."""

from typing import NamedTuple

import numpy as np
import pytest
from onnx_support import assert_agrees, floats, make_model, onnxruntime_session
from tflite_files import File, Tensor, result, run_litert, run_model, table

import pykernels as pk
from pykernels.program import families
from pykernels.program.program import Program

# The first suits no tile. The others grow and shrink, and meet the edges of vectors, panels and blocks.
SIZES = [
    (5, 251, 234),
    (2, 64, 128),
    (3, 9, 11),
    (6, 129, 33),
    (4, 17, 65),
    (2, 200, 96),
    (7, 31, 16),
    (3, 272, 241),
]


class Case(NamedTuple):
    """`inputs` takes three sizes, and gives an array, or the shape of random floats, for each name."""

    body: str
    inputs: object
    constants: dict | None = None
    plans: int = 1
    outputs: str = "y"
    opset: int = 21
    tolerance: float = 2e-5

    def feed(self, sizes):
        return {name: floats(*x) if type(x) is tuple else x for name, x in self.inputs(*sizes).items()}

    def content(self):
        model = make_model(self.body, self.feed(SIZES[0]), self.constants, self.outputs, self.opset)
        for info, first, second in zip(
            model.graph.input, *(self.feed(s).values() for s in SIZES[:2]), strict=True
        ):
            for dim, size, other in zip(
                info.type.tensor_type.shape.dim, first.shape, second.shape, strict=True
            ):
                if size == other:
                    dim.dim_value = size
        return model.SerializeToString()


def whole(high, *shape, dtype=np.int64):
    return np.random.default_rng(shape).integers(high, size=shape).astype(dtype)


def cube(b, t, s):
    return {"x": (b, t, s)}


def frames(b, t, s):
    return {"x": (b, t, 24)}


def cube_of(dtype):
    return lambda b, t, s: {"x": whole(100, b, t, s, dtype=dtype)}


def lengths(b, t):
    return whole(t, b, dtype=np.int32) + 1


def cell(gates, size, directions=1):
    return {"w": floats(directions, gates * size, 12) / 4, "r": floats(directions, gates * size, size) / size}


def padding(mode):
    """Up to a multiple of 8, and by one more in front."""
    return Case(
        f"""t = Shape<start=1, end=2>(x) m = Neg(t) n = Mod(m, eight) f = Add(n, one)
        p = Concat<axis=0>(zero, f, zero, zero, n, one) y = Pad<mode="{mode}">(x, p)""",
        cube,
        NUMBERS,
        plans=2 if mode == "reflect" else 1,  # the shortest input is mirrored more than once
    )


NUMBERS = {
    "zero": [0],
    "one": [1],
    "two": [2],
    "eight": [8],
    "back": [-1],
    "far": [2**63 - 1],
    "i0": 0,
    "i1": 1,
}
INTS = [result(np.int32)]
CODES = {"s": 0.05, "z": np.uint8(120)}
QDQ = "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) {} y = QuantizeLinear(r, s, z)"
CASES = {
    **{f"pad_{mode}": padding(mode) for mode in ("constant", "edge", "reflect", "wrap")},
    "crop": Case("y = Pad(x, p)", cube, {"p": [0, -2, 3, 1, 2, -4]}),
    "slice": Case("t = Shape<start=1, end=2>(x) h = Div(t, two) y = Slice(x, h, back, one)", cube, NUMBERS),
    "slice_steps": Case(
        "y = Slice(x, a, b, c, d)", cube, {"a": [-2, 1], "b": [-999, 999], "c": [1, 2], "d": [-1, 3]}
    ),
    "split": Case("y, z = Split<axis=1, num_outputs=2>(x)", cube, outputs="y, z"),
    "tile": Case("b = Shape<end=1>(x) r = Concat<axis=0>(two, one, b) y = Tile(x, r)", cube, NUMBERS),
    "concat": Case("y = Concat<axis=1>(x, z, x)", lambda b, t, s: {"x": (b, t, 80), "z": (b, s, 80)}),
    "concat_rows": Case(
        "r = Relu(x) y = Concat<axis=2>(z, r)", lambda b, t, s: {"x": (b, t, t), "z": (b, t, s)}
    ),
    "transpose": Case("y = Transpose<perm=[0, 2, 1]>(x)", cube),
    "gather": Case("y = Gather<axis=1>(x, i)", lambda b, t, s: {"x": (b, t, 8), "i": whole(t, s)}),
    "gather_last": Case("y = Gather<axis=1>(x, back)", cube, NUMBERS),
    "gather_elements": Case(
        "y = GatherElements<axis=2>(x, i)", lambda b, t, s: {"x": (b, t, s), "i": whole(s, b, t, t)}
    ),
    "gather_nd": Case("y = GatherND(x, i)", lambda b, t, s: {"x": (t, t, s), "i": whole(t, b, s, 2)}),
    "scatter": Case(
        "y = ScatterElements<axis=1>(x, i, u)",
        lambda b, t, s: {"x": (b, t), "i": whole(t, b, s), "u": (b, s)},
    ),
    "scatter_nd": Case(
        "y = ScatterND(x, i, u)", lambda b, t, s: {"x": (t, s), "i": np.arange(b)[:, None] * 2, "u": (b, s)}
    ),
    "cumsum": Case("y = CumSum<exclusive=1, reverse=1>(x, i1)", cube, NUMBERS),
    "cumsum_rows": Case("y = CumSum(x, a)", cube_of(np.int64), {"a": -1}),
    "matmul": Case("y = MatMul(x, z)", lambda b, t, s: {"x": (b, t, s), "z": (b, s, t + s)}),
    "matmul_turned": Case(
        "u = Transpose<perm=[0, 2, 1]>(z) y = MatMul(x, u)",
        lambda b, t, s: {"x": (b, t, s), "z": (b, t + s, s)},
    ),
    "matmul_few_rows": Case("y = MatMul(x, z)", lambda b, t, s: {"x": (b, s), "z": (s, t)}),
    "matmul_few_columns": Case("y = MatMul(x, z)", lambda b, t, s: {"x": (t, s), "z": (s, b)}),
    "gemm": Case("y = Gemm<transB=1>(x, z, c)", lambda b, t, s: {"x": (b * t, s), "z": (t, s), "c": (t,)}),
    "einsum": Case(
        'y = Einsum<equation="btd,bsd->bts">(x, z)', lambda b, t, s: {"x": (b, t, 24), "z": (b, s, 24)}
    ),
    "lstm": Case(
        'y, h = LSTM<hidden_size=16, direction="bidirectional">(x, w, r)',
        lambda b, t, s: {"x": (t, b, 12)},
        cell(4, 16, 2),
        outputs="y, h",
    ),
    "lstm_wide": Case("y = LSTM<hidden_size=256>(x, w, r)", lambda b, t, s: {"x": (t, 1, 12)}, cell(4, 256)),
    "gru": Case(
        "y, h = GRU<hidden_size=16>(x, w, r, , n)",
        lambda b, t, s: {"x": (t, b, 12), "n": lengths(b, t)},
        cell(3, 16),
        outputs="y, h",
    ),
    "reduce": Case("y = ReduceMean(x, a)", cube, {"a": [0, 2]}),
    "reduce_middle": Case("y = ReduceMax(x, one)", cube, NUMBERS),
    "reduce_all": Case("y = ReduceSum(x)", cube_of(np.int32)),
    "mean_of_integers": Case("y = ReduceMean(x, one)", cube_of(np.int32), NUMBERS),
    "argmax": Case("y = ArgMax<axis=2>(x)", cube),
    "argmax_of_bytes": Case("y = ArgMax<axis=2>(x)", cube_of(np.uint8)),
    "softmax": Case("y = LogSoftmax<axis=1>(x)", cube),
    "hardmax": Case("y = Hardmax(x)", cube),
    "layer_norm": Case("y = LayerNormalization(x, w)", lambda b, t, s: {"x": (b, t, s), "w": (s,)}),
    "instance_norm": Case(
        "y = InstanceNormalization(x, w, w)", lambda b, t, s: {"x": (b, 6, t)}, {"w": floats(6)}
    ),
    "group_norm": Case(
        "y = GroupNormalization<num_groups=2>(x, w, w)", lambda b, t, s: {"x": (b, 6, t, s)}, {"w": floats(6)}
    ),
    "top_k": Case("k = Shape<end=1>(x) y, i = TopK<axis=1>(x, k)", cube, outputs="y, i"),
    "trilu": Case("b = Shape<end=1>(x) k = Squeeze(b) y = Trilu<upper=0>(x, k)", cube),
    "eye": Case("e = EyeLike<k=1>(x) y = Add(e, x)", lambda b, t, s: {"x": (t, s)}),
    "one_hot": Case(
        "n = Size(x) y = OneHot(i, n, v)", lambda b, t, s: {"x": (s,), "i": whole(s, b, t)}, {"v": floats(2)}
    ),
    "range": Case(
        "n = Size(x) f = Cast<to=1>(n) r = Range(a, f, d) y = Add(r, x)",
        lambda b, t, s: {"x": (t,)},
        {"a": 0.0, "d": 1.0},
    ),
    "scaled_by_size": Case("n = Size(x) f = Cast<to=1>(n) r = Sqrt(f) y = Div(x, r)", cube),
    "reverse_sequence": Case("y = ReverseSequence(x, n)", lambda b, t, s: {"x": (t, b, 8), "n": whole(t, b)}),
    "resize": Case(
        """t = Shape<start=2>(x) f = Cast<to=1>(t) g = Mul(f, r) h = Floor(g) n = Cast<to=7>(h)
        b = Shape<end=2>(x) s = Concat<axis=0>(b, n) y = Resize<mode="linear">(x, , , s)""",
        lambda b, t, s: {"x": (b, 8, t)},
        {"r": 1.7},
        tolerance=1e-4,
    ),
    "stft": Case("y = STFT(x, h, w)", lambda b, t, s: {"x": (b, 10 * t, 1)}, {"h": 8, "w": floats(32)}),
    "depth_to_space": Case("y = DepthToSpace<blocksize=2>(x)", lambda b, t, s: {"x": (b, 8, t, s)}),
    "attention_with_past": Case(
        "y, pk, pv = Attention<is_causal=1>(q, k, k, , p, p)",
        lambda b, t, s: {"q": (b, 4, t, 8), "k": (b, 2, t, 8), "p": (b, 2, s, 8)},
        outputs="y, pk, pv",
        opset=23,
    ),
    "attention_with_bias_and_mask": Case(
        """t = Transpose<perm=[0, 1, 3, 2]>(k) s = MatMul(q, t) a = Add(s, b) l = Add(a, m) p = Softmax(l)
           y = MatMul(p, k)""",
        lambda b, t, s: {"q": (b, 2, t, 8), "k": (b, 2, s, 8), "b": (2, t, s), "m": (b, 1, 1, s)},
    ),
    "attention_with_mask": Case(
        "y = Attention(q, k, k, m)",
        lambda b, t, s: {"q": (b, 2, t, 8), "k": (b, 2, s, 8), "m": (b, 1, t, s)},
        opset=23,
    ),
    "rotary": Case(
        "y = RotaryEmbedding(x, c, c, i)",
        lambda b, t, s: {"x": (b, 2, t, 16), "i": whole(300, b, t)},
        {"c": floats(300, 8)},
        opset=23,
    ),
    "fused_encoder": Case(
        """e, n = com.microsoft.EmbedLayerNormalization(i, , w, w, , g, g, m)
        y = com.microsoft.Attention<num_heads=2>(e, p, c, n)""",
        lambda b, t, s: {
            "i": whole(300, b, t, dtype=np.int32),
            "m": np.int32(np.arange(t) < lengths(b, t)[:, None]),
        },
        {"w": floats(300, 16), "g": floats(16), "p": floats(16, 48) / 4, "c": floats(48)},
    ),
    "fused_causal_attention": Case(
        "y = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>(q, k, k)",
        lambda b, t, s: {"q": (b, t, 16), "k": (b, t + s, 16)},
    ),
    "softmax_of_codes": Case(QDQ.format("r = Softmax(d)"), cube, CODES, tolerance=1),
    "mean_of_codes": Case(QDQ.format("r = ReduceMean(d, one)"), frames, CODES | NUMBERS, tolerance=1),
    "row_mean_of_codes": Case(QDQ.format("r = ReduceMean(d, two)"), cube, CODES | NUMBERS, tolerance=1),
    "sum_of_codes": Case(QDQ.format("r = Add(d, d)"), cube, CODES, tolerance=1),
    "matmul_of_codes": Case(
        "y = QLinearMatMul(x, s, z, w, s, z, r, z)",
        lambda b, t, s: {
            "x": whole(255, b, t, s, dtype=np.uint8),
            "w": whole(255, b, s, t + s, dtype=np.uint8),
        },
        CODES | {"r": 4.0},
        tolerance=1,
    ),
    "integer_matmul": Case(
        "q, s, z = DynamicQuantizeLinear(x) r, u, v = DynamicQuantizeLinear(w) y = MatMulInteger(q, r, z, v)",
        lambda b, t, s: {"x": (b, t, s), "w": (b, s, t + s)},
    ),
    "integer_convolution": Case(
        "y = ConvInteger<pads=[1, 1]>(x, w, z)",
        lambda b, t, s: {"x": whole(255, b, 8, t, dtype=np.uint8), "z": np.array(b, np.uint8)},
        {"w": whole(255, 12, 8, 3, dtype=np.uint8)},
    ),
    "dynamic_lstm": Case(
        "y = com.microsoft.DynamicQuantizeLSTM<hidden_size=8>(x, w, r, , , , , , s, z, s, z)",
        lambda b, t, s: {"x": (t // 8 + 1, b, 12)},
        {
            "w": whole(60, 1, 12, 32, dtype=np.int8),
            "r": whole(9, 1, 8, 32, dtype=np.int8),
            "s": np.float32([0.01]),
            "z": np.int8([0]),
        },
        tolerance=1e-2,
    ),
    "half_matmul": Case(
        "y = MatMul(x, z)",
        lambda b, t, s: {"x": np.float16(floats(t, s)), "z": np.float16(floats(s, t + s))},
        tolerance=2e-3,
    ),
    "places_of_maxima": Case(
        "y, i = MaxPool<kernel_shape=[2, 3], storage_order=1>(x)",
        lambda b, t, s: {"x": (b, 2, t, s)},
        outputs="y, i",
    ),
    "lp_pool": Case(
        "y = LpPool<kernel_shape=[3], strides=[2], pads=[1, 1]>(x)", lambda b, t, s: {"x": (b, 8, t)}
    ),
    "tensor_scatter": Case(
        'y = TensorScatter<mode="circular">(c, u, i)',
        lambda b, t, s: {"c": (b, 2, t + s, 8), "u": (b, 2, t, 8), "i": whole(s, b)},
        opset=24,
    ),
    "dynamic_linear": Case(
        "y = com.microsoft.DynamicQuantizeMatMul(x, w, s)",
        frames,
        {"w": whole(60, 24, 40, dtype=np.int8), "s": 0.1},
    ),
    "four_bit_linear": Case(
        "y = com.microsoft.MatMulNBits<K=32, N=40, bits=4, block_size=32>(x, w, s)",
        lambda b, t, s: {"x": (b, t, 32)},
        {"w": whole(255, 40, 1, 16, dtype=np.uint8), "s": floats(40)},
        tolerance=1e-4,
    ),
    "blocks_of_codes": Case(
        "y = DequantizeLinear<axis=1, block_size=16>(x, s)",
        lambda b, t, s: {"x": whole(100, b, t, dtype=np.int8), "s": (b, (t + 15) // 16)},
        plans=2,  # the shortest input is one block
    ),
}


@pytest.fixture
def plans(monkeypatch):
    """Grows with each plan that is made. None is made just to be a little faster."""
    made, schedule = [], Program.schedule
    monkeypatch.setattr(Program, "schedule", lambda *args: made.append(None) or schedule(*args))
    monkeypatch.setattr(families, "LOSS_BEYOND_RANGE", 0)
    return made


def count_plans(case, all_sizes, threads, plans):
    content = case.content()
    model, session = pk.load(content, threads=threads, strict=True), onnxruntime_session(content)
    plans.clear()  # loading makes a trial
    for sizes in all_sizes:
        assert_agrees(model, session, case.feed(sizes), case.tolerance)
    return len(plans)


@pytest.mark.parametrize("name", CASES)
def test_one_plan_serves_all_sizes(name, plans):
    assert 1 <= count_plans(CASES[name], SIZES, 2, plans) <= CASES[name].plans


@pytest.mark.parametrize("name", CASES)
def test_plans_for_small_sizes_stay_right_as_they_grow(name, plans):
    assert count_plans(CASES[name], sorted(SIZES, key=sum), 1, plans) < len(SIZES) - 2


def test_a_right_side_of_less_than_a_panel_grows_in_the_same_plan(plans):
    case = Case("y = MatMul(x, z)", lambda b, t, s: {"x": (b, 100, 40), "z": (b, 40, t)})
    assert count_plans(case, [(3, t, 0) for t in (13, 16, 17, 64, 65, 300, 7)], 1, plans) == 1


def shape_of(file, x):
    return file.add("SHAPE", [x], table("ShapeOptions", outType=2), INTS)


def size_of(file, x, axis):
    options = table("StridedSliceOptions", shrinkAxisMask=1)
    return file.add("STRIDED_SLICE", [shape_of(file, x), [axis], [axis + 1], [1]], options, INTS)


def tflite_positions(file, x):
    places = file.add("RANGE", [np.int32(0), size_of(file, x, 1), np.int32(1)], None, INTS)
    file.add(
        "ONE_HOT",
        [places, size_of(file, x, 2), np.float32(1), np.float32(0)],
        table("OneHotOptions", axis=-1),
    )


def tflite_float_range(file, x):
    file.add("RANGE", [np.float32(1), file.add("CAST", [size_of(file, x, 1)]), np.float32(0.5)])


def tflite_fill(file, x):
    file.add("ADD", [x, file.add("FILL", [shape_of(file, x), np.float32(2)])])


def tflite_resize(file, x):
    sizes = file.add("SLICE", [shape_of(file, x), [1], [2]], None, INTS)
    larger = file.add("ADD", [sizes, [5, 9]], None, INTS)
    file.add(
        "RESIZE_NEAREST_NEIGHBOR", [x, larger], table("ResizeNearestNeighborOptions", halfPixelCenters=True)
    )


def tflite_transposed_convolution(file, x):
    shape = file.add("MUL", [shape_of(file, x), [1, 2, 2, 1]], None, INTS)
    options = table("TransposeConvOptions", strideH=2, strideW=2)
    file.add("TRANSPOSE_CONV", [shape, floats(4, 3, 3, 4), x], options)


@pytest.mark.parametrize(
    ("build", "most"),
    [
        (tflite_positions, 1),
        (tflite_float_range, 1),
        (tflite_fill, 1),
        (tflite_transposed_convolution, 1),
        (tflite_resize, 2),
    ],  # at some sizes, LiteRT's rounding needs a gather
)
def test_tflite_shape_arithmetic_stays_open(build, most, plans):
    file = File()
    build(file, file.operand(Tensor(floats(1, 2, 2, 4), True, fields=(("shapeSignature", [-1, -1, -1, 4]),))))
    model = pk.load(content := file.content(), strict=True)
    plans.clear()
    for b, t, s in SIZES:
        feeds = [floats(b, t // 3, s // 3, 4)]
        np.testing.assert_allclose(run_model(model, feeds)[0], run_litert(content, feeds)[0], atol=1e-5)
    assert 1 <= len(plans) <= most
