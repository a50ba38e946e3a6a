import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import isas, laid_out, layouts, noise, thread_counts

import pykernels as pk
from pykernels.testing import assert_close

ALGORITHMS = ["winograd_2x2", "winograd_4x4"]


def convolve(x, weight, padding=(1, 1, 1, 1)):
    x = np.pad(x.astype(float), [(0, 0), padding[::2], padding[1::2], (0, 0)])
    height, width = x.shape[1] - 2, x.shape[2] - 2
    return sum(x[:, i : i + height, j : j + width] @ weight[:, i, j].T for i, j in np.ndindex(3, 3))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(3, 30), st.integers(3, 30), st.integers(1, 40)),
    outputs=st.integers(1, 150),
    padding=st.tuples(*[st.integers(0, 4)] * 4),
    isa=isas,
    threads=thread_counts,
    layout=layouts,
)
def test_matches_numpy_with_bias_residual_and_clamp(algorithm, shape, outputs, padding, isa, threads, layout):
    x, weight, bias = noise(*shape), noise(outputs, 3, 3, shape[-1]), noise(outputs)
    expected = convolve(x, weight, padding) + bias
    residual, conv = noise(*expected.shape, seed=1), pk.Conv2d(weight, bias, padding=padding)
    net = pk.compile(
        lambda x, r: pk.clamp(conv(x) + r, -9), algorithm=algorithm, max_isa=isa, threads=threads
    )
    assert_close(net(laid_out(x, layout), residual), np.maximum(expected + residual, -9), 1e-5)


@pytest.mark.parametrize(
    ("side", "channels"), [(56, 64), (28, 128), (14, 256), (14, 512), (16, 1024), (7, 512)]
)
@pytest.mark.parametrize("offset", [0, 3])
def test_default_error_stays_under_its_bound(side, channels, offset):
    x, weight = np.maximum(noise(1, side, side, channels), 0) + offset, noise(64, 3, 3, channels)
    assert_close(pk.Conv2d(weight, padding=1)(x), convolve(x, weight), 1e-5)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e38])
def test_non_finite_input_reaches_only_what_depends_on_it(algorithm, value):
    x, weight = noise(2, 13, 18, 20), noise(70, 3, 3, 20) / 10
    x[1, 4, 7, 3] = x[0, 12, 0, 19] = value
    y, alone = (pk.Conv2d(weight, padding=1, algorithm=algorithm, threads=threads)(x) for threads in (3, 1))
    assert_close(y, convolve(x, weight), 1e-5)
    np.testing.assert_array_equal(y, alone)


@given(
    st.tuples(st.integers(1, 2), st.integers(3, 30), st.integers(3, 30), st.integers(1, 40)),
    st.tuples(*[st.integers(0, 4)] * 4),
    isas,
    thread_counts,
)
def test_stride_2_matches_numpy(shape, padding, isa, threads):
    x, weight = noise(*shape), noise(70, 3, 3, shape[-1])
    x[0, 2, 2, 0] = np.nan
    conv = pk.Conv2d(
        weight, stride=2, padding=padding, algorithm="winograd_stride_2", max_isa=isa, threads=threads
    )
    assert_close(conv(x), convolve(x, weight, padding)[:, ::2, ::2], 1e-5)


def test_is_chosen_where_it_pays_and_explained_where_not():
    def explain(**parameters):
        return pk.Conv2d(noise(64, 3, 3, 64), padding=1, **parameters).explain((1, 56, 56, 64)).nodes[0]

    assert explain().algorithm == "winograd_4x4"
    assert "stride 1" in next(
        loser.reason for loser in explain(stride=2).rejected if loser.name == "winograd_4x4"
    )
