"""Each rewrite alone: the result agrees with ONNX Runtime, and `explain` shows what is left."""

import re

import numpy as np
import pytest
from onnx_support import check, floats, make_model

import pykernels as pk

X = floats(2, 3, 8)
CONSTANTS = {"half": 0.5, "one": 1.0, "two": 2.0, "three": 3.0, "eps": 0.01, "root2": 2**0.5, "zero": 0.0}
CONSTANTS |= {"cubic": 0.044715, "outer": (2 / np.pi) ** 0.5, "minus_half": -0.5, "lowest": -3e38}
CONSTANTS |= {"g": floats(8), "b": floats(1, 8), "w": floats(8, 8), "w2": floats(8, 5), "b2": floats(5)}
VIEWS = ("Transpose", "Reshape", "Split", "Output")


def left(body, rewrite=None, inputs=None, **details):
    """The operators that remain, other than views."""
    inputs = inputs or {"x": X}
    nodes = check(body, inputs, CONSTANTS, opset=17, **details).explain(*inputs.values()).nodes
    assert rewrite is None or any(rewrite in node.rewrites for node in nodes)
    return [node.op for node in nodes if node.op not in VIEWS]


CENTER = """m = ReduceMean<axes=[{0}]>(x) c = Sub(x, m) s = Pow(c, two) v = ReduceMean<axes=[{0}]>(s)
            e = Add(v, eps)"""


@pytest.mark.parametrize("axes", ["-1", "2", "1, 2", "1"])
@pytest.mark.parametrize(
    "ending",
    [
        "d = Sqrt(e) y = Div(c, d)",
        "d = Sqrt(e) r = Reciprocal(d) y = Mul(r, c)",
        "r = Pow(e, minus_half) c2 = Sub(x, m) y = Mul(c2, r)",
    ],
)
def test_layer_norm(axes, ending):
    assert left(f"{CENTER.format(axes)} {ending}", "recover_layer_norm") == ["layer_norm"]


def test_layer_norm_takes_its_weight_and_bias():
    body = f"{CENTER.format(-1)} d = Sqrt(e) n = Div(c, d) k = Mul(g, n) y = Add(k, b)"
    assert left(body, "fold_into_layer_norm") == ["layer_norm"]


def test_layer_norm_as_tensorflow_spells_it():
    body = f"""{CENTER.format(-1)} d = Sqrt(e) r = Reciprocal(d) k = Mul(r, g) p = Mul(x, k) q = Mul(m, k)
               o = Sub(b, q) y = Add(p, o)"""
    assert left(body, "recover_distributed_layer_norm") == ["layer_norm"]


def test_rms_norm():
    body = """s = Mul(x, x) v = ReduceMean<axes=[-1]>(s) e = Add(v, eps) d = Sqrt(e) r = Div(one, d)
              n = Mul(x, r) y = Mul(n, g)"""
    assert left(body, "recover_layer_norm") == ["rms_norm"]


@pytest.mark.parametrize(
    "ending", ["d = Sqrt(e) y = Div(x, d)", "y = Div(c, e)", "d = Sqrt(e) y = Mul(c, d)"]
)
def test_near_misses_of_layer_norm(ending):
    assert "layer_norm" not in left(f"{CENTER.format(-1)} {ending}")


@pytest.mark.parametrize(
    ("curve", "name"),
    [
        ("u = Div(h, root2) t = Erf(u)", "gelu"),
        ("c = Pow(h, three) k = Mul(c, cubic) s = Add(h, k) u = Mul(s, outer) t = Tanh(u)", "gelu_tanh"),
        (
            "c = Mul(h, h) k = Mul(c, cubic) s = Add(one, k) o = Mul(h, outer) u = Mul(o, s) t = Tanh(u)",
            "gelu_tanh",
        ),
    ],
)
@pytest.mark.parametrize(
    "ending",
    ["p = Mul(h, a) y = Mul(p, half)", "p = Mul(h, half) y = Mul(a, p)", "p = Mul(a, half) y = Mul(h, p)"],
)
def test_gelu(curve, name, ending):
    assert left(f"h = MatMul(x, w) {curve} a = Add(t, one) {ending}", "recover_gelu") == ["Linear"]


def test_a_near_miss_of_gelu():
    assert "gelu" not in left("u = Div(x, two) t = Erf(u) a = Add(t, one) p = Mul(x, a) y = Mul(p, half)")


@pytest.mark.parametrize("ending", ["y = Div(e, t)", "l = Log(t) y = Sub(s, l)"])
def test_softmax(ending):
    body = """m = ReduceMax<axes=[1]>(x) s = Sub(x, m) e = Exp(s) a = Constant<value_ints=[1]>()
              t = ReduceSum(e, a)"""
    assert len(left(f"{body} {ending}", "recover_softmax")) == 1


def attention_inputs(q=(2, 3, 4, 8), k=(2, 3, 5, 8), mask=(2, 1, 1, 5)):
    return {
        "q": floats(*q),
        "k": floats(*k),
        "v": floats(*k) + 1,
        "add": floats(*mask),
        "keep": floats(*mask) > -1,
    }


ATTENTION = "t = Transpose<perm=[0, 1, 3, 2]>(k) {} p = Softmax<axis=3>(l) y = MatMul(p, v)"
MASKED = "s = MatMul(q, t) d = Div(s, three) l = Add(d, add)"


@pytest.mark.parametrize(
    "scores",
    [
        "l = MatMul(q, t)",
        MASKED,
        "a = Mul(q, half) c = Mul(t, half) s = MatMul(a, c) l = Add(add, s)",
        "s = MatMul(q, t) l = Where(keep, s, lowest)",
    ],
)
def test_attention(scores):
    assert left(ATTENTION.format(scores), "recover_attention", attention_inputs())[-1] == "Attention"


@pytest.mark.parametrize(
    "shapes", [{"k": (1, 3, 5, 8)}, {"q": (2, 1, 4, 8)}, {"q": (2, 3, 1, 8), "mask": (4, 5)}]
)
def test_attention_that_broadcasts_stays_spelled_out(shapes):
    assert "Attention" not in left(ATTENTION.format(MASKED), None, attention_inputs(**shapes))


# As TorchScript spells `mask.expand(batch, -1, queries, keys)`.
EXPANDED = """wanted = Shape(keep) flat = Constant<value_ints=[-1]>() sizes = Reshape(wanted, flat)
              count = Shape(sizes) ones = ConstantOfShape<value=int64[1] {1}>(count) open = Mul(ones, flat)
              is_open = Equal(sizes, open) target = Where(is_open, ones, sizes) seen = Expand(keep, target)
              none = Constant<value_floats=[0.0]>() hidden = Constant<value_floats=[-inf]>()
              t = Transpose<perm=[0, 1, 3, 2]>(k) a = Mul(q, half) c = Mul(t, half) s = MatMul(a, c)"""
ADDED = "m = Where(seen, none, hidden) l = Add(s, m)"
GUARDED = "n = IsNaN(p) r = Where(n, none, p) y = MatMul(r, v)"


@pytest.mark.parametrize("axis", [-1, 3])
@pytest.mark.parametrize("masking", [ADDED, "l = Where(seen, s, hidden)"])
@pytest.mark.parametrize("ending", ["y = MatMul(p, v)", GUARDED])
def test_attention_with_an_expanded_mask(masking, axis, ending):
    inputs = attention_inputs(mask=(2, 1, 4, 5))
    if ending == GUARDED:
        inputs["keep"][1, 0, 2] = False
    body = f"{EXPANDED} {masking} p = Softmax<axis={axis}>(l) {ending}"
    assert left(body, "recover_attention", inputs)[-1] == "Attention"


def test_a_mask_that_adds_an_axis_moves_the_softmax():
    body = f"{EXPANDED} {ADDED} p = Softmax<axis=3>(l) {GUARDED}"
    assert "Attention" not in left(body, None, attention_inputs(mask=(2, 1, 1, 4, 5)))


def test_attention_with_a_softmax_that_needs_the_rank_of_an_expanded_mask():
    constants = {"flat": [-1], "none": 0.0, "hidden": -np.inf, "half": 0.5}
    lines = re.sub(r"\w+ = Constant<.*?>\(\)", "", EXPANDED)  # opset 11 lacks these attributes
    inputs = attention_inputs(mask=(2, 1, 4, 5))
    model = check(f"{lines} {ADDED} p = Softmax<axis=3>(l) y = MatMul(p, v)", inputs, constants, opset=11)
    assert "Attention" in [node.op for node in model.explain(*inputs.values()).nodes]


# As PyTorch's dynamo exporter transposes the keys.
MERGED = """last = Shape<start=-2>(keys) sizes = Concat<axis=0>(flat, last) merged = Reshape(keys, sizes)
            swapped = Transpose<perm=[0, 2, 1]>(merged) first = Shape<end=2>(keys)
            turned = Shape<start=1>(swapped) whole = Concat<axis=0>(first, turned) t = Reshape(swapped, whole)
            s = MatMul(q, t) p = Softmax(s) y = MatMul(p, v)"""


def test_attention_with_keys_expanded_to_a_computed_length():
    body = """flat = Constant<value_ints=[-1]>() lead = Shape<end=2>(k) depth = Shape<start=3>(k)
              one_size = Shape<start=2, end=3>(k) n = Squeeze(one_size) total = Add(n, n)
              length = Reshape(total, flat) target = Concat<axis=0>(lead, length, depth)
              both = Concat<axis=2>(k, k) keys = Expand(both, target)"""
    inputs = attention_inputs() | {"v": floats(2, 3, 10, 8)}
    assert left(f"{body} {MERGED}", "recover_attention", inputs)[-1] == "Attention"


def test_keys_that_are_transposed_with_merged_heads_are_not_copied():
    inputs = attention_inputs() | {"k": floats(2, 5, 3, 8)}
    heads = "flat = Constant<value_ints=[-1]>() keys = Transpose<perm=[0, 2, 1, 3]>(k)"
    direct = "t = Transpose<perm=[0, 1, 3, 2]>(keys) s = MatMul(q, t) p = Softmax(s) y = MatMul(p, v)"
    reports = [check(f"{heads} {body}", inputs).explain(*inputs.values()) for body in (MERGED, direct)]
    assert len(reports[0].steps) == len(reports[1].steps)


def test_keys_that_reshapes_shuffle_stay_shuffled():
    body = """sizes = Constant<value_ints=[6, 8, 5]>() whole = Constant<value_ints=[2, 3, 8, 5]>()
              merged = Reshape(k, sizes) swapped = Transpose<perm=[0, 2, 1]>(merged)
              t = Reshape(swapped, whole) s = MatMul(q, t) p = Softmax(s) y = MatMul(p, v)"""
    assert left(body, "recover_attention", attention_inputs()) == ["Attention"]


STACKED = [
    "a = Add(s, bias) l = Add(add, a)",
    "a = Add(s, bias) d = Div(a, three) l = Add(d, add)",
    "a = Add(s, bias) l = Where(keep, a, lowest)",
    "a = Where(keep, s, lowest) l = Add(a, bias)",
    "a = Add(s, bias) c = Where(keep, a, lowest) l = Add(c, add)",
    "n = Less(bias, one) a = Where(n, s, lowest) l = Where(keep, a, lowest)",
]


@pytest.mark.parametrize("masks", STACKED)
@pytest.mark.parametrize("queries", [4, 1])  # a lone query is broadcast by the bias
def test_attention_with_stacked_masks(masks, queries):
    inputs = attention_inputs(q=(2, 3, queries, 8)) | {"bias": floats(3, 4, 5)}
    inputs["keep"][1] = False
    remaining = left(ATTENTION.format(f"s = MatMul(q, t) {masks}"), None, inputs)
    assert ("Attention" in remaining) == (queries == 4)


@pytest.mark.parametrize("masks", STACKED)
def test_of_stacked_masks_only_one_that_selects_hides_a_nan(masks):
    inputs = attention_inputs() | {"bias": floats(3, 4, 5)}
    inputs["k"][0, :, 2], inputs["keep"][0, ..., 2] = np.nan, False
    inputs["add"][0, ..., 2] = -3e38
    content = make_model(ATTENTION.format(f"s = MatMul(q, t) {masks}"), inputs, CONSTANTS)
    y = pk.load(content.SerializeToString()).run(inputs)["y"]
    assert np.isfinite(y[0]).all() if "Where" in masks else np.isnan(y[0]).all()


def test_a_guard_that_reads_one_of_two_masks_is_kept():
    body = """t = Transpose<perm=[0, 1, 3, 2]>(k) s = MatMul(q, t) a = Add(s, bias) l = Add(a, add)
              p = Softmax(l) peak = ReduceMax<axes=[-1]>(add) hidden = Constant<value_float=-inf>()
              blind = Equal(peak, hidden) r = Where(blind, zero, p) y = MatMul(r, v)"""
    assert "Attention" not in left(body, None, attention_inputs() | {"bias": floats(3, 4, 5)})


def test_layers_share_the_sum_of_their_masks():
    layer = "s{0} = MatMul({1}, t) a{0} = Add(s{0}, bias) l{0} = Add(a{0}, add) p{0} = Softmax(l{0})"
    body = f"""t = Transpose<perm=[0, 1, 3, 2]>(k) {layer.format(0, "q")} h = MatMul(p0, v)
               {layer.format(1, "h")} y = MatMul(p1, v)"""
    inputs = attention_inputs() | {"bias": floats(3, 4, 5)}
    assert left(body, None, inputs) == ["add", "Attention", "Attention"]


def test_projections_of_one_input_are_one_product():
    body = "q = MatMul(x, w) k0 = MatMul(x, w2) k = Add(k0, b2) v0 = MatMul(x, w) v = Add(g, v0)"
    assert left(body, "join_projections", outputs="q, k, v") == ["Linear"]


def test_scalar_arithmetic_after_an_activation_joins_the_product():
    body = "h = MatMul(x, w) t = Tanh(h) a = Div(t, three) s = Sub(one, a) y = Mul(s, two)"
    assert left(body, "merge_affine_maps") == ["Linear"]


def test_no_ops_are_dropped():
    body = """a = Mul(x, one) c = Cast<to=1>(a) t = Transpose<perm=[1, 2, 0]>(c)
              u = Transpose<perm=[2, 0, 1]>(t) j = Concat<axis=0>(u) s = Add(j, zero) y = Exp(s)"""
    nodes = check(body, {"x": X}, CONSTANTS).explain(X).nodes
    assert [node.op for node in nodes] == ["exp"]


def test_constants_are_folded():
    assert left("t = Transpose(w) e = Exp(t) y = MatMul(x, e)") == ["Linear"]
