"""Each operator is held to the real-number result, and to one set of bits on every ISA."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import pykernels as pk
from tests.quantized.arithmetic import (
    activations,
    centered,
    code_types,
    codes,
    f32,
    quantization,
    requantize,
    run,
    seeds,
)
from tests.support import ISAS, isas, layouts, thread_counts

shapes = st.lists(st.sampled_from([1, 2, 5, 16, 67]), min_size=1, max_size=3).map(tuple)
channels = st.sampled_from([1, 3, 21, 64, 100])


def real(q):
    return centered(q) * float(q.scale)


def assert_rounds(function, inputs, target, expected, slack=0.01):
    """`slack` is how far, in steps, the result may lie beyond the half step of correct rounding."""
    limits = np.iinfo(target.dtype)
    exact = np.clip(expected / float(target.scale) + int(target.zero_point), limits.min, limits.max)
    first, *others = (
        run(function, *inputs, out=target, isa=isa, threads=1 + i % 3) for i, isa in enumerate(ISAS)
    )
    np.testing.assert_allclose(first, exact, rtol=0, atol=0.5 + slack)
    for other in others:
        np.testing.assert_array_equal(other, first)


@given(
    st.sampled_from(["add", "subtract", "multiply"]),
    shapes,
    st.tuples(code_types, code_types, code_types),
    layouts,
    seeds,
)
def test_binary(name, shape, dtypes, layout, seed):
    rng = np.random.default_rng(seed)
    other_shape = [size if rng.random() < 0.7 else 1 for size in shape]
    a, b = activations(rng, shape, dtypes[0], layout), activations(rng, other_shape, dtypes[1])
    expected = np.clip(getattr(np, name)(real(a), real(b)), 0, 6)
    assert_rounds(
        partial(getattr(pk, name), activation="relu6"), (a, b), quantization(rng, dtypes[2]), expected, 1 / 32
    )


def test_addition_rounds_ties_to_even():
    a, b = (pk.QuantizedArray(np.int8(values), 1) for values in ([0, 1, 2, 3, -1], [1, 2, 3, 4, 0]))
    assert pk.add(a, b, out=pk.Quantization(2)).values.tolist() == [0, 2, 2, 4, 0]


@pytest.mark.parametrize("scales", [(1, 1e-6, 1e-6), (1, 1.00001, 1e-4), (1e30, 1e30, 1e-30)])
def test_addition_of_extreme_scales(scales):
    a, b = (
        pk.QuantizedArray(np.int8(x), scale)
        for x, scale in zip(([0, 0, 100, 5], [7, -9, -100, 0]), scales, strict=False)
    )
    assert_rounds(pk.add, (a, b), pk.Quantization(scales[2]), real(a) + real(b), 0.1)


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (pk.sigmoid, special.expit),
        (pk.tanh, np.tanh),
        (pk.relu, partial(np.maximum, 0)),
        (lambda x: x * pk.sigmoid(x * 1.7) + 0.25, lambda x: x * special.expit(x * 1.7) + 0.25),
    ],
)
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_any_function_of_one_input_is_one_table(rng, function, reference, dtype):
    x, target = activations(rng, (9, 211), dtype), quantization(rng, np.uint8, 0.02)
    assert_rounds(function, (x,), target, reference(real(x)))
    assert [node.op for node in pk.compile(function).explain(x, out=target).nodes] == ["lookup"]


@given(shapes, code_types, code_types, layouts, isas, seeds)
def test_lookup(shape, dtype, table_type, layout, isa, seed):
    rng = np.random.default_rng(seed)
    x, table = activations(rng, shape, dtype, layout), codes(rng, 256, table_type)
    np.testing.assert_array_equal(run(lambda x: pk.lookup(x, table), x.values, isa=isa), table[x.values])
    y = pk.lookup(x, pk.QuantizedArray(table, 0.5))
    np.testing.assert_array_equal(pk.dequantize(y), table[x.values] / 2)


windows = st.fixed_dictionaries(
    {
        "kernel": st.sampled_from([2, 3, (1, 4), 5]),
        "stride": st.integers(1, 3),
        "padding": st.sampled_from([0, "same"]),
        "ceil_mode": st.booleans(),
    }
)


@given(windows, st.booleans(), channels, code_types, code_types, seeds)
def test_pooling(window, count_padding, count, dtype, output_type, seed):
    rng, window = np.random.default_rng(seed), dict(window)
    x, kernel = activations(rng, (2, 7, 9, count), dtype), window.pop("kernel")
    average, maximum = (
        lambda x: pk.avg_pool2d(x, kernel, count_padding=count_padding, **window),
        lambda x: pk.max_pool2d(x, kernel, activation=(-1, 3), **window),
    )
    assert_rounds(average, (x,), quantization(rng, output_type), average(real(x)))
    assert_rounds(maximum, (x,), x.quantization, maximum(real(x)))


@given(shapes, st.data(), code_types, code_types, layouts, isas, thread_counts, seeds)
def test_mean(shape, data, dtype, output_type, layout, isa, threads, seed):
    rng = np.random.default_rng(seed)
    axes = tuple(data.draw(st.sets(st.integers(0, len(shape) - 1), min_size=1)))
    x, target, keepdims = (
        activations(rng, shape, dtype, layout),
        quantization(rng, output_type),
        seed % 2 == 0,
    )
    sums = np.asarray(centered(x).sum(axes, keepdims=keepdims))
    expected = requantize(sums, x.scale / target.scale / f32(x.values.size // sums.size), target)
    y = run(partial(pk.mean, axis=axes, keepdims=keepdims), x, out=target, isa=isa, threads=threads)
    np.testing.assert_array_equal(y, expected)


def test_a_global_average_of_many_large_codes():
    x = pk.QuantizedArray(np.full((1, 40, 50, 3), 255, np.uint8), 1)
    assert pk.global_avg_pool(x, out=x.quantization).values.tolist() == [[255] * 3]


@given(shapes, st.integers(0, 2), code_types, code_types, layouts, seeds)
def test_softmax(shape, axis, dtype, output_type, layout, seed):
    x, axis = activations(np.random.default_rng(seed), shape, dtype, layout), axis % len(shape)
    target = pk.Quantization(1 / 256, np.iinfo(output_type).min, output_type)
    assert_rounds(partial(pk.softmax, axis=axis), (x,), target, special.softmax(real(x), axis))


@given(
    st.tuples(*[st.sampled_from([1, 3, 6, 13])] * 2),
    st.sampled_from(["half_pixel", "align_corners", "asymmetric"]),
    st.sampled_from(["nhwc", "nchw"]),
    channels,
    code_types,
    seeds,
)
def test_bilinear_resize(size, coordinates, layout, count, dtype, seed):
    rng = np.random.default_rng(seed)
    x = activations(rng, (2, 6, 5, count) if layout == "nhwc" else (2, count, 6, 5), dtype)
    resize = partial(pk.resize, size=size, coordinates=coordinates, layout=layout)
    assert_rounds(resize, (x,), x.quantization, resize(real(x)), 2 * 255 / 2**12)


@pytest.mark.parametrize("size", [(97, 80), (31, 150)])
def test_a_resize_in_bands_equals_one_of_a_few_channels_at_a_time(rng, size, always_chain):
    x = activations(rng, (2, 40, 45, 200), np.int8)
    resize = partial(pk.resize, size=size, out=x.quantization)
    parts = [resize(part).values for part in pk.split(x, 50, axis=3)]
    for threads in (1, 3):
        program = pk.compile(resize, threads=threads)
        assert "chain" in str(program.explain(x))
        assert np.array_equal(program(x).values, np.concatenate(parts, 3))
    assert resize(pk.QuantizedArray(x.values[:0], x.quantization)).shape == (0, *size, 200)


@given(st.integers(0, 1), code_types, code_types, code_types, seeds)
def test_concatenation_of_different_scales(axis, first, second, output_type, seed):
    rng = np.random.default_rng(seed)
    parts = activations(rng, (5, 70), first), activations(rng, (5, 70), second)
    expected = np.concatenate([real(part) for part in parts], axis)
    assert_rounds(lambda *xs: pk.concatenate(xs, axis), parts, quantization(rng, output_type), expected)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: pk.transpose(x, (0, 3, 1, 2)),
        lambda x: pk.reshape(x, (-1, 2)),
        lambda x: pk.concatenate([x, x], 1),
        lambda x: pk.pad(x, ((0, 0), (1, 2), (0, 1), (0, 0))),
        lambda x: pk.max_pool2d(x, 2),
        lambda x: pk.depth_to_space(x, 2),
        lambda x: pk.split(x, 2, axis=3)[1],
        lambda x: pk.maximum(x, pk.gather(x, [3, 2, 1, 0], axis=1)),
        lambda x: pk.minimum(x, pk.min(x, 3, keepdims=True)),
        pk.relu,
    ],
)
def test_selecting_values_keeps_the_quantization(rng, function):
    x = activations(rng, (1, 4, 6, 8), np.int8)
    y = function(x)
    assert y.quantization == x.quantization
    np.testing.assert_array_equal(pk.dequantize(y), function(pk.dequantize(x)))
    assert not {"Quantize", "Dequantize"} & {node.op for node in pk.compile(function).explain(x).nodes}


def test_int32_codes_are_not_rounded_to_other_codes():
    assert pk.reshape(pk.QuantizedArray(np.array([2**24 + 1], np.int32), 1), (1, 1)).dtype == np.float32


def test_other_operators_give_floats(rng):
    x = activations(rng, (3, 8), np.uint8)
    np.testing.assert_array_equal(pk.softmax(x), pk.softmax(pk.dequantize(x)))
    np.testing.assert_array_equal(pk.add(x, f32(1)), pk.dequantize(x) + 1)


@given(st.sampled_from(["argmax", "argmin"]), st.sampled_from([1, 21, 300]), code_types, isas, seeds)
def test_positions_of_extremes(name, length, dtype, isa, seed):
    x = activations(np.random.default_rng(seed), (5, 7, length), dtype)
    y = run(partial(getattr(pk, name), axis=-1), x, isa=isa)
    np.testing.assert_array_equal(y, getattr(np, name)(x.values, -1))


def test_a_constant_of_higher_rank_still_broadcasts():
    x = pk.quantize([1, 2], 1)
    assert run(lambda x: x + np.ones((1, 1), f32), x, out=x.quantization).tolist() == [[2, 3]]
