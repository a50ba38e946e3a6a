"""Values for which a rewrite that is right in real arithmetic would be wrong in floats."""

import numpy as np
import pytest
from onnx_support import check, floats, make_model

import pykernels as pk

X, W = floats(3, 8), floats(8, 8)


@pytest.mark.parametrize("body", ["a = MatMul(x, w) y = Mul(a, s)", "a = Mul(x, s) y = MatMul(a, w)"])
def test_a_tiny_scale_does_not_flush_the_weights(body):
    check(body, {"x": X * 1e30}, {"w": W * 1e-10, "s": 1e-30})


def test_rounding_by_a_large_shift_is_kept():
    body = "a = MatMul(x, w) b = Add(a, c) y = Sub(b, c)"
    check(body, {"x": X}, {"w": W, "c": 1.5 * 2**23}, tolerance=0)


def test_half_precision_batch_norm_cancels_a_large_mean():
    constants = {name: np.full(8, x, np.float16) for name, x in {"s": 1.1, "b": 0, "m": 500}.items()}
    check("y = BatchNormalization(x, s, b, m, s)", {"x": np.float16(X + 500)}, constants, tolerance=2e-3)


@pytest.mark.parametrize("key_batch", [2, 1])  # one of 1 keeps the spelled-out form
@pytest.mark.parametrize("guard", ["n = IsNaN(p) g = Where(n, zero, p)", "g = Identity(p)"])
def test_a_query_that_sees_no_key_gives_what_the_graph_says(guard, key_batch):
    body = f"""t = Transpose<perm=[0, 1, 3, 2]>(k) s = MatMul(q, t) l = Add(s, mask) p = Softmax(l)
               {guard} y = MatMul(g, k)"""
    mask = np.float32([[0], [-np.inf], [0]]).repeat(5, 1)
    inputs = {"q": floats(2, 2, 3, 8), "k": floats(key_batch, 2, 5, 8), "mask": mask}
    y = pk.load(make_model(body, inputs, {"zero": 0.0}).SerializeToString(), strict=True)(*inputs.values())
    np.testing.assert_array_equal(y[:, :, 1], 0 if "IsNaN" in guard else np.nan)
    assert np.isfinite(y[:, :, ::2]).all()


@pytest.mark.parametrize("node", ["Conv<pads=[1, 1, 1, 1]>", "ConvTranspose<strides=[2, 2]>"])
def test_half_precision_convolutions_widen_and_round_once(node):
    x, constants = floats(1, 16, 20, 20), {"w": floats(16, 16, 3, 3), "b": floats(16)}
    halves = {name: np.float16(value) for name, value in constants.items()}
    model = check(f"y = {node}(x, w, b)", {"x": np.float16(x)}, halves, tolerance=1e-3)
    assert any("widen_half_convolution" in node.rewrites for node in model.explain(x.shape).nodes)
