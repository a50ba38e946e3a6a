"""Subnormal weights would make some CPUs a hundred times slower, so every method treats them as zeros."""

import numpy as np
import pytest

import pykernels as pk


@pytest.mark.parametrize(
    ("algorithm", "taps", "groups"),
    [("pointwise", 1, 1), ("indirect", 3, 1), ("winograd_4x4", 3, 1), ("sparse", 1, 1), (None, 3, 32)],
)
def test_convolutions_flush_subnormal_weights(algorithm, taps, groups):
    weight = np.full((32, taps, taps, 32 // groups), 1e-40, np.float32)
    layer = pk.Conv2d(weight, padding="same", groups=groups, algorithm=algorithm)
    assert not layer(np.full((1, 12, 12, 32), 1e10)).any()
