import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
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


@pytest.mark.parametrize("kernel", [(5, 1, 1), (2, 3, 1)])
@given(channels=st.integers(1, 3), layout=layouts, planar=st.booleans(), isa=isas)
def test_axes_that_the_window_leaves_alone(kernel, channels, layout, planar, isa):
    x = noise(2, channels, 8, 6, 21) if planar else noise(2, 8, 6, 21, channels)
    expected = sliding_window_view(x, kernel, (2, 3, 4) if planar else (1, 2, 3)).mean((-3, -2, -1), float)
    options = {"layout": "nchw" if planar else "nhwc"}
    forced = pk.compile(lambda x: pk.avg_pool3d(x, kernel, 1, **options), algorithm="runs", max_isa=isa)
    assert_close(forced(laid_out(x, layout)), expected)
    assert forced.explain(x).nodes[0].algorithm == "runs"


@pytest.mark.parametrize(("name", "reduce"), [("max", np.nanmax), ("avg", np.nanmean)])
@given(
    rank=st.integers(1, 3),
    channels=st.integers(1, 20),
    window=st.tuples(st.integers(2, 3), st.integers(1, 2), st.integers(0, 1), st.integers(1, 2)),
    planar=st.booleans(),
    isa=isas,
)
def test_any_rank_and_dilation(name, reduce, rank, channels, window, planar, isa):
    kernel, stride, padding, dilation = window
    x, spatial = noise(2, *(6, 7, 45)[-rank:], channels), tuple(range(1, rank + 1))
    padded = np.pad(x.astype(float), [(0, 0), *[(padding, padding)] * rank, (0, 0)], constant_values=np.nan)
    windows = sliding_window_view(padded, [(kernel - 1) * dilation + 1] * rank, spatial)
    windows = windows[:, *[np.s_[::stride]] * rank, :, *[np.s_[::dilation]] * rank]
    expected, function = reduce(windows, tuple(range(-rank, 0))), getattr(pk, f"{name}_pool{rank}d")
    if planar:
        x, expected = np.moveaxis(x, -1, 1).copy(), np.moveaxis(expected, -1, 1)
    layout = "nchw" if planar else "nhwc"
    assert_close(
        run_native(
            lambda x: function(x, kernel, stride, padding, dilation=dilation, layout=layout), x, isa=isa
        ),
        expected,
    )


@given(st.integers(1, 40), st.integers(2, 3), floats, layouts, isas, thread_counts)
def test_argmax_pooling_and_unpooling(channels, kernel, dtype, layout, isa, threads):
    x = noise(2, 9, 11, channels, dtype=dtype).round()  # with ties

    def function(x):
        maxima, indices = pk.argmax_pool2d(x, kernel, 2)
        return maxima, indices, pk.unpool(maxima, indices, (9, 11))

    maxima, indices, unpooled = run_native(function, laid_out(x, layout), isa=isa, threads=threads)
    windows = sliding_window_view(x, (kernel, kernel), (1, 2))[:, ::2, ::2].reshape(*maxima.shape, -1)
    image, row, column, channel = np.indices(maxima.shape)
    down, across = np.divmod(windows.argmax(-1), kernel)
    expected = np.zeros_like(x)
    expected[image, 2 * row + down, 2 * column + across, channel] = windows.max(-1)
    np.testing.assert_array_equal(maxima, windows.max(-1))
    np.testing.assert_array_equal(indices, (2 * row + down) * 11 + 2 * column + across)
    np.testing.assert_array_equal(unpooled, expected)


def test_unpooling_checks_its_indices():
    with pytest.raises(pk.OutOfRangeError, match="index is 4"):
        pk.unpool(noise(1, 1, 1, 1), np.full((1, 1, 1, 1), 4), (2, 2))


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


def test_global_maximum():
    x = noise(2, 7, 5, 33)
    np.testing.assert_array_equal(pk.global_max_pool(x), x.max((1, 2)))


def test_zero_kernel_is_refused():
    with pytest.raises(pk.ArgumentError, match="kernel size is 0"):
        pk.max_pool2d(image([1, 2]), 0)


@pytest.mark.parametrize("function", [pk.max_pool2d, pk.avg_pool2d])
@given(st.integers(1, 2), st.integers(1, 5), st.integers(1, 3), st.booleans(), st.booleans(), floats, isas)
def test_the_algorithms_agree(function, channels, kernel, stride, ceil_mode, planar, dtype, isa):
    x = noise(2, 11, 37, channels, dtype=dtype)
    x[0, 0, 0, 0], x[1, 5, 20, 0], x[1, -1, -1, 0] = np.inf, np.nan, -np.inf
    options = {"ceil_mode": ceil_mode, "activation": (-1, None), "layout": "nchw" if planar else "nhwc"}
    options |= {"count_padding": True} if function is pk.avg_pool2d else {}
    x = np.moveaxis(x, -1, 1).copy() if planar else x
    window = (kernel, (stride, min(stride, 2)), kernel // 2)
    by_lines, by_windows = (
        pk.compile(lambda x: function(x, *window, **options), algorithm=name, max_isa=isa)(x)
        for name in ("lines", "windows")
    )
    assert_close(by_lines, by_windows)
