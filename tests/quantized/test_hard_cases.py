"""Inputs of kinds that have broken other libraries."""

import numpy as np
import pytest

import pykernels as pk
from pykernels.testing import guarded
from tests.quantized.arithmetic import run
from tests.support import ISAS

pytestmark = pytest.mark.parametrize("isa", ISAS)


def unit(values, dtype=np.int8, scale=1):
    return pk.QuantizedArray(np.array(values, dtype), scale)


def on_every_path(x, weight, bias, target, isa):
    """A weight of one value, as a linear layer and as a depthwise convolution."""

    def filled(*shape):
        return pk.QuantizedArray(np.full(shape, weight.values), weight.quantization)

    image = pk.QuantizedArray(np.tile(x.values[:, None], (1, 1, 1, 2)), x.quantization)
    column = pk.QuantizedArray(x.values[:, None], x.quantization)
    yield run(pk.Linear(filled(1, 1), [bias]), column, out=target, isa=isa)[:, 0]
    yield run(pk.Conv2d(filled(2, 1, 1, 1), [bias] * 2, groups=2), image, out=target, isa=isa)[0, 0, :, 1]


@pytest.mark.parametrize("rows", [1, 8])
def test_sums_do_not_saturate_at_16_bits(isa, rows):
    a, b = unit(np.full((rows, 4), 255), np.uint8), unit(np.full((4, 1), 127))
    assert run(pk.matmul, a, b, isa=isa).tolist() == [[129540]] * rows


def test_requantization_scales_above_one(isa):
    for y in on_every_path(unit([3], scale=0.5), unit(5, scale=2), 0, pk.Quantization(0.25), isa):
        assert y.tolist() == [60]
    for y in on_every_path(unit([100, 0, -100]), unit(100), 0, pk.Quantization(1e-12), isa):
        assert y.tolist() == [127, 0, -128]


def test_a_bias_too_large_for_int32(isa):
    for y in on_every_path(
        unit([0], scale=0.5), pk.quantize(1e-7, symmetric=True), 5, pk.Quantization(0.1), isa
    ):
        assert y.tolist() == [50]


def test_sums_are_rounded_once(isa):
    for y in on_every_path(unit([1, 5]), unit(1), 0, pk.Quantization(4), isa):
        assert y.tolist() == [0, 1]


def test_limits_and_ties(isa):
    x = np.tile(np.float32([-200, 0.5, 1.5, 2.5, -0.75, 5e9]), 7)
    assert run(lambda x: pk.quantize(x, 1).values, x, isa=isa).tolist() == [-128, 0, 2, 2, -1, 127] * 7


def test_sums_that_would_overflow_int32(isa):
    x, weight = unit(np.full((1, 2**17), 255), np.uint8), unit(np.full((1, 2**17), -128))
    for y in (run(pk.Linear(weight), x, isa=isa), run(pk.linear, x, weight, isa=isa)):
        np.testing.assert_allclose(y, [[-255 * 2.0**24]], rtol=1e-6)


def test_an_empty_inner_dimension_gives_the_bias(isa):
    layer = pk.Linear(unit(np.zeros((3, 0))), [1, 2, 3])
    assert run(layer, unit(np.zeros((2, 0))), out=pk.Quantization(1), isa=isa).tolist() == [[1, 2, 3]] * 2


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_inputs_that_end_at_an_unreadable_page(isa, dtype):
    for size in (1, 2, 3, 5, 31, 70):
        x = pk.QuantizedArray(guarded(np.ones((1, 1, 1, size)), dtype), 1)
        conv = pk.Conv2d(unit(np.ones((1, 3, 3, size))), padding=1)
        assert run(conv, x, out=pk.Quantization(1), isa=isa).item() == size
