"""An output depends only on the inputs that define it, whatever lies beside them."""

import numpy as np

import pykernels as pk
from tests.support import noise


def test_a_huge_feature_of_a_linear_layer_leaves_the_others_alone():
    x, weight = noise(64, 768), noise(768, 768, seed=1) / np.float32(768**0.5)
    before = pk.Linear(weight)(x)
    weight[7] *= 1e6
    y = np.delete(pk.Linear(weight)(x), 7, axis=1)
    np.testing.assert_array_equal(y, np.delete(before, 7, axis=1))
    np.testing.assert_allclose(y, np.delete(x.astype(float) @ weight.T, 7, axis=1), rtol=0, atol=1e-5)
