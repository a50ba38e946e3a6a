"""Products flush subnormals, which make some CPUs a hundred times slower. Other functions keep them."""

import numpy as np
import pytest
from support import ISAS, noise, run_native

import pykernels as pk

TINY = noise(2, 6, 6, 37) * np.float32(1e-39)
OTHER = TINY[::-1].copy()


def windows(x):
    return x.reshape(2, 3, 2, 3, 2, 37)


KEEPERS = {
    "log": (lambda a, b: pk.log(pk.abs(a)), lambda a, b: np.log(abs(a))),
    "divide": (pk.divide, np.divide),
    "rsqrt": (lambda a, b: pk.rsqrt(pk.abs(a - b)), lambda a, b: abs(a - b) ** -0.5),
    "pow": (lambda a, b: pk.pow(pk.abs(a), -0.25), lambda a, b: abs(a) ** -0.25),
    "sign": (lambda a, b: pk.sign(a), lambda a, b: np.sign(a)),
    "less": (pk.less, np.less),
    "equal": (lambda a, b: pk.equal(a, 0), lambda a, b: a == 0),
    "floor": (lambda a, b: pk.floor(a) + pk.ceil(b), lambda a, b: np.floor(a) + np.ceil(b)),
    "maximum": (pk.maximum, np.maximum),
    "relu": (lambda a, b: pk.relu(a), lambda a, b: np.maximum(a, 0)),
    "to bool": (lambda a, b: pk.convert(a, bool), lambda a, b: a != 0),
    "to float64": (lambda a, b: pk.convert(a, np.float64), lambda a, b: a),
    "sum": (lambda a, b: pk.sum(a, 1), lambda a, b: a.sum(1)),
    "max": (lambda a, b: pk.max(a, -1), lambda a, b: a.max(-1)),
    "argmax": (lambda a, b: pk.argmax(a, -1), lambda a, b: a.argmax(-1)),
    "max pool": (lambda a, b: pk.max_pool2d(a, 2), lambda a, b: windows(a).max((2, 4))),
    "average pool": (lambda a, b: pk.avg_pool2d(pk.abs(a), 2), lambda a, b: windows(abs(a)).mean((2, 4))),
}


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("name", KEEPERS)
def test_functions_keep_subnormals(name, isa):
    function, truth = KEEPERS[name]
    y = run_native(function, TINY, OTHER, isa=isa)
    np.testing.assert_allclose(y, truth(TINY.astype(float), OTHER.astype(float)), rtol=1e-5, atol=1e-45)


def test_eager_calls_keep_subnormals():
    assert pk.log(np.float32([1e-40]))[0] == pytest.approx(-92.1034, abs=1e-4)
    assert pk.divide(np.float32([1e-39]), np.float32([1e-39]))[0] == 1


@pytest.mark.parametrize(("algorithm", "threads"), [(None, 1), (None, 3), ("sparse", 1), ("sparse", 3)])
def test_steps_between_products_keep_subnormals(algorithm, threads):
    first, second = pk.Conv2d(np.zeros((48, 1, 1, 8)), np.ones(48)), pk.Conv2d(np.ones((8, 1, 1, 48)) / 48)
    network = pk.compile(
        lambda x, tiny: second(pk.log(first(x) * tiny)), algorithm=algorithm, threads=threads, strict=True
    )
    y = network(noise(2, 100, 100, 8), np.full((2, 1, 1, 48), 1e-40, np.float32))
    np.testing.assert_allclose(y, -92.1034, rtol=1e-5)


def test_the_exponentials_of_a_product_may_be_subnormal():
    layer, x = pk.Linear(np.eye(3, dtype=np.float32)), np.float32([-90, -91, -92])
    y = run_native(lambda x: pk.log(pk.sum(pk.exp(layer(x)))), x)
    assert y == pytest.approx(np.log(np.exp(x.astype(float)).sum()))


@pytest.mark.parametrize("isa", ISAS)
def test_normalization_of_inputs_whose_squares_are_subnormal(isa):
    x = noise(5, 37)
    y = run_native(lambda x: pk.layer_norm(x, epsilon=0), x * np.float32(1e-20), isa=isa)
    np.testing.assert_allclose(y, (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True), atol=1e-4)


def test_quantization_of_subnormals():
    x = np.float32([-2, 0, 1, 253]) * np.float32(2.0**-140)
    codes, scale, zero_point = pk.dynamic_quantize(x[None], "uint8")
    assert (codes.tolist(), scale.item(), zero_point.item()) == ([[0, 2, 3, 255]], 2.0**-140, 2)
    fixed = pk.quantize(np.float32([-1e-38, 1e-38, 1e-39]), 1.2e-38, 0, "int8")
    np.testing.assert_array_equal(fixed.values, [-1, 1, 0])


@pytest.mark.parametrize(
    ("algorithm", "taps", "groups"),
    [("pointwise", 1, 1), ("indirect", 3, 1), ("winograd_4x4", 3, 1), ("sparse", 1, 1), (None, 3, 32)],
)
def test_convolutions_flush_subnormal_weights(algorithm, taps, groups):
    weight = np.full((32, taps, taps, 32 // groups), 1e-40, np.float32)
    layer = pk.Conv2d(weight, padding="same", groups=groups, algorithm=algorithm)
    assert not layer(np.full((1, 12, 12, 32), 1e10)).any()
