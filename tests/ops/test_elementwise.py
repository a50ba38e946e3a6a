import operator
from functools import partial
from itertools import product

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from support import ISAS, floats, isas, laid_out, layouts, noise, run_native, thread_counts

import pykernels as pk
from pykernels.testing import assert_close, guarded

INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
NUMPY_NAMES = {"negate": "negative", "pow": "power"}
COMPARISONS = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def numpy_function(name):
    return getattr(np, NUMPY_NAMES.get(name, name))


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def edge_pairs(dtype):
    """Every pair of the values at which integer arithmetic goes wrong."""
    limits = np.iinfo(dtype)
    near = [limits.min, limits.min + 1, -7, -2, -1, 0, 1, 2, 3, 7, limits.bits - 1, limits.bits, limits.max]
    values = np.array([value for value in near if value >= limits.min], dtype)
    return values[:, None], values


@given(
    mutually_broadcastable_shapes(num_shapes=3, max_dims=4, min_side=0, max_side=19),
    floats, isas, st.tuples(layouts, layouts, layouts),
)  # fmt: skip
def test_broadcasting_matches_numpy(shapes, dtype, isa, arrangement):
    a, b, c = (noise(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes.input_shapes))
    total, chosen, mapped = run_native(
        lambda a, b, c: (a + b, pk.where(a < b, c, -a), pk.multiply_add(a, b, c, activation="relu")),
        *map(laid_out, (a, b, c), arrangement),
        isa=isa,
    )
    assert_same(total, a + b)
    assert_same(chosen, np.where(a < b, c, -a))
    assert_close(mapped, np.maximum(a.astype(float) * b + c, 0), 1e-3 if dtype == np.float16 else 1e-5)


@given(st.sampled_from([1, 2, 3, 5, 16, 17, 100, 127, 130, 2500]), floats, isas, thread_counts, layouts)
def test_chains_over_many_blocks_match_numpy(columns, dtype, isa, threads, layout):
    rows = 20_000 // columns
    x, gains, shifts = (
        noise(*shape, dtype=dtype) for shape in ((3, rows, columns), (3, 1, columns), (rows, 1))
    )

    def chain(module, x, gains, shifts):
        y = module.maximum(x * gains, shifts)
        return module.where(y > x, y * y, x - y)

    y = run_native(
        partial(chain, pk), laid_out(x, layout), guarded(gains), guarded(shifts), isa=isa, threads=threads
    )
    np.testing.assert_allclose(y, chain(np, x, gains, shifts), rtol=0, atol=1e-37)


def steps_of(function, *shapes):
    return len(pk.compile(function, strict=True).explain(*shapes).steps)


def test_a_chain_is_one_pass():
    def chain(x, y):
        z = pk.tanh(x * y) + x
        return pk.where(z > 0, z * pk.sigmoid(z), y).astype(np.float16)

    assert steps_of(chain, (50, 70), (70,)) == 1


def test_a_chain_too_large_for_one_pass_is_still_right():
    inputs = [noise(40, 3), *(noise(3, seed=seed) for seed in range(30))]
    np.testing.assert_allclose(run_native(lambda x, *rest: sum(rest, x), *inputs), sum(inputs), atol=1e-5)


def test_an_affine_map_after_an_activation_joins_the_product():
    weight, x = noise(20, 9), noise(7, 9)
    layer = pk.Linear(weight)

    def network(x):
        return pk.hardswish(layer(x)) * 1.5 + 0.25

    z = x.astype(float) @ weight.T
    assert_close(run_native(network, x), z * np.clip(z + 3, 0, 6) / 6 * 1.5 + 0.25)
    assert steps_of(network, x.shape) == 1


def test_elementwise_steps_join_chains_of_bands():
    first, second = pk.Conv2d(noise(48, 1, 1, 8)), pk.Conv2d(noise(8, 3, 3, 48), padding="same", stride=2)
    x, gains = noise(2, 100, 100, 8), noise(2, 1, 1, 48)

    def network(x, gains):
        return second(pk.tanh(first(x) * gains))

    program = pk.compile(network, strict=True, threads=2)
    assert "chain of 3 steps" in str(program.explain(x, gains))
    assert_close(program(x, gains), network(x, gains))


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_arithmetic_matches_numpy(dtype):
    a, b = edge_pairs(dtype)
    names = ["add", "subtract", "multiply", "floor_divide", "mod", "fmod", "minimum", "maximum", *COMPARISONS]
    for name in [*names, "bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift"]:
        assert_same(run_native(getattr(pk, name), a, b), numpy_function(name)(a, b))
    for name in ["abs", "negate", "sign", "square", "bitwise_not"]:
        assert_same(run_native(getattr(pk, name), b), numpy_function(name)(b))
    assert_same(run_native(pk.pow, a, b[b >= 0]), a ** b[b >= 0])
    assert_same(run_native(pk.squared_difference, a, b), np.square(a - b))
    assert_same(run_native(pk.prelu, a, b), np.where(a < 0, a * b, a))
    assert_same(run_native(lambda x: pk.clamp(x, 1, 5), b), np.clip(b, 1, 5))
    assert_same(run_native(pk.relu, b), np.maximum(b, 0))
    assert_same(pk.add(a, b, activation="relu6"), np.clip(a + b, 0, 6))


def test_logic_matches_numpy():
    a, b = np.array([[False], [True]]), np.array([False, True])
    for name in ["logical_and", "logical_or", "logical_xor", "minimum", "maximum", *COMPARISONS]:
        assert_same(run_native(getattr(pk, name), a, b), numpy_function(name)(a, b))
    assert_same(run_native(lambda x: ~x, b), ~b)


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_special_values_behave_as_in_numpy(dtype, isa):
    b = np.array([0, 0.1, 0.5, 1, 2, 3, 7.5, 60000, np.inf, np.nan], dtype)
    b = np.concatenate([b, -b])
    a = b[:, None]
    exact = ["add", "subtract", "multiply", "divide", "mod", "fmod", "minimum", "maximum", "copysign"]
    for name in [*exact, *COMPARISONS]:
        assert_same(run_native(getattr(pk, name), a, b, isa=isa), numpy_function(name)(a, b))
    for name in ["pow", "atan2", "floor_divide"]:
        y, expected = run_native(getattr(pk, name), a, b, isa=isa), numpy_function(name)(a, b)
        np.testing.assert_allclose(y, expected, rtol=4 * np.finfo(dtype).eps)
    for name in ["isnan", "isinf", "sign", "abs", "negate", "ceil", "floor", "round", "trunc"]:
        y, expected = run_native(getattr(pk, name), b, isa=isa), numpy_function(name)(b)
        assert_same(y, expected)
        assert_same(np.signbit(y[y == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize("source", [*INTEGERS, np.bool_, np.float16, np.float32, ml_dtypes.bfloat16], ids=str)
def test_conversions_match_numpy(source):
    small = guarded(np.linspace(0, 127, 71).astype(source))
    for target in [*INTEGERS, np.bool_, np.float16, np.float32, np.float64, ml_dtypes.bfloat16]:
        is_whole = np.dtype(source).kind in "iu" and target is not ml_dtypes.bfloat16
        x = np.concatenate([small, edge_pairs(source)[1]]) if is_whole else small
        assert_same(run_native(partial(pk.convert, dtype=target), x), x.astype(target))


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("narrow", [np.float16, ml_dtypes.bfloat16])
def test_narrow_floats_convert_exactly(narrow, isa):
    every = np.arange(1 << 16, dtype=np.uint16).view(narrow)
    wide = every.astype(np.float32)
    assert_same(run_native(lambda x: x.astype(np.float32), every, isa=isa), wide)
    x = np.concatenate([wide, wide[1:] / 2 + wide[:-1] / 2, np.nextafter(wide, np.inf)])
    y = run_native(lambda x: x.astype(narrow), x, isa=isa)
    assert_same(y.astype(np.float32), x.astype(narrow).astype(np.float32))


def test_python_operators_work_on_traced_values():
    x, k = abs(noise(5, 7)) + 1, np.arange(1, 8, dtype=np.int32)
    arithmetic = [
        "add",
        "sub",
        "mul",
        "truediv",
        "floordiv",
        "mod",
        "pow",
        "eq",
        "ne",
        "lt",
        "le",
        "gt",
        "ge",
    ]
    cases = [
        *product(arithmetic, [x], [3, 0.75, x[0]]),
        *product(["and_", "or_", "xor", "lshift", "rshift"], [k], [3]),
    ]
    for name, data, other in cases:

        def both_ways(x, name=name, other=other):
            return getattr(operator, name)(x, other), getattr(operator, name)(other, x)

        for y, expected in zip(run_native(both_ways, data), both_ways(data), strict=True):
            np.testing.assert_allclose(y, expected, rtol=1e-6, strict=True)
    assert_same(run_native(lambda x: -abs(x), x), -x)


def test_scalars_take_the_type_of_the_array():
    halves, codes = np.ones(3, np.float16), np.arange(3, dtype=np.uint8)
    assert_same(pk.multiply(halves, 0.1), halves * 0.1)
    assert_same(pk.add(halves, 1e9), halves + np.float16("inf"))
    assert_same(pk.subtract(1, codes), 1 - codes)
    assert_same(pk.multiply(codes, 0.5), codes * 0.5)
    assert_same(pk.divide(codes, 256), codes / 256)
    assert_same(pk.where(codes > 0, halves, 0), np.float16([0, 1, 1]))
    assert_same(pk.add(halves, np.ones(3, np.float32)), np.float32([2, 2, 2]))


def test_scalars_combine_with_quantized_arrays():
    codes = pk.QuantizedArray(np.int8([2, -4]), 0.5, 0)
    assert_same(pk.add(codes, 0.25), np.float32([1.25, -1.75]))


def test_nan_is_not_lost():
    assert np.isnan(pk.relu(np.float32("nan")))
    assert_same(pk.minimum(np.float32([np.nan, 1]), 5), np.float32([np.nan, 1]))


@pytest.mark.parametrize("isa", ISAS)
def test_huge_arguments_saturate(isa):
    assert run_native(pk.sigmoid, np.float32([5e29, -5e29, 3e38]), isa=isa).tolist() == [1, 0, 1]


@pytest.mark.parametrize("isa", ISAS)
def test_inputs_may_end_at_an_unreadable_page(isa):
    program = pk.compile(lambda x: pk.where(x > 0, pk.exp(x), x), max_isa=isa, strict=True)
    for size, dtype in product(range(1, 71), (np.float32, np.float16)):
        x = noise(size, dtype=dtype)
        assert_close(program(guarded(x)), np.where(x > 0, np.exp(x, dtype=float), x))


def test_out_may_overlap_an_input():
    x = noise(100)
    expected = x[:-1] + x[1:]
    pk.add(x[:-1], x[1:], out=x[1:])
    assert_same(x[1:], expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: pk.clamp(x, 1, 0), "expected low <= high"),
        (lambda x: pk.clamp(x, np.nan), "lower bound is NaN"),
        (lambda x: pk.add(x, np.ones(4, np.float32)), "do not broadcast"),
        (lambda x: pk.exp(x.astype(np.int32)), "exp: the input has dtype int32"),
        (lambda x: pk.bitwise_and(x, x), "expected an integer type"),
        (lambda x: pk.where(x, x, x), "the condition has dtype float32"),
        (lambda x: pk.add(x.astype(np.int8), 1000), "does not fit int8"),
        (lambda x: pk.add(x, "1"), "expected an array of real numbers"),
        (lambda x: pk.less(x, x, activation="relu"), "takes none"),
        (lambda x: pk.gelu(x, "fast"), "expected 'none' or 'tanh'"),
        (lambda x: pk.elu(x, "1"), "expected a number"),
        (lambda x: pk.convert(x, complex), "expected a float, integer or bool type"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(pk.Error, match=message):
        call(np.ones(3, np.float32))


@pytest.mark.parametrize("name", ["less", "greater_equal", "equal", "not_equal"])
@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint64])
def test_integers_compare_with_scalars_beyond_their_range(name, dtype):
    x = np.array([np.iinfo(dtype).min, 0, 200, np.iinfo(dtype).max], dtype)
    for scalar in (-1, 200, 256, -(2**70), 2**64):
        assert_same(getattr(pk, name)(x, scalar), getattr(np, name)(x, scalar))
        assert_same(getattr(pk, name)(scalar, x), getattr(np, name)(scalar, x))


def test_clamp_keeps_large_integer_bounds_exact():
    assert pk.clamp(np.int64([2**60 + 1, 2**60 + 9]), 0, 2**60 + 3).tolist() == [2**60 + 1, 2**60 + 3]
    assert pk.clamp(np.float32([1, 2**61]), 0, 2**60 + 3).tolist() == [1, 2**60]


@pytest.mark.parametrize("name", ["floor_divide", "mod", "fmod"])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_division_at_the_limits(name, dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    b = np.array([least, least + 1, -7, -2, -1, 0, 1, 2, 7, most // 3, most - 1, most], dtype)
    with np.errstate(all="ignore"):
        assert_same(getattr(pk, name)(b[:, None], b), getattr(np, name)(b[:, None], b))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int16])
def test_small_whole_powers(dtype):
    x = np.arange(-12, 12).astype(dtype)
    for exponent in (2, 3):
        assert_same(pk.pow(x, exponent), x**exponent)
