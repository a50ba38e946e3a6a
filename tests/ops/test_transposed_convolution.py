import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support import floats, isas, laid_out, layouts, noise, run_native, thread_counts

import pykernels as pk
from pykernels.testing import assert_close

LAYERS = {1: pk.ConvTranspose1d, 2: pk.ConvTranspose2d, 3: pk.ConvTranspose3d}


def transposed(x, weight, stride, dilation, before, sizes, groups):
    """Adds each input pixel's taps to the outputs that they reach."""
    y = np.zeros((len(x), *sizes, len(weight)))
    filters = weight.astype(float).reshape(groups, -1, *weight.shape[1:])
    for pixel in np.ndindex(x.shape[1:-1]):
        products = np.einsum("ngi,go...i->n...go", x[:, *pixel].reshape(len(x), groups, -1), filters)
        for tap in np.ndindex(weight.shape[1:-1]):
            place = np.multiply(pixel, stride) + np.multiply(tap, dilation) - before
            if ((place >= 0) & (place < sizes)).all():
                y[:, *place] += products[:, *tap].reshape(len(x), -1)
    return y


axis = st.tuples(
    *(st.integers(*limits) for limits in [(1, 5), (1, 4), (1, 3), (1, 2), (0, 2), (0, 2), (0, 2)])
)


@settings(max_examples=150)
@given(
    st.lists(axis, min_size=1, max_size=3),
    st.sampled_from([1, 1, 3]),
    st.sampled_from([1, 4, 17]),
    st.sampled_from([1, 3, 40]),
    floats,
    layouts,
    isas,
    thread_counts,
)
def test_matches_the_definition(axes, groups, inputs, outputs, dtype, layout, isa, threads):
    size, kernel, stride, dilation, before, after, extra = np.transpose(axes)
    sizes = (size - 1) * stride + (kernel - 1) * dilation + 1 + extra - before - after
    assume(sizes.min() > 0)
    x, bias = noise(2, *size, groups * inputs, dtype=dtype), noise(groups * outputs, dtype=dtype)
    weight = noise(groups * outputs, *kernel, inputs, dtype=dtype)
    layer = LAYERS[len(axes)](
        weight,
        bias,
        stride=stride,
        dilation=dilation,
        padding=[*before, *after],
        output_padding=extra,
        groups=groups,
        activation="relu",
    )
    y = run_native(layer, laid_out(x, layout), isa=isa, threads=threads)
    assert_close(y, np.maximum(transposed(x, weight, stride, dilation, before, sizes, groups) + bias, 0))


@pytest.mark.parametrize("algorithm", ["blocks", "sub_convolutions"])
@pytest.mark.parametrize("kernel", [(3,), (2, 2), (1, 3), (2, 3, 2)])
def test_kernel_as_large_as_the_stride(kernel, algorithm):
    size = (3, 1, 7)[-len(kernel) :]
    x, weight, bias = noise(2, *size, 6), noise(11, *kernel, 6), noise(11)
    layer = LAYERS[len(kernel)](
        weight, bias, stride=kernel, activation="tanh", algorithm=algorithm, layout="nchw"
    )
    expected = np.tanh(transposed(x, weight, kernel, 1, 0, np.multiply(size, kernel), 1) + bias)
    assert_close(layer(np.moveaxis(x, -1, 1)), np.moveaxis(expected, -1, 1), 1e-5)


@pytest.mark.parametrize("algorithm", ["overlap_add", "sub_convolutions"])
@pytest.mark.parametrize(("kernel", "stride", "outputs"), [(3, 2, 3), (4, 2, 1), (5, 3, 8)])
def test_few_output_channels(kernel, stride, outputs, algorithm):
    x, weight, bias = noise(2, 5, 23, 6), noise(outputs, kernel, kernel, 6), noise(outputs)
    x[0, 2, 7, 1] = np.nan
    layer = pk.ConvTranspose2d(
        weight, bias, stride=stride, padding=1, activation="relu", algorithm=algorithm, layout="nchw"
    )
    expected = transposed(x, weight, stride, 1, 1, np.multiply((4, 22), stride) + kernel - 2, 1) + bias
    assert_close(layer(np.moveaxis(x, -1, 1)), np.moveaxis(np.maximum(expected, 0), -1, 1))


def test_same_padding_multiplies_the_size_by_the_stride():
    x, weight = noise(1, 4, 5, 3), noise(2, 3, 4, 3)
    y = pk.ConvTranspose2d(weight, stride=2, padding="same")(x)
    assert_close(y, transposed(x, weight, 2, 1, (0, 1), (8, 10), 1))


def test_outputs_that_no_tap_reaches_cost_one_fill():
    x, weight, bias = noise(1, 2, 3, 4), noise(40, 2, 2, 4), noise(40)
    layer = pk.ConvTranspose2d(weight, bias, stride=50)
    assert_close(layer(x), transposed(x, weight, 50, 1, 0, (52, 102), 1) + bias)
    assert len(layer.explain(x).steps) <= 10


def test_empty_batch():
    assert pk.ConvTranspose2d(noise(2, 3, 3, 4), stride=2)(noise(0, 5, 5, 4)).shape == (0, 11, 11, 2)


def test_padding_that_leaves_nothing_is_refused():
    with pytest.raises(pk.ArgumentError, match="gives no output"):
        pk.ConvTranspose1d(noise(2, 3, 4), padding=4)(noise(1, 2, 4))
