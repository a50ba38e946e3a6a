import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from support import floats, isas, laid_out, layouts, noise, run_native

import pykernels as pk
from pykernels.testing import assert_close


@given(mutually_broadcastable_shapes(num_shapes=2, max_dims=4, max_side=19), floats, isas, layouts, layouts)
def test_add_and_clamp_match_numpy(shapes, dtype, isa, a_layout, b_layout):
    a, b = (noise(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes.input_shapes))
    total, clamped = run_native(
        lambda a, b: (a + b, pk.clamp(a, -0.5, 1)), laid_out(a, a_layout), laid_out(b, b_layout), isa=isa
    )
    assert_close(total, a.astype(float) + b)
    np.testing.assert_array_equal(clamped, np.clip(a, -0.5, 1))


def test_relu_keeps_nan():
    assert np.isnan(pk.relu(np.float32("nan")))


@pytest.mark.parametrize("bounds", [(1, 0), (np.nan, 1)])
def test_bad_clamp_range_is_refused(bounds):
    with pytest.raises(pk.ArgumentError, match="clamp"):
        pk.clamp(np.ones(3), *bounds)
