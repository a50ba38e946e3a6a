"""A layer pickles as the public call that makes it."""

import io
import pickle

import numpy as np
import pytest

import pykernels as pk
from pykernels.testing import assert_close
from tests.support import noise

CONVOLUTIONS = [f"{family}{rank}d" for family in ("Conv", "ConvTranspose") for rank in (1, 2, 3)]


class PublicOnly(pickle.Unpickler):
    def find_class(self, module, name):
        assert not module.startswith("pykernels") or (module, name) == ("pykernels", "unpickle")
        return super().find_class(module, name)


def assert_round_trip(layer, x):
    unused, y = pickle.dumps(layer), layer(x)
    assert len(pickle.dumps(layer)) == len(unused)
    remade = PublicOnly(io.BytesIO(unused)).load()
    assert (type(remade), remade.options) == (type(layer), layer.options)
    np.testing.assert_array_equal(remade(x), y, strict=True)


@pytest.mark.parametrize("weights", [None, "int8", "uint8", "int4", "uint2"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_linear(weights, dtype):
    layer = pk.Linear(noise(9, 40, dtype=dtype), bias=noise(9), weights=weights, activation="relu", threads=1)
    assert_round_trip(layer, noise(3, 40, dtype=dtype))


@pytest.mark.parametrize("name", CONVOLUTIONS)
@pytest.mark.parametrize("weights", [None, "int8"])
def test_convolutions(name, weights):
    rank, stride = int(name[-2]), [2] * int(name[-2])
    layer = getattr(pk, name)(noise(40, *[2] * rank, 4), stride=stride, padding="same", weights=weights)
    stride[0] = 1  # the layer has its own copy
    assert_round_trip(layer, noise(1, *[4] * rank, 4))


@pytest.mark.parametrize(
    "options",
    [
        {"algorithm": "strassen"},
        {"kernel": "strassen_input_level1_portable"},
        {"tuning": [{"machine": "any", "node": "any", "algorithm": "strassen", "kernel": None}]},
    ],
)
def test_a_stored_choice_of_strassen_is_dropped(options):
    x, weight = noise(64, 256), noise(256, 256, seed=1)
    layer = pk.unpickle(1, "Linear", (weight,), options)
    assert_close(layer(x), x.astype(float) @ weight.T, 1e-5)
    assert b"strassen" not in pickle.dumps(layer)
