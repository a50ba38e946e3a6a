"""Forms of operators that onnx's node cases leave out, against ONNX Runtime."""

import numpy as np
import pytest
from onnx_support import assert_agrees, check, floats, make_model, onnxruntime_session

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


@pytest.mark.parametrize("with_lengths", [False, True])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("operator", "gates", "attributes"),
    [
        ("RNN", 1, ""),
        ("GRU", 3, ""),
        ("GRU", 3, ", linear_before_reset=1"),
        ("LSTM", 4, ""),
        ("LSTM", 4, ", input_forget=1, clip=1.5"),
    ],
)
def test_recurrent(operator, gates, attributes, direction, with_lengths):
    count, size = 1 + (direction == "bidirectional"), 6
    weights = {"w": floats(count, gates * size, 4), "r": floats(count, gates * size, size) / 2}
    weights |= {"b": floats(count, 2 * gates * size), "p": floats(count, 3 * size)}
    inputs = {"x": floats(5, 3, 4), "h": floats(count, 3, size)}
    inputs |= {"n": np.int32([5, 2, 3])} if with_lengths else {}
    outputs, more = ("y, yh, yc", ", h, p") if operator == "LSTM" else ("y, yh", "")
    node = f'{operator}<hidden_size={size}, direction="{direction}"{attributes}>'
    check(f"{outputs} = {node}(x, w, r, b, {'n' * with_lengths}, h{more})", inputs, weights, outputs=outputs)


def test_recurrent_activations_take_their_parameters_in_turn():
    node = 'GRU<hidden_size=2, activations=["HardSigmoid", "ScaledTanh"], activation_alpha=[0.3, 2.0], '
    node += "activation_beta=[0.4, 0.5]>"
    check(f"y = {node}(x, w, r)", {"x": floats(3, 1, 4)}, {"w": floats(1, 6, 4), "r": floats(1, 6, 2)})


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


@pytest.mark.parametrize(
    "node",
    [
        "QLinearAdd(x, s, z, x2, t, z, t, z)",
        "QLinearMul(x, s, z, x2, t, z, t, z)",
        "QLinearConcat<axis=1>(t, z, x, s, z, x2, t, z)",
        "QLinearSigmoid(x, s, z, fine, z)",
        "QLinearLeakyRelu<alpha=0.2>(x, s, z, t, z)",
        "QLinearSoftmax<opset=13, axis=1>(x, s, z, fine, zero)",
        "QLinearAveragePool<kernel_shape=[2, 2], channels_last=1>(x, s, z, t, z)",
        "QLinearGlobalAveragePool<channels_last=0>(x, s, z, t, z)",
        "QGemm<transB=1, alpha=0.5>(m, s, z, w, per_row, row_zeros, bias, t, z)",
    ],
)
def test_quantized_operators_of_onnxruntime(rng, node):
    x, x2 = rng.integers(0, 256, (2, 2, 3, 4, 5), np.uint8)
    constants = {"s": 0.03, "t": 0.05, "fine": 1 / 256, "z": np.uint8(120), "zero": np.uint8(0)}
    constants |= {"w": rng.integers(-60, 60, (4, 5), np.int8), "bias": np.int32([1000, -2000, 0, 50])}
    constants |= {"per_row": np.float32([1, 2, 3, 4]) / 200, "row_zeros": np.zeros(4, np.int8)}
    check(f"y = com.microsoft.{node}", {"x": x, "x2": x2, "m": x[0, 0]}, constants, tolerance=1)


def test_qlinear_conv_with_a_scale_for_each_channel(rng):
    constants = {"s": 0.03, "t": 0.2, "z": np.uint8(120), "w": rng.integers(-60, 60, (4, 3, 3, 3), np.int8)}
    constants |= {
        "ws": np.float32([1, 2, 3, 4]) / 200,
        "wz": np.zeros(4, np.int8),
        "b": np.int32([9, -900, 0, 5]),
    }
    body = "y = QLinearConv<pads=[1, 1, 1, 1]>(x, s, z, w, ws, wz, t, z, b)"
    check(body, {"x": rng.integers(0, 256, (1, 3, 6, 7), np.uint8)}, constants, tolerance=1)


@pytest.mark.parametrize(
    "body",
    [
        "y = com.microsoft.FastGelu(x, v)",
        "y = com.microsoft.BiasGelu(x, v)",
        "y = com.microsoft.QuickGelu(x)",
        "y = com.microsoft.FusedMatMul<transB=1, alpha=0.5>(x, x)",
        "a, , , b = com.microsoft.SkipLayerNormalization<epsilon=0.01>(x, x, v, v, v) y = Add(a, b)",
        "y = com.microsoft.SkipSimplifiedLayerNormalization<epsilon=0.01>(x, x, v, v)",
        "y = SimplifiedLayerNormalization<epsilon=0.01>(x, v)",
    ],
)
def test_fused_operators_of_onnxruntime(body):
    check(body, {"x": floats(2, 3, 8)}, {"v": floats(8)})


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


@pytest.mark.parametrize(
    "node",
    [
        "Attention<num_heads=2>(e, w, b, lengths)",
        "Attention<num_heads=2, unidirectional=1, qkv_hidden_sizes=[4, 4, 16]>(e, w, b, mask)",
        "Attention<num_heads=2, scale=0.3>(e, w, b, , , scores)",
        "MultiHeadAttention<num_heads=2>(e, e, e, b, mask, scores)",
    ],
)
def test_text_encoders_that_onnxruntime_optimized(rng, node):
    body = f"""e, lengths =
                   com.microsoft.EmbedLayerNormalization(tokens, mask, words, places, kinds, v, v, mask)
               y = com.microsoft.{node}"""
    constants = {"words": floats(20, 8), "places": floats(9, 8), "kinds": floats(2, 8), "v": floats(8)}
    constants |= {"w": floats(8, 24), "b": floats(24), "scores": floats(1, 2, 4, 4)}
    mask = np.int32([[1, 1, 1, 1], [1, 1, 0, 0]])
    check(body, {"tokens": rng.integers(0, 20, (2, 4), np.int32), "mask": mask}, constants)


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


@pytest.mark.filterwarnings("ignore:.*Python steps")
@pytest.mark.parametrize(
    ("body", "strict"),
    [
        ("y = NonZero(x)", True),
        ("r = Floor(x) y = Unique(r)", False),
        ("g = Greater(x, zero) c = Reshape(g, flat) y = Compress(x, c)", True),
        ("g = Greater(x, zero) i = NonZero(g) t = Transpose(i) p = GatherND(x, t) y = Exp(p)", True),
        ("g = Greater(x, zero) c = Cast<to=7>(g) n = ReduceSum<keepdims=0>(c) "
         "y = Range(first, n, step)", True),
        ("m = ReduceMean<keepdims=0>(x) g = Greater(m, zero) "
         "y = If(g) <then_branch = a () => (r) { r = Relu(x) }, "
         "else_branch = b () => (q) { q = Transpose(x) }>", True),
    ],
)  # fmt: skip
def test_shapes_that_depend_on_computed_data_run_in_stages(body, strict):
    x = floats(30, 20)
    content = make_model(
        body, {"x": x}, {"zero": 0.0, "first": 0, "step": 1, "flat": [-1]}
    ).SerializeToString()
    model, session = pk.load(content, strict=strict), onnxruntime_session(content)
    for shift in (1, -1, -100, 1):
        assert_agrees(model, session, {"x": x + shift})
    assert "decides later shapes" in str(model.explain(x.shape))


def lstm_weights(size, dtype=np.float32):
    return {"w": floats(2, 4 * size, 4).astype(dtype), "r": (floats(2, 4 * size, size) / size).astype(dtype)}


BOTH_WAYS = 'y = LSTM<direction="bidirectional", hidden_size={}>(x, w, r)'


def test_a_long_sequence_takes_no_more_steps_than_a_short_one():
    model = check(BOTH_WAYS.format(3), {"x": floats(20_000, 2, 4)}, lstm_weights(3))
    assert len(model.explain((20_000, 2, 4)).steps) == len(model.explain((5, 2, 4)).steps)
    assert model(floats(0, 2, 4)).shape == (0, 2, 2, 3)


@pytest.mark.parametrize("length", [1, 4])
def test_recurrent_weights_given_at_run_time(length):
    check(BOTH_WAYS.format(5), {"x": floats(length, 2, 4), **lstm_weights(5)})


def test_threads_share_a_large_cell_and_change_nothing():
    x = floats(3, 16, 4)
    content = make_model(BOTH_WAYS.format(256), {"x": x}, lstm_weights(256)).SerializeToString()
    alone, shared = (pk.load(content, threads=threads) for threads in (1, 2))
    assert len(shared.explain(x).steps) > len(alone.explain(x).steps)
    np.testing.assert_array_equal(alone(x), shared(x))


def test_a_cell_without_kernels_runs_in_numpy():
    single = check(BOTH_WAYS.format(3), {"x": (x := floats(4, 2, 4))}, lstm_weights(3))
    content = make_model(
        BOTH_WAYS.format(3), {"x": x.astype(float)}, lstm_weights(3, float)
    ).SerializeToString()
    np.testing.assert_allclose(pk.load(content)(x), single(x), atol=1e-6)
    with pytest.raises(pk.UnsupportedError, match="float64"):
        pk.load(content, strict=True)(x)


@pytest.mark.parametrize("scales", [(2,), (2, 24)])
def test_dynamically_quantized_lstm(rng, scales):
    constants = {name: rng.integers(-60, 60, (2, size, 24), np.int8) for name, size in (("w", 4), ("r", 6))}
    constants |= {"s": np.float32(rng.uniform(0.005, 0.01, scales)), "z": np.zeros(scales, np.int8)}
    node = 'com.microsoft.DynamicQuantizeLSTM<hidden_size=6, direction="bidirectional">'
    # The activations are rounded to 8 bits, over different ranges.
    check(f"y = {node}(x, w, r, , , , , , s, z, s, z)", {"x": floats(5, 3, 4)}, constants, tolerance=0.02)


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.int32])
@pytest.mark.parametrize(("axis", "count"), [(0, 1), (0, 7), (1, 0), (1, 20), (1, 100)])
@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_breaks_ties_by_place(dtype, axis, count, largest):
    x = np.round(floats(7, 100) * 5).astype(dtype)
    check(f"y, i = TopK<axis={axis}, largest={largest}>(x, k)", {"x": x}, {"k": [count]}, 0, outputs="y, i")


def test_top_k_ranks_nan_above_infinity():
    x = np.float32([1, -np.nan, np.inf, -np.inf, np.nan])
    model = pk.load(make_model("v, y = TopK(x, k)", {"x": x}, {"k": [5]}).SerializeToString(), strict=True)
    assert model(x).tolist() == [1, 4, 2, 0, 3]
    with pytest.raises(pk.ArgumentError, match="k is 5; expected 0 to 4"):
        model(x[:4])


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


@pytest.mark.parametrize("centers", [0, 1])
@pytest.mark.parametrize("settings", ["", ", few", ", all, half", ", few, half, half", ", all, half, high"])
def test_non_max_suppression(rng, centers, settings):
    inputs = {"boxes": rng.random((2, 200, 4), np.float32), "scores": np.round(floats(2, 3, 200), 1)}
    constants = {"few": [7], "all": [2**63 - 1], "half": np.float32([0.5]), "high": np.float32([100])}
    check(f"y = NonMaxSuppression<center_point_box={centers}>(boxes, scores{settings})", inputs, constants, 0)


def test_a_large_input_runs_in_stages_even_after_a_small_one():
    model = check("y = NonZero(x)", {"x": floats(2, 2) > 0})
    np.testing.assert_array_equal(model(x := floats(50, 50) > 0), np.nonzero(x))
    assert "decides later shapes" in str(model.explain(x))
    assert model(x[:0]).shape == (2, 0)


def test_a_forced_algorithm_need_not_apply_to_later_stages():
    x, w = floats(30, 20), np.eye(20, dtype=np.float32)
    proto = make_model("m = MatMul(x, w) r = Relu(m) y = NonZero(r)", {"x": x}, {"w": w})
    np.testing.assert_array_equal(
        pk.load(proto.SerializeToString(), algorithm="sparse")(x), np.nonzero(x > 0)
    )


@pytest.mark.parametrize(
    "node",
    [
        'FusedConv<activation="Relu", pads=[1, 1, 1, 1]>(x, w, b, x)',
        'FusedConv<activation="Clip", activation_params=[-0.5, 2.0]>(x, w)',
        'FusedConv<activation="HardSigmoid", activation_params=[0.3, 0.4]>(x, w, b)',
        'FusedGemm<activation="LeakyRelu", activation_alpha=0.2, transB=1>(m, m, b)',
    ],
)
def test_layers_that_onnxruntime_fused_with_an_activation(node):
    inputs = {"x": floats(1, 4, 5, 6), "m": floats(4, 7)}
    check(f"y = com.microsoft.{node}", inputs, {"w": floats(4, 4, 3, 3), "b": floats(4)})


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize(("dtype", "bits"), [("int4", 4), ("uint4", 4), ("uint8", 4), ("uint8", 8)])
def test_gathering_rows_of_a_quantized_table(rng, dtype, bits, has_zero_points):
    per_byte = 8 // bits if dtype == "uint8" else 1
    table, zeros = (rng.integers(0, 256, (9, -(-size // per_byte))).astype(dtype) for size in (48, 3))
    node = f"com.microsoft.GatherBlockQuantized<bits={bits}, block_size=16>"
    constants = {"t": table, "s": floats(9, 3), "z": zeros}
    check(f"y = {node}(t, i, s{', z' * has_zero_points})", {"i": np.array([[8, 0], [-2, 3]])}, constants)


def test_onnxruntimes_own_dequantize_takes_four_bits():
    constants = {"w": np.arange(-8, 8).reshape(4, 4).astype("int4"), "s": 0.5}
    check("d = com.microsoft.DequantizeLinear(w, s) y = MatMul(x, d)", {"x": floats(2, 4)}, constants)
