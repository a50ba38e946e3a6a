"""Quantized arrays going into and out of calls, which are confirmed in C once they repeat."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pykernels as pk
from pykernels.program.program import Program

FINE, COARSE = pk.Quantization(0.5, 1), pk.Quantization(2, -3)
X = np.arange(-12, 12, 2, dtype=np.float32).reshape(3, 4)


def assert_holds(y, expected, quantization):
    assert y.quantization == quantization
    assert_array_equal(pk.dequantize(y), expected)


def test_repeated_calls_notice_every_change_of_operand():
    fine, coarse = pk.quantize(X, FINE), pk.quantize(X, COARSE)
    other, out = pk.quantize(-X, FINE), pk.quantize(0 * X, COARSE)
    turned = pk.QuantizedArray(np.asfortranarray(fine.values), FINE)
    changes = [
        lambda: assert_holds(pk.add(fine, other, out=FINE), 0 * X, FINE),
        lambda: assert_holds(pk.add(fine, coarse, out=FINE), 2 * X, FINE),
        lambda: assert_holds(pk.add(fine, turned, out=FINE), 2 * X, FINE),
        lambda: assert_holds(pk.add(fine, X, out=FINE), 2 * X, FINE),
        lambda: assert_holds(pk.add(fine, fine, out=COARSE), 2 * X, COARSE),
        lambda: assert_holds(pk.add(fine, fine, out=out), 2 * X, COARSE),
        lambda: assert_array_equal(pk.add(fine, fine), 2 * X),
        lambda: assert_array_equal(pk.add(fine.values, fine.values), 2 * fine.values),
    ]
    for change in changes * 3:
        results = [pk.add(fine, fine, out=FINE) for _ in range(3)]
        assert not np.shares_memory(results[1].values, results[2].values)
        assert_holds(results[2], 2 * X, FINE)
        change()


def test_a_repeated_call_is_confirmed_without_the_general_path(monkeypatch):
    x = pk.quantize(X, 0.5, 1)
    for _ in range(200):  # where other shapes came before, it takes many calls to earn an exact plan
        pk.add(x, x, out=COARSE)
    monkeypatch.delattr(Program, "_call_generally")
    y = pk.add(x, pk.QuantizedArray(x.values, 0.5, 1), out=pk.Quantization(2, -3))
    monkeypatch.undo()
    assert_holds(y, 2 * X, COARSE)


def test_out_may_be_an_input():
    total, x = pk.quantize(0 * X, FINE), pk.quantize(X, COARSE)
    for _ in range(4):
        assert pk.add(total, x, out=total) is total
    assert_holds(total, 4 * X, FINE)


def test_a_compiled_function_returns_quantized_arrays():
    function = pk.compile(lambda x: (pk.quantize(x, FINE), x + 1))
    for call in [*[lambda: function(X)] * 3, function.bind(X), lambda: pk.compile(lambda x: function(x))(X)]:
        codes, floats = call()
        assert_holds(codes, X, FINE)
        assert_array_equal(floats, X + 1)
    assert "Quantize" in str(function.explain(X.shape))
    for _ in range(3):
        out = pk.quantize(0 * X, FINE), 0 * X
        assert function(X, out=out)[0] is out[0]
        assert_holds(out[0], X, FINE)
    with pytest.raises(pk.Error, match="out has Quantization"):
        function(X, out=(pk.quantize(X, COARSE), 0 * X))


@pytest.mark.parametrize("given", [np.asarray, lambda x: pk.quantize(x, FINE)])
def test_a_result_may_take_its_scale_from_a_shape(given):
    function = pk.compile(lambda x: pk.add(x, x, out=FINE if len(x) == 3 else COARSE))
    for rows in (3, 2, 3, 3, 2, 2, 3):
        assert_holds(function(given(X[:rows])), 2 * X[:rows], FINE if rows == 3 else COARSE)


def test_conversions_and_lookup_take_a_quantization_as_out():
    x, table = pk.quantize(X, out=FINE), np.arange(256).astype(np.int8)
    assert_holds(x, X, FINE)
    assert_holds(pk.requantize(x, out=COARSE), X, COARSE)
    assert_holds(pk.lookup(x, table, out=FINE), X, FINE)
    assert_holds(pk.compile(lambda x: pk.lookup(x, table, out=FINE))(x), X, FINE)


def test_a_constant_of_higher_rank_widens_the_result_of_a_table():
    codes, half = pk.Quantization(0.5, 1), np.full((1, 1, 1), 0.5, np.float32)
    scaled = pk.compile(lambda x: pk.quantize(pk.dequantize(x) * half, codes))
    assert pk.dequantize(scaled(pk.quantize(np.float32([2, -6]), codes))).tolist() == [[[1, -3]]]
