import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from support import floats, isas, laid_out, layouts, noise, run_native, thread_counts

import pykernels as pk
from pykernels.testing import assert_close


@given(
    st.lists(st.integers(1, 20), max_size=2),
    st.integers(1, 70),
    st.integers(1, 200),
    floats,
    isas,
    thread_counts,
    layouts,
)
def test_matches_numpy(batch, inputs, outputs, dtype, isa, threads, layout):
    x, weight, bias = (
        noise(*batch, inputs, dtype=dtype),
        noise(outputs, inputs, dtype=dtype),
        noise(outputs, dtype=dtype),
    )
    y = run_native(pk.Linear(laid_out(weight, layout), bias), laid_out(x, layout), isa=isa, threads=threads)
    assert_close(y, x.astype(float) @ weight.T + bias)


def test_long_rows_are_split_without_changing_the_result():
    x, weight = noise(300, 2500), noise(130, 2500)
    y = pk.Linear(weight, threads=1)(x)
    assert_close(y, x.astype(float) @ weight.T, 1e-5)
    np.testing.assert_array_equal(pk.Linear(weight, threads=4)(x), y)


def test_empty_inner_dimension_gives_the_bias():
    assert pk.Linear(np.ones((3, 0)), [1, 2, 3])(np.ones((2, 0))).tolist() == [[1, 2, 3]] * 2


def test_float64_is_converted_to_float32():
    assert pk.Linear(np.ones((3, 2)))(np.ones(2)).dtype == np.float32
    assert pk.Linear(np.ones((3, 2), np.float16))(np.ones(2)).dtype == np.float32


@pytest.mark.parametrize("algorithm", ["gemm", "unpacked"])
@given(
    shape=st.tuples(st.integers(1, 9), st.integers(1, 150), st.integers(1, 300)),
    transposed=st.booleans(),
    dtype=floats,
    isa=isas,
    threads=thread_counts,
)
def test_weights_given_at_run_time(algorithm, shape, transposed, dtype, isa, threads):
    rows, inputs, outputs = shape
    x, weight, bias, residual = (
        noise(*shape, dtype=dtype, seed=seed)
        for seed, shape in enumerate([(rows, inputs), (outputs, inputs), (outputs,), (rows, outputs)])
    )
    net = pk.compile(
        lambda x, weight, bias, residual: pk.relu(pk.linear(x, weight, bias) + residual),
        algorithm=algorithm,
        max_isa=isa,
        threads=threads,
        strict=True,
    )
    y = net(x, laid_out(weight, "transposed" if transposed else "dense"), bias, residual)
    assert_close(
        y, np.maximum(x.astype(float) @ weight.T + bias + residual, 0), None if dtype == np.float16 else 1e-5
    )


@settings(max_examples=120)
@given(
    mutually_broadcastable_shapes(signature=np.matmul.signature, min_side=0, max_side=19, max_dims=2),
    floats,
    st.tuples(layouts, layouts),
    st.booleans(),
    isas,
    thread_counts,
)
def test_matmul(shapes, dtype, layout, is_constant, isa, threads):
    a, b = (
        laid_out(noise(*shape, dtype=dtype, seed=seed), layout[seed])
        for seed, shape in enumerate(shapes.input_shapes)
    )
    if is_constant:
        y = run_native(lambda a: a @ b, a, isa=isa, threads=threads)
    else:
        y = run_native(pk.matmul, a, b, isa=isa, threads=threads)
    assert y.dtype == dtype
    assert_close(y, a.astype(float) @ b, None if dtype == np.float16 else 1e-5)


def test_long_dot_products_with_reversed_rows():
    a, b = noise(70, 40_000), noise(40_000)
    assert_close(pk.matmul(b, a[::-1].T), a[::-1].astype(float) @ b, 1e-5)
    assert_close(pk.matmul(a, b), a.astype(float) @ b, 1e-5)


@pytest.mark.parametrize("shape", [(30, 40), (2, 30, 40)])
def test_a_constant_right_side_is_packed_once(shape):
    b = noise(*shape)
    assert len(pk.compile(lambda a: pk.relu(a @ b)).explain((2, 20, 30)).steps) == 1


def test_an_array_on_the_left_of_a_traced_value():
    a, b = noise(3, 4), noise(4, 5)
    assert_close(run_native(lambda b: a @ b, b), a.astype(float) @ b)


def test_matmul_names_shapes_that_do_not_meet():
    with pytest.raises(pk.ArgumentError, match=r"\(2, 3\) and \(4, 5\)"):
        pk.matmul(noise(2, 3), noise(4, 5))


def test_unpacked_products_do_not_depend_on_the_thread_count():
    x, weight = noise(1001, 300), noise(7, 300)
    one, three = (pk.compile(pk.linear, algorithm="unpacked", threads=count)(x, weight) for count in (1, 3))
    np.testing.assert_array_equal(one, three)
