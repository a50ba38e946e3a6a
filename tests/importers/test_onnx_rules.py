"""Forms of operators that onnx's node cases leave out, against ONNX Runtime."""

import numpy as np
import pytest
from onnx_support import check, floats, make_model

import pykernels as pk


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (11, "y = Softmax(x)"),
        (11, "y = LogSoftmax<axis=-2>(x)"),
        (11, "y = Hardmax<axis=2>(x)"),
        (7, "y = Clip<min=-0.5>(x)"),
        (7, "y = Slice<starts=[1, -3], ends=[100, -1], axes=[1, 3]>(x)"),
        (7, 'y = Pad<pads=[0, 0, 1, 2, 0, 0, 2, 1], mode="reflect">(x)'),
        (7, "y = Pad<pads=[0, 1, -1, 0, 0, 0, 2, 1], value=1.5>(x)"),
        (7, "a, y = Split<axis=1, split=[1, 3]>(x)"),
        (7, "a = Unsqueeze<axes=[0, 3]>(x) y = Squeeze(a)"),
        (7, "y = ReduceSum<axes=[1, 3], keepdims=0>(x)"),
        (7, 'y = Upsample<mode="nearest", scales=[1.0, 1.0, 2.0, 3.0]>(x)'),
        (7, 'y = Upsample<mode="linear", scales=[1.0, 1.0, 2.0, 1.5]>(x)'),
        (10, "s = Constant<value=float[4]{1, 1, 0.6, 0.4}>() y = Resize(x, s)"),
        (10, 's = Constant<value=float[4]{1, 1, 0.6, 2.5}>() y = Resize<mode="linear">(x, s)'),
        (7, "y = LRN<size=3, alpha=0.5>(x)"),
        (7, "y, mask = Dropout(x)"),
        (18, 'y = LpPool<kernel_shape=[2, 3], strides=[2, 2], pads=[1, 0, 0, 1], p=3>(x)'),
        (12, 'y = MaxPool<kernel_shape=[2, 3], strides=[2, 2], auto_pad="SAME_LOWER">(x)'),
        (13, "s = Constant<value=int64[1]{-100}>() e = Constant<value=int64[1]{-1000}>() "
             "b = Constant<value=int64[1]{-1}>() y = Slice(x, s, e, b, b)"),
    ],
)  # fmt: skip
def test_older_opsets_and_rare_attributes(opset, body):
    check(body, {"x": floats(2, 4, 5, 6)}, opset=opset)


@pytest.mark.parametrize("constant_weight", [False, True])
@pytest.mark.parametrize(
    ("node", "x", "w"),
    [
        ("Conv<group=2, dilations=[2], pads=[1, 2]>", (2, 4, 9), (6, 2, 3)),
        ('Conv<strides=[2, 1, 2], auto_pad="SAME_UPPER">', (1, 2, 5, 4, 6), (6, 2, 2, 3, 2)),
        ("ConvTranspose<group=2, strides=[2, 3], output_padding=[1, 0]>", (1, 4, 3, 3), (4, 3, 3, 2)),
        ("ConvTranspose<strides=[2, 2], output_shape=[6, 6]>", (1, 2, 3, 3), (2, 6, 3, 3)),
        ('ConvTranspose<strides=[2], auto_pad="SAME_LOWER">', (1, 2, 5), (2, 6, 3)),
        ("Gemm<alpha=0.5, beta=2.0, transA=1>", (5, 3), (5, 6)),
    ],
)
def test_layers(node, x, w, constant_weight):
    inputs, parameters = {"x": floats(*x)}, {"w": floats(*w), "b": floats(6)}
    check(f"y = {node}(x, w, b)", *((inputs, parameters) if constant_weight else (inputs | parameters,)))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhid,bhjd->bhij", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (1, 5, 4, 2)]),
        ("ab,bc,cd->da", [(2, 3), (3, 4), (4, 5)]),
        ("iij,jk->k", [(3, 3, 2), (2, 4)]),
        ("i,j", [(3,), (4,)]),
    ],
)
def test_einsum(equation, shapes):
    inputs = {f"x{i}": floats(*shape) for i, shape in enumerate(shapes)}
    check(f'y = Einsum<equation="{equation}">({", ".join(inputs)})', inputs)


def test_qlinear_conv_with_a_scale_for_each_channel(rng):
    constants = {"s": 0.03, "t": 0.2, "z": np.uint8(120), "w": rng.integers(-60, 60, (4, 3, 3, 3), np.int8)}
    constants |= {
        "ws": np.float32([1, 2, 3, 4]) / 200,
        "wz": np.zeros(4, np.int8),
        "b": np.int32([9, -900, 0, 5]),
    }
    body = "y = QLinearConv<pads=[1, 1, 1, 1]>(x, s, z, w, ws, wz, t, z, b)"
    check(body, {"x": rng.integers(0, 256, (1, 3, 6, 7), np.uint8)}, constants, tolerance=1)


@pytest.mark.parametrize(("parts", "onesided"), [(1, 1), (1, 0), (2, 0)])
def test_stft(parts, onesided):
    body = f"y = STFT<onesided={onesided}>(x, step, window)"
    check(body, {"x": floats(2, 100, parts)}, {"step": 5, "window": floats(20)})


@pytest.mark.parametrize(
    "body",
    [
        "s = SplitToSequence<axis=1, keepdims=0>(x) y = SequenceAt(s, last)",
        "s = SplitToSequence<axis=2>(x, three) n = SequenceLength(s) i = Add(n, last) y = SequenceAt(s, i)",
        "n = Neg(x) s = SequenceConstruct(x, x) t = SequenceInsert(s, n, last) "
        "y = ConcatFromSequence<axis=-2, new_axis=1>(t)",
        "s = SequenceEmpty() t = SequenceInsert(s, x) u = SequenceInsert(t, x) "
        "y = ConcatFromSequence<axis=1>(u)",
    ],
)
def test_sequences(body):
    check(body, {"x": floats(2, 3, 8)}, {"last": -1, "three": 3})


def test_functions_nest_and_take_attributes():
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    functions = f"""
        {header} Leaky <slope: float = 0.5> (a, low) => (b) {{
            c = LeakyRelu<alpha: float = @slope>(a) b = Clip(c, low) }}
        {header} Twice <k> (a) => (b) {{ c = local.Leaky<slope: float = @k>(a) b = local.Leaky(c) }}"""
    check("y = local.Twice<k=0.1>(x)", {"x": floats(9)}, functions=functions)


def test_a_branch_by_shape_reads_outer_values_and_is_fused():
    body = """
        s = Shape<end=1>(x) tall = Greater(s, two) n = Neg(x)
        y = If(tall) <then_branch = a () => (r) { m = MatMul(n, w) r = Relu(m) },
                      else_branch = b () => (q) { q = Concat<axis=0>(x, n) }>"""
    model = check(body, {"x": floats(2, 4)}, {"w": floats(4, 5), "two": [2]})
    np.testing.assert_allclose(model(x := floats(3, 4)), np.maximum(-x @ floats(4, 5), 0), atol=1e-5)
    assert [node.op for node in model.explain(x).nodes] == ["negate", "Linear"]


def test_a_counted_loop_is_unrolled():
    body = """y, all = Loop(n, , x) <body =
        g (int64 i, bool c, float[?] a) => (bool d, float[?] b, float[?] e) {
            d = Identity(c) f = Cast<to=1>(i) b = Add(a, f) e = Mul(b, x) }>"""
    check(body, {"x": floats(4), "n": np.array(3)}, outputs="y, all")


def test_nodes_may_come_in_any_order():
    check("y = Add(a, b) b = Exp(a) a = Neg(x)", {"x": floats(3)})


def test_sizes_picked_from_shapes_leave_no_nodes():
    body = """s = Shape(z) n = Gather(s, one) u = Unsqueeze(n, zeros) t = Concat<axis=0>(u, zeros, rest)
              y = Reshape(x, t)"""
    model = check(body, {"x": floats(4, 3, 5), "z": floats(1, 2)}, {"one": 1, "zeros": [0], "rest": [-1]})
    assert model(floats(6, 2, 2), floats(1, 3)).shape == (3, 2, 4)


def test_scalar_division_keeps_its_rounding_before_a_floor():
    x = np.arange(1, 2000, dtype=np.float32) * 41
    check("d = Div(x, c) y = Floor(d)", {"x": x}, {"c": 41.0}, tolerance=0)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_interpolating_bytes(rng, dtype):
    x = rng.integers(0, 256, (1, 3, 5, 6)).astype(dtype)
    # ONNX Runtime truncates where onnx rounds.
    check('y = Resize<mode="linear">(x, , s)', {"x": x}, {"s": np.float32([1, 1, 2, 3])}, tolerance=1)


def test_fields_in_any_order_and_a_stated_data_location():
    x, w = floats(2, 100), floats(100, 100)
    model = make_model("y = MatMul(x, w)", {"x": x}, {"w": w})
    model.graph.initializer[0].data_location = 0  # as onnx leaves it after loading external data
    version = type(model)(ir_version=model.ir_version).SerializeToString()
    model.ClearField("ir_version")
    for content in (model.SerializeToString(), model.SerializeToString() + version):
        np.testing.assert_allclose(pk.load(content)(x), x @ w, atol=1e-4)
