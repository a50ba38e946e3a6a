import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import floats, isas, laid_out, layouts, noise, run_native, thread_counts

import pykernels as pk
from pykernels.testing import assert_close


def pool(x, reduce, kernel, stride, padding):
    sizes = [(size + 2 * padding - kernel) // stride + 1 for size in x.shape[1:3]]
    y = np.empty((len(x), *sizes, x.shape[3]))
    for row, column in itertools.product(*map(range, sizes)):
        top, left = row * stride - padding, column * stride - padding
        y[:, row, column] = reduce(
            x[:, max(top, 0) : top + kernel, max(left, 0) : left + kernel].astype(float), (1, 2)
        )
    return y


@pytest.mark.parametrize(("function", "reduce"), [(pk.max_pool2d, np.max), (pk.avg_pool2d, np.mean)])
@given(
    shape=st.tuples(st.integers(1, 2), st.integers(4, 18), st.integers(4, 18), st.integers(1, 40)),
    window=st.tuples(st.integers(2, 4), st.integers(1, 3), st.integers(0, 1)),
    dtype=floats,
    isa=isas,
    threads=thread_counts,
    layout=layouts,
)
def test_matches_numpy(function, reduce, shape, window, dtype, isa, threads, layout):
    x = noise(*shape, dtype=dtype)
    y = run_native(lambda x: function(x, *window), laid_out(x, layout), isa=isa, threads=threads)
    assert_close(y, pool(x, reduce, *window))


def image(values):
    return np.reshape(values, (1, 1, -1, 1)).astype(np.float32)


def test_ceil_mode_divides_by_the_window_inside_the_padding():
    y = pk.avg_pool2d(image([3, 6, 9, 12, 15]), (1, 2), ceil_mode=True, count_padding=True)
    assert y.ravel().tolist() == [4.5, 10.5, 15]


def test_ceil_mode_drops_a_window_with_no_input():
    assert pk.max_pool2d(image([1, 2, 3]), (1, 2), padding=(0, 1), ceil_mode=True).ravel().tolist() == [1, 3]


@pytest.mark.parametrize("function", [pk.max_pool2d, pk.avg_pool2d])
def test_nan_is_kept(function):
    assert np.isnan(function(image([1, 1, 1, np.nan]), (1, 4)).item())


def test_global_average():
    x = noise(2, 7, 5, 33)
    assert_close(pk.global_avg_pool(x), x.mean((1, 2), float))
    assert_close(pk.global_avg_pool(x, layout="nchw", keepdims=True), x.mean((2, 3), float, keepdims=True))


def test_zero_kernel_is_refused():
    with pytest.raises(pk.ArgumentError, match="kernel size is 0"):
        pk.max_pool2d(image([1, 2]), 0)
