import numpy as np
from hypothesis import given
from hypothesis import strategies as st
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


def test_float64_is_converted_to_the_operators_type():
    assert pk.Linear(np.ones((3, 2)))(np.ones(2)).dtype == np.float32
    assert pk.Linear(np.ones((3, 2), np.float16))(np.ones(2)).dtype == np.float16
