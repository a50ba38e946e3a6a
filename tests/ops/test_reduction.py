import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, valid_tuple_axes
from support import floats, isas, laid_out, layouts, noise, run_native

import pykernels as pk
from pykernels.testing import assert_close

shapes = array_shapes(max_dims=4, max_side=19)
integers = st.sampled_from([f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)] + ["?"])

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def whole_noise(shape, dtype):
    return (noise(*shape) * 40).astype(int).astype(dtype)


def axis_of(data, shape):
    return data.draw(st.none() | st.integers(-len(shape), len(shape) - 1))


@given(st.data(), shapes, st.booleans(), floats, isas, layouts)
def test_float_reductions_match_numpy(data, shape, keepdims, dtype, isa, layout):
    x, axes = 1 + noise(*shape, dtype=dtype) / 512, data.draw(valid_tuple_axes(len(shape)))
    names = ["sum", "mean", "min", "max", "prod", "sum_squares"]
    results = run_native(
        lambda x: [getattr(pk, name)(x, axes, keepdims=keepdims) for name in names],
        laid_out(x, layout),
        isa=isa,
    )
    for name, y in zip(names, results, strict=True):
        terms = np.square(x, dtype=float) if name == "sum_squares" else x.astype(float)
        expected = getattr(np, name.removesuffix("_squares"))(terms, axes, keepdims=keepdims)
        assert_close(
            y, np.where(expected < 65520, expected, expected.astype(dtype)), 2e-3 if name == "prod" else None
        )


@given(st.data(), shapes, integers, isas, layouts)
def test_integer_reductions_match_numpy(data, shape, dtype, isa, layout):
    x, axes = whole_noise(shape, dtype), data.draw(valid_tuple_axes(len(shape)))
    names = ["sum", "min", "max", "prod", "any", "all"]
    results = run_native(lambda x: [getattr(x, name)(axes) for name in names], laid_out(x, layout), isa=isa)
    for name, y in zip(names, results, strict=True):
        np.testing.assert_array_equal(y, getattr(x, name)(axes), strict=True)


@given(st.data(), shapes, st.booleans(), floats | integers, isas, layouts)
def test_searches_match_numpy(data, shape, keepdims, dtype, isa, layout):
    x, axis = (noise(*shape) * 2).astype(int).astype(dtype), axis_of(data, shape)
    if x.dtype.kind == "f":
        x.flat[5::11] = np.nan
    least, largest, last = run_native(
        lambda x: (
            x.argmin(axis, keepdims=keepdims),
            x.argmax(axis, keepdims=keepdims),
            x.argmax(axis, last=True),
        ),
        laid_out(x, layout),
        isa=isa,
    )
    np.testing.assert_array_equal(least, x.argmin(axis, keepdims=keepdims), strict=True)
    np.testing.assert_array_equal(largest, x.argmax(axis, keepdims=keepdims), strict=True)
    np.testing.assert_array_equal(last, np.size(x, axis) - 1 - np.flip(x, axis).argmax(axis))


@given(st.data(), shapes, st.booleans(), st.booleans(), floats | integers, isas, layouts)
def test_cumsum_matches_numpy(data, shape, exclusive, reverse, dtype, isa, layout):
    x, axis = whole_noise(shape, dtype), axis_of(data, shape)
    y = run_native(
        lambda x: pk.cumsum(x, axis, exclusive=exclusive, reverse=reverse), laid_out(x, layout), isa=isa
    )
    terms = (x.ravel() if axis is None else x).astype(float if x.dtype.kind == "f" else y.dtype)
    sums = np.flip(np.flip(terms, axis).cumsum(axis), axis) if reverse else terms.cumsum(axis)
    np.testing.assert_array_equal(y, (sums - terms if exclusive else sums).astype(y.dtype))


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((3_000_001,), 0), ((3, 70_001), 1), ((2, 50_001, 3), 1), ((1001, 1100), 0), ((40, 30, 999), (0, 2))],
)
def test_long_sums_are_accurate_and_the_same_on_any_threads(shape, axis):
    x = np.full(shape, 0.1, np.float32) + noise(*shape) * (noise(shape[-1]) > 2)
    one, three = (run_native(lambda x: pk.mean(x, axis), x, threads=threads) for threads in (1, 3))
    np.testing.assert_array_equal(one, three)
    assert_close(one, x.mean(axis, float))


def test_f16_sums_are_kept_in_f32():
    assert pk.mean(np.full((70_000, 2), 4000, np.float16), 0).tolist() == [4000, 4000]


def test_nan_reaches_only_its_own_result():
    x = noise(37, 50)
    x[3, 49] = np.nan
    for axis in (0, 1):
        np.testing.assert_array_equal(pk.max(x, axis), x.max(axis))
        np.testing.assert_array_equal(pk.min(x, axis), x.min(axis))


def test_an_empty_axis_gives_the_identity():
    results = run_native(
        lambda x: (x.sum(0), x.prod(0), x.max(0), x.mean(0), x.all(0)), np.ones((0, 2), np.float32)
    )
    np.testing.assert_array_equal(results, np.repeat([[0], [1], [-np.inf], [np.nan], [1]], 2, 1))
    assert pk.sum(np.ones((0, 2), np.float32), 1).shape == (0,)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: pk.sum(x, 2), "sum: axis is 2"),
        (lambda x: pk.max(x, [0, -2]), "each at most once"),
        (lambda x: pk.mean(x, 0.5), "expected a whole number"),
        (lambda x: pk.argmax(x[:0], 0), "is empty"),
        (lambda x: pk.cumsum(x, (0, 1)), "expected a whole number"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(pk.Error, match=message):
        call(np.ones((2, 3), np.float32))


@pytest.mark.parametrize("shape", [(), (3,), (2, 3)])
def test_search_of_everything_keeps_the_rank(shape):
    x = noise(6)[: np.prod(shape, dtype=int)].reshape(shape)
    np.testing.assert_array_equal(pk.argmax(x, keepdims=True), np.argmax(x, keepdims=True), strict=True)


@given(st.integers(1, 700), st.sampled_from([np.int32, np.int64, np.uint32]), st.integers(2, 999), isas)
def test_long_integer_lines(length, dtype, spread, isa):
    x = np.random.default_rng(length).integers(0, spread, (3, length)).astype(dtype)
    results = run_native(lambda x: (x.argmin(1), x.argmax(1, last=True), x.max(1), x.sum(1)), x, isa=isa)
    expected = (x.argmin(1), length - 1 - x[:, ::-1].argmax(1), x.max(1), x.sum(1))
    np.testing.assert_array_equal(results, expected)
