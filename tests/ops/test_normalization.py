import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, broadcastable_shapes
from scipy.special import log_softmax, softmax
from support import ISAS, floats, isas, laid_out, layouts, noise, run_native

import pykernels as pk
from pykernels.testing import assert_close

shapes = array_shapes(max_dims=4, max_side=19)


@given(st.data(), shapes, floats, isas, layouts)
def test_softmax_matches_scipy(data, shape, dtype, isa, layout):
    x, axis = noise(*shape, dtype=dtype), data.draw(st.integers(-len(shape), len(shape) - 1))
    y, logarithm = run_native(
        lambda x: (pk.softmax(x, axis), pk.log_softmax(x, axis)), laid_out(x, layout), isa=isa
    )
    assert_close(y, softmax(x.astype(float), axis))
    assert_close(logarithm, log_softmax(x.astype(float), axis))


@pytest.mark.parametrize("isa", ISAS)
def test_softmax_of_extreme_logits(isa):
    x = np.float32([[3e38, -3e38, 0], [-np.inf, 5, 5], [-np.inf] * 3, [np.inf, 0, 0], [0, np.nan, 0]])
    expected = [[1, 0, 0], [0, 0.5, 0.5], *[[np.nan] * 3] * 3]
    np.testing.assert_array_equal(run_native(pk.softmax, x, isa=isa), expected)
    np.testing.assert_array_equal(run_native(lambda x: pk.softmax(x, 0), x.T.copy(), isa=isa).T, expected)


@pytest.mark.parametrize("isa", ISAS)
def test_softmax_is_right_however_far_the_peak_is_from_the_first_logits(isa):
    x = noise(40, 70)
    x[:, :20] -= np.float32([*np.arange(0, 108, 3), 1e4, 1e30, np.inf, np.inf])[:, None]
    expected = softmax(x.astype(float), 1)
    assert_close(run_native(pk.softmax, x, isa=isa), expected)
    assert_close(run_native(lambda x: pk.softmax(x, 0), x.T.copy(), isa=isa).T, expected)


def test_log_softmax_keeps_the_precision_of_a_dominant_logit():
    assert pk.log_softmax(np.float32([0, -18, -18]))[0] == pytest.approx(-2 * np.exp(-18), rel=1e-5, abs=0)


@given(st.data(), shapes, st.booleans(), floats, isas, layouts)
def test_norms_match_numpy(data, shape, is_rms, dtype, isa, layout):
    x, axis = noise(*shape, dtype=dtype), data.draw(st.integers(0, len(shape) - 1))
    narrower = broadcastable_shapes(shape, max_dims=len(shape), max_side=1)
    term_shapes = [data.draw(st.none() | st.just(shape[axis:]) | st.just(shape) | narrower) for _ in range(2)]
    weight, bias = (None if size is None else noise(*size, dtype=dtype, seed=1) for size in term_shapes)
    function, axes = pk.rms_norm if is_rms else pk.layer_norm, tuple(range(axis, len(shape)))
    y = run_native(lambda x: function(x, weight, bias, axis=axis, epsilon=0.01), laid_out(x, layout), isa=isa)
    d = x - (0 if is_rms else x.mean(axes, float, keepdims=True))
    normal = d / np.sqrt(np.square(d, dtype=float).mean(axes, keepdims=True) + 0.01)
    expected = normal * (1 if weight is None else weight) + (0 if bias is None else bias)
    np.testing.assert_allclose(y, expected, rtol=0, atol=1e-2 if dtype == np.float16 else 4e-6)


@pytest.mark.parametrize("isa", ISAS)
def test_variance_does_not_come_from_cancellation(isa):
    y = run_native(pk.layer_norm, np.float32([50000, 50001, 50002, 50003]), isa=isa)
    np.testing.assert_allclose(y, [-1.3416, -0.4472, 0.4472, 1.3416], atol=1e-4)


@pytest.mark.parametrize("isa", ISAS)
def test_f16_squares_are_summed_in_f32(isa):
    assert (run_native(pk.rms_norm, np.full(64, 4000, np.float16), isa=isa) == 1).all()


@pytest.mark.parametrize("function", [pk.softmax, pk.log_softmax, pk.layer_norm, pk.rms_norm])
@pytest.mark.parametrize("length", [5, 300, 5000])
def test_a_row_is_the_same_in_any_batch_and_on_any_threads(function, length):
    x = noise(50, length) + noise(50, 1) * 3
    np.testing.assert_array_equal(run_native(function, x, threads=3), [function(row) for row in x])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: pk.softmax(x, 2), "axis is 2"),
        (lambda x: pk.layer_norm(x, x.T), r"weight has shape \(3, 2\)"),
        (lambda x: pk.rms_norm(x, epsilon=-1), "expected zero or more"),
        (lambda x: pk.layer_norm(x, axis=[0]), "expected a whole number"),
        (lambda x: pk.softmax(x.astype(int)), "dtype int64"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(pk.Error, match=message):
        call(np.ones((2, 3), np.float32))
