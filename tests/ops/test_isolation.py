"""An output depends only on the inputs that define it, whatever lies beside them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pykernels as pk
from tests.support import floats, isas, noise

odd_values = st.sampled_from([np.nan, np.inf, -1e30])
channel_counts = st.sampled_from([1, 2, 3, 4, 8, 17, 24])


def test_a_huge_feature_of_a_linear_layer_leaves_the_others_alone():
    x, weight = noise(64, 768), noise(768, 768, seed=1) / np.float32(768**0.5)
    before = pk.Linear(weight)(x)
    weight[7] *= 1e6
    y = np.delete(pk.Linear(weight)(x), 7, axis=1)
    np.testing.assert_array_equal(y, np.delete(before, 7, axis=1))
    np.testing.assert_allclose(y, np.delete(x.astype(float) @ weight.T, 7, axis=1), rtol=0, atol=1e-5)


def assert_isolated(function, probe, x, place, odd, **options):
    """`probe` is `function` with positive weights, so it is nonzero just where an output reads an input."""
    place = np.unravel_index(place % x.size, x.shape)
    changed, lone = x.copy(), np.zeros_like(x)
    changed[place], lone[place] = max(odd, float(np.finfo(x.dtype).min)), 1000
    is_apart, run = probe(lone) == 0, pk.compile(function, strict=True, **options)
    np.testing.assert_allclose(run(changed)[is_apart], run(x)[is_apart], rtol=0, atol=1e-3)


@pytest.mark.parametrize("layer", [pk.Conv2d, pk.ConvTranspose2d])
@given(st.data(), channel_counts, channel_counts, st.sampled_from([1, 1, 2, 8]), odd_values, floats, isas)
def test_convolutions(layer, data, inputs, outputs, groups, odd, dtype, isa):
    kernel, stride, dilation = (data.draw(st.tuples(*[st.integers(1, most)] * 2)) for most in (5, 3, 2))
    window = {
        "stride": stride,
        "dilation": dilation,
        "groups": groups,
        "padding": data.draw(st.integers(0, 2)),
    }
    x = noise(2, 9, data.draw(st.integers(9, 40)), inputs * groups, dtype=dtype)
    weight = noise(outputs * groups, *kernel, inputs, dtype=dtype)
    probe, place = layer(np.ones_like(weight), **window), data.draw(st.integers(0, x.size))
    assert_isolated(layer(weight, **window), probe, x, place, odd, max_isa=isa)


@given(st.data(), channel_counts, st.sampled_from(["nhwc", "nchw"]), odd_values, floats, isas)
def test_pooling_and_resizing(data, channels, layout, odd, dtype, isa):
    kernel, stride, size = (data.draw(st.tuples(*[st.integers(2, most)] * 2)) for most in (4, 3, 50))
    x = noise(2, channels, 9, data.draw(st.integers(9, 40)), dtype=dtype)
    x, place = np.moveaxis(x, 1, -1).copy() if layout == "nhwc" else x, data.draw(st.integers(0, x.size))
    coordinates = data.draw(st.sampled_from(["half_pixel", "align_corners", "asymmetric"]))
    for function in (
        lambda x: pk.max_pool2d(x, kernel, stride, 1, ceil_mode=True, layout=layout),
        lambda x: pk.avg_pool2d(x, kernel, stride, 1, ceil_mode=True, layout=layout),
        lambda x: pk.resize(x, size, coordinates=coordinates, layout=layout),
        lambda x: pk.resize(x, size, mode="cubic", coordinates=coordinates, layout=layout),
    ):
        assert_isolated(function, function, x, place, odd, max_isa=isa)


@given(
    st.integers(1, 20),
    st.integers(1, 70),
    st.integers(1, 50),
    st.integers(0, 10**6),
    odd_values,
    floats,
    isas,
)
def test_either_side_of_a_product(m, k, n, place, odd, dtype, isa):
    a, b = noise(2, m, k, dtype=dtype), noise(2, k, n, dtype=dtype)
    assert_isolated(pk.Linear(b[0].T), lambda x: x @ np.ones_like(b), a, place, odd, max_isa=isa)
    assert_isolated(lambda x: pk.matmul(x, b), lambda x: x @ np.ones_like(b), a, place, odd, max_isa=isa)
    assert_isolated(lambda x: pk.matmul(a, x), lambda x: np.ones_like(a) @ x, b, place, odd, max_isa=isa)


@given(st.data(), st.sampled_from([3, 5]), st.integers(1, 2), st.sampled_from([1, 2, 4]), odd_values, isas)
def test_sparse_regions(data, size, stride, block, odd, isa):
    def network(first, taps):
        window = {"padding": size // 2, "stride": stride, "groups": 8}
        layers = pk.Conv2d(first, padding=1), pk.Conv2d(taps, **window)
        return lambda x: pk.resize(layers[1](layers[0](x)), scale=2)

    weights = pk.prune(noise(8, 3, 3, 3), 0.5, block), noise(8, size, size, 1)
    x, probe = noise(2, 9, data.draw(st.integers(5, 40)), 3), network(*map(np.ones_like, weights))
    place = data.draw(st.integers(0, x.size))
    assert_isolated(network(*weights), probe, x, place, odd, max_isa=isa, algorithm="sparse")


@given(st.integers(0, 10**6), st.integers(0, 2), st.booleans(), st.booleans(), odd_values, floats, isas)
def test_running_sums(place, axis, exclusive, reverse, odd, dtype, isa):
    def function(x):
        return pk.cumsum(x, axis, exclusive=exclusive, reverse=reverse)

    assert_isolated(function, function, noise(3, 5, 70, dtype=dtype), place, odd, max_isa=isa)
