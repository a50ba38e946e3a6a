from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, valid_tuple_axes
from scipy.special import softmax
from support import floats, isas, laid_out, layouts, noise, run_native

import pykernels as pk
from pykernels.testing import assert_close

shapes = array_shapes(max_dims=4, max_side=19)


@given(st.data(), shapes, st.booleans(), floats, isas, layouts)
def test_mean_matches_numpy(data, shape, keepdims, dtype, isa, layout):
    x, axes = abs(noise(*shape, dtype=dtype)), data.draw(valid_tuple_axes(len(shape)))
    y = run_native(lambda x: pk.mean(x, axes, keepdims=keepdims), laid_out(x, layout), isa=isa)
    assert_close(y, x.mean(axes, float, keepdims=keepdims))


@given(st.data(), shapes, floats, isas, layouts)
def test_softmax_matches_scipy(data, shape, dtype, isa, layout):
    x, axis = noise(*shape, dtype=dtype), data.draw(st.integers(-len(shape), len(shape) - 1))
    assert_close(
        run_native(lambda x: pk.softmax(x, axis), laid_out(x, layout), isa=isa),
        softmax(x.astype(float), axis),
    )
