import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import isas, noise, thread_counts

import pykernels as pk
from pykernels.testing import assert_close


@given(st.integers(32, 250), st.integers(32, 80), st.integers(160, 400), isas, thread_counts)
def test_matches_numpy_with_bias_residual_and_activation(rows, quads, outputs, isa, threads):
    x, weight, bias, residual = (
        noise(rows, 4 * quads),
        noise(outputs, 4 * quads),
        noise(outputs),
        noise(rows, outputs, seed=1),
    )
    linear = pk.Linear(weight, bias)
    net = pk.compile(lambda x, r: pk.relu(linear(x) + r), algorithm="strassen", max_isa=isa, threads=threads)
    assert_close(net(x, residual), np.maximum(x.astype(float) @ weight.T + bias + residual, 0))


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e9, 0])
def test_a_row_does_not_disturb_its_neighbour(value):
    x, weight = noise(64, 256), noise(256, 256)
    x[10, 3] = x[21] = value
    with np.errstate(invalid="ignore"):
        expected = x.astype(float) @ weight.T
    for row, wanted in zip(pk.Linear(weight, algorithm="strassen")(x), expected, strict=True):
        assert_close(row, wanted, 1e-5)


@pytest.mark.parametrize("spread", [0.5, 1, 2, 6])
def test_features_of_very_different_scales_keep_their_accuracy(spread, rng):
    scales = (10 ** rng.uniform(-spread, spread, 512)).astype(np.float32)
    x, weight = noise(64, 512) * scales, noise(256, 512) / scales
    assert_close(pk.Linear(weight, algorithm="strassen")(x), x.astype(float) @ weight.T, 1e-5)
