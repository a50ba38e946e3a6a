"""Rewrites keep exact values, shapes, types and the meaning of masks. ONNX Runtime gives the right values."""

from itertools import product

import numpy as np
import pytest
from onnx_support import check, floats, make_model, onnxruntime_session

import pykernels as pk

MULTIPLES = np.arange(32, dtype=np.float32).reshape(4, 8) * 41
CONSTANTS = {"n": 41.0, "ns": np.full(8, 41, np.float32), "zero": 0.0, "one": 1.0, "large": 1.5 * 2**23}
CONSTANTS |= {
    "eye": np.eye(8, dtype=np.float32),
    "w": floats(8, 8),
    "small": floats(8, 8) / 1e3,
    "last": np.array([-1]),
}


def both(body, inputs, constants, **details):
    """Our first output, and ONNX Runtime's."""
    content = make_model(body, inputs, constants, **details).SerializeToString()
    return pk.load(content).run(inputs)["y"], onnxruntime_session(content).run(None, inputs)[0]


def test_an_index_after_a_convolution_is_exact():
    x = np.zeros((1, 1, 8, 8), np.float32)
    x.flat[41] = 1
    body = "c = Conv(x, w) f = Flatten(c) a = ArgMax<axis=1>(f) r = Cast<to=1>(a) d = Div(r, n) "
    constants = {"w": np.full((1, 1, 1, 1), 0.7, np.float32), "n": 41.0}
    for ending in ("y = Floor(d)", "y = Identity(d)"):
        assert both(body + ending, {"x": x}, constants)[0].tolist() == [[1]]


@pytest.mark.parametrize(
    "body",
    [
        "a = MatMul(x, eye) y = Div(a, n)",
        "a = MatMul(x, eye) y = Div(a, ns)",
        "a = Div(x, n) y = MatMul(a, eye)",
        "t = Transpose(x) a = MatMul(x, t) y = Div(a, n)",
        "a = MatMul(x, eye) r = Relu(a) b = Add(r, n) y = Div(b, n)",
        "s = Add(x, n) a = Clip(s, zero, n) y = Div(a, n)",
        "a = Div(x, n) y = Clip(a, zero, one)",
        "a = MatMul(x, w) r = Round(a) y = Div(r, n)",
        "a = MatMul(x, w) c = Clip(a, n, n) y = Div(c, n)",
        "a = MatMul(x, w) r = Relu(a) b = Add(r, n) d = Div(b, n) y = Floor(d)",
        "a = MatMul(x, w) r = Relu(a) b = Add(r, n) d = Div(b, n) y = Less(d, one)",
        "a = MatMul(x, small) t = Tanh(a) b = Add(t, large) y = Sub(b, large)",
        "m = ReduceMax(x, last) d = Sub(x, m) e = Exp(d) t = ReduceSum(e, last) p = Div(e, t) y = Floor(p)",
    ],
)
def test_exact_values(body):
    np.testing.assert_array_equal(*both(body, {"x": MULTIPLES}, CONSTANTS))


def test_a_norm_of_equal_values_ahead_of_a_step():
    body = "s = Mul(x, x) v = ReduceMean(s, last) d = Sqrt(v) q = Div(x, d) y = Floor(q)"
    x = np.arange(1, 200, dtype=np.float32)[:, None].repeat(4, 1)
    assert (both(body, {"x": x}, CONSTANTS)[0] == 1).all()


@pytest.mark.parametrize("count", [3, 10, 41, 47])
def test_an_average_of_equal_values_is_that_value(count):
    x = np.full((1, 5, count + 20, 2), 7, np.float32)
    assert (pk.mean(x[:, :, :count], 2) == 7).all()
    assert (pk.mean(np.full((3, count), 7, np.float32), 1) == 7).all()
    for algorithm in ("lines", "windows"):
        pool = pk.compile(lambda x: pk.avg_pool2d(x, (3, count), 1, 1), algorithm=algorithm)
        assert (pool(x) == 7).all()


def test_adding_zero_settles_the_sign_of_zero():
    y, _ = both("a = Add(x, zero) y = Reciprocal(a)", {"x": np.float32([-0.0])}, CONSTANTS)
    assert y == np.inf


def test_half_precision_rounds_between_scalars():
    x, layer = np.float16(floats(4, 8)), pk.Linear(np.eye(8, dtype=np.float16))
    np.testing.assert_array_equal(pk.compile(lambda x: layer(x) * 3 + 1536 - 1536)(x), x * 3 + 1536 - 1536)


@pytest.mark.parametrize(
    "body",
    [
        "a = Mul(x, c) y = Add(a, c)",
        "a = Add(x, x) y = Clip(a, c, far)",
        "a = Clip(x, zero, one) y = Mul(a, nearly_one)",
        "m = ReduceMax(x, last) d = Sub(x, m) e = Exp(d) t = ReduceSum(e, last) y = Div(e, t)",
        "s = Mul(x, x) v = ReduceMean(s, last) e = Add(v, c) d = Sqrt(e) y = Div(x, d)",
    ],
)
def test_float64_keeps_its_digits(body):
    numbers = {"c": 0.1, "far": 0.7, "zero": 0, "one": 1, "nearly_one": 1 + 1e-9}
    constants = {name: np.float64(number) for name, number in numbers.items()} | {"last": np.array([-1])}
    np.testing.assert_allclose(*both(body, {"x": np.float64(floats(4, 8))}, constants), rtol=1e-13)


def test_one_tiny_scale_does_not_flush_its_channel():
    constants = {"w": floats(8, 8) * 1e-10, "s": np.float32([1e-30] + [1] * 7)}
    ours, theirs = both("a = MatMul(x, w) y = Mul(a, s)", {"x": floats(3, 8) * 1e30}, constants)
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)


def test_a_narrow_feature_is_centered_before_it_is_scaled():
    body = "a = Sub(x, mean) b = Div(a, deviation) y = MatMul(b, w)"
    check(body, {"x": 10 + floats(3, 8) / 1e4}, {"mean": 10.0, "deviation": 1e-4, "w": floats(8, 8)})


def test_an_infinite_gate_is_not_folded_into_weights():
    inputs = {"x": floats(1, 8, 96, 96), "gate": np.full((1, 8, 1, 1), np.inf, np.float32)}
    np.testing.assert_array_equal(*both("a = Conv(x, w) y = Mul(a, gate)", inputs, {"w": floats(8, 8, 1, 1)}))


def test_a_mean_of_exact_terms_is_taken_as_written():
    x = np.rint(floats(1, 2, 256, 256)) + np.float32([1e6, 1e6 + 1])[:, None, None]
    constants = {"w": np.float32([[1, -1], [-1, 1]])[..., None, None], "axes": np.array([2, 3])}
    check("a = Conv(x, w) y = ReduceMean(a, axes)", {"x": x}, constants, tolerance=0)


def test_a_bias_finer_than_the_sums_reaches_the_output():
    body = """a = DequantizeLinear(x, one) b = DequantizeLinear(w, one) p = MatMul(a, b) s = Add(p, bias)
              y = QuantizeLinear(s, step)"""
    constants = {"one": 1.0, "step": 0.1, "w": np.eye(2, dtype=np.int8), "bias": np.float32([0.4, 0.7])}
    assert both(body, {"x": np.uint8([[1, 2]])}, constants)[0].tolist() == [[14, 27]]


@pytest.mark.parametrize("operator", [np.multiply, np.add])
@pytest.mark.parametrize(("shape", "wider"), [((2, 1), (3,)), ((2, 1), (1, 3)), ((2, 1), (0,))])
def test_a_constant_widens_a_layer_norm(operator, shape, wider):
    x, constant = floats(*shape), floats(*wider)
    y = pk.compile(lambda x: getattr(pk, operator.__name__)(pk.layer_norm(x), constant))(x)
    np.testing.assert_array_equal(y, operator(np.zeros_like(x), constant), strict=True)


@pytest.mark.parametrize("key_batch", [2, 1])  # one of 1 keeps the spelled-out form
@pytest.mark.parametrize("fill", [-np.inf, -1e30])
@pytest.mark.parametrize(
    "masking",
    [
        "l = Where(keep, s, fill)",
        "hide = Not(keep) l = Where(hide, fill, s)",
        "m = Where(keep, zero, fill) l = Add(s, m)",
    ],
)
@pytest.mark.parametrize(
    ("guard", "last_key"),
    [
        *product(["g = Identity(p)", "b = IsNaN(p) g = Where(b, zero, p)"], [1.0, 1e35, np.nan]),
        # ONNX Runtime's maximum may drop a NaN, so it is no standard for one.
        ("top = ReduceMax(l, last) b = Equal(top, lowest) g = Where(b, zero, p)", 1e35),
    ],
)
def test_masks_and_guards_act_as_written(guard, masking, fill, last_key, key_batch):
    body = f"""t = Transpose<perm=[0, 1, 3, 2]>(k) s = MatMul(q, t) {masking} p = Softmax(l)
               {guard} y = MatMul(g, v)"""
    keep = np.array([[1, 1, 0], [0, 0, 0], [1, 1, 1], [0, 1, 0]], bool)
    inputs = {"q": floats(2, 1, 4, 8), "k": floats(key_batch, 1, 3, 8), "v": floats(key_batch, 1, 3, 5)}
    inputs["k"][..., 2, :] = last_key
    constants = CONSTANTS | {"fill": fill, "lowest": -np.inf}
    np.testing.assert_allclose(*both(body, inputs | {"keep": keep}, constants), atol=1e-5)
