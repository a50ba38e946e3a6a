import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pykernels as pk
from tests.quantized.arithmetic import activations, f32, quantization, run, seeds, weights
from tests.support import ISAS, floats, isas, laid_out, layouts, noise

RANGES = {
    "int8": (-128, 127),
    "uint8": (0, 255),
    "int16": (-32768, 32767),
    "uint16": (0, 65535),
    "int4": (-8, 7),
    "uint2": (0, 3),
}
granularities = st.sampled_from(
    [{}, {"axis": 0}, {"axis": -1}, {"axis": 1, "block_size": 4}, {"axis": -1, "block_size": 32}]
)


def spread(parameter, q, shape):
    if q.block_size:
        return np.repeat(parameter, q.block_size, q.axis).take(range(shape[q.axis]), q.axis)
    return parameter.reshape([-1 if axis == q.axis else 1 for axis in range(len(shape))])


@given(st.sampled_from(list(RANGES)), granularities, st.booleans(), floats, layouts, isas, seeds)
def test_round_trip(name, granularity, symmetric, dtype, layout, isa, seed):
    x = laid_out(noise(3, 10, 70, dtype=dtype, seed=seed) + dtype(0.5), layout)
    y = pk.quantize(x, dtype=name, symmetric=symmetric, **granularity)
    q = y.quantization
    scale, zero_point = spread(q.scale, q, x.shape), spread(q.zero_point, q, x.shape).astype(int)
    expected = np.clip(np.rint(f32(x) / scale) + zero_point, *RANGES[name])
    np.testing.assert_array_equal(y.values, expected)
    np.testing.assert_array_equal(run(lambda x: pk.quantize(x, q).values, x, isa=isa), expected)
    restored = f32(expected - zero_point) * scale
    assert (abs(restored - x) <= 0.51 * scale).all()
    np.testing.assert_array_equal(pk.dequantize(y, dtype), restored.astype(dtype))
    np.testing.assert_array_equal(run(pk.dequantize, y, isa=isa), restored)


@given(granularities, granularities, st.sampled_from(["int8", "uint8", "int4"]))
def test_requantize(source, target, name):
    x = pk.quantize(noise(3, 10, 70), dtype="uint8", **source)
    q = pk.quantize(noise(3, 10, 70, seed=1), dtype=name, **target).quantization
    np.testing.assert_array_equal(pk.requantize(x, q).values, pk.quantize(pk.dequantize(x), q).values)


@pytest.mark.parametrize("isa", ISAS)
def test_quotients_beside_every_tie_round_as_a_true_division(rng, isa):
    mantissas = [1, 1 + 2**-23, 2 - 2**-23, *rng.uniform(1, 2, 997)]
    scales = f32(mantissas * 2.0 ** rng.integers(-100, 100, 1000))[:, None]
    ties = f32(np.arange(-127.5, 128) * scales)
    x = np.hstack([(ties.view(np.int32) + np.int32(ulps)).view(np.float32) for ulps in range(-2, 3)])
    x = np.hstack([x, np.tile(f32([np.inf, -np.inf, np.nan, 3e38]), (1000, 16))])
    x = np.hstack(
        [x, np.roll(x, 4, 1), np.roll(x, 8, 1), np.roll(x, 16, 1)]
    )  # vectors take turns at two methods
    with np.errstate(over="ignore"):
        expected = np.nan_to_num(np.rint(x / scales)).clip(-128, 127)
    y = pk.compile(lambda x: pk.quantize(x, scales.ravel()), max_isa=isa)(x)
    assert np.array_equal(y.values, expected)


def test_data_without_a_range():
    assert not pk.dequantize(pk.quantize(np.zeros((2, 3)), axis=0)).any()
    assert pk.quantize(np.zeros((0, 3)), axis=1).shape == (0, 3)
    assert pk.quantize([np.nan, np.inf, -np.inf], 1, 5).values.tolist() == [5, 127, -128]


def test_out_bind_explain_and_pickle(rng):
    x, target = activations(rng, (3, 8), np.int8), quantization(rng, np.uint8)
    layer = pk.Linear(weights(rng, (5, 8), np.int8, "symmetric"))
    expected, out = layer(x, out=target), pk.QuantizedArray(np.zeros((3, 5), np.uint8), target)
    assert layer(x, out=out) is out
    np.testing.assert_array_equal(out.values, expected.values)
    step = layer.bind(x, out=out)
    x.values[...] = x.zero_point
    assert (step().values == target.zero_point).all()
    assert "gemm_int8" in str(layer.explain(x, out=target))
    layer, x, target = pickle.loads(pickle.dumps((layer, x, target)))
    assert (layer(x, out=target).values == target.zero_point).all()


def test_a_float_operator_can_give_codes():
    x, target = noise(4, 9), pk.Quantization(1 / 256, 0, "uint8")
    np.testing.assert_array_equal(pk.softmax(x, out=target).values, pk.quantize(pk.softmax(x), target).values)


CODES, TABLE = np.zeros((2, 3), np.int8), np.arange(256).astype(np.int8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        *[
            (lambda scale=scale: pk.Quantization(scale), "a scale is")
            for scale in (0, -1, np.inf, np.nan, 1e-45, 1e99, [1, 0])
        ],
        (lambda: pk.Quantization(1, 128), "zero point is 128; expected -128 to 127"),
        (lambda: pk.Quantization(1, -1, "uint8"), "zero point is -1"),
        (lambda: pk.Quantization(1, 1, "int32"), "zero point is 1"),
        (lambda: pk.Quantization(1, 0.5), "whole numbers"),
        (lambda: pk.Quantization(1, 0, "int3"), "int3"),
        (lambda: pk.Quantization([1, 1], [0, 0, 0]), "zero_point has shape"),
        (lambda: pk.QuantizedArray(CODES, [1, 1, 1]), r"scale has shape \(3,\)"),
        (lambda: pk.QuantizedArray(CODES, [1, 1], axis=2), "axis is 2"),
        (
            lambda: pk.QuantizedArray(CODES, np.ones((2, 1)), axis=1, block_size=2),
            r"expected one value or \(2, 2\)",
        ),
        (lambda: pk.QuantizedArray(f32(CODES), 1), "float32"),
        (lambda: pk.QuantizedArray(CODES + 8, 1, bits=4), "a code is 8"),
        (lambda: pk.quantize(f32(CODES), [1, 1, 1]), "scale has shape"),
        (lambda: pk.quantize([np.nan]), "no range"),
        (lambda: pk.quantize([1], zero_point=1), "without a scale"),
        (lambda: pk.quantize([1], pk.Quantization(1), 3), "pass it alone"),
        (lambda: pk.quantize([1], pk.Quantization(1), dtype="uint8"), "pass it alone"),
        (lambda: pk.QuantizedArray(CODES, pk.Quantization(1), 3), "pass it alone"),
        (lambda: pk.QuantizedArray(CODES, pk.Quantization(1), bits=4), "pass it alone"),
        (lambda: pk.quantize([1], 1, dtype="uint8", symmetric=True), "symmetric is for choosing"),
        (lambda: pk.quantize([1], dtype=CODES), "the codes' type"),
        (lambda: pk.dequantize(pk.QuantizedArray(CODES, 1), CODES), "expected float32"),
        (lambda: pk.compile(lambda x: pk.QuantizedArray(x, [1, 1, 1]))(CODES), "scale has shape"),
        (lambda: pk.compile(lambda x: pk.Quantization(1))(CODES), "result is Quantization"),
        (
            lambda: pk.lookup(CODES, pk.QuantizedArray(TABLE, 1), out=pk.QuantizedArray(+CODES, 2)),
            "same as out",
        ),
        (lambda: pk.lookup(TABLE, pk.QuantizedArray(TABLE, np.ones(256))), "expected one scale"),
        (lambda: pk.lookup(CODES, TABLE, out=pk.Quantization(1, 0, "int4")), "an entry is 8"),
        (lambda: pk.dequantize(CODES), "expected a QuantizedArray"),
        (lambda: pk.requantize(pk.QuantizedArray(CODES, 1)), "either a scale"),
        (lambda: pk.lookup(CODES, CODES), r"expected \(256,\)"),
        (lambda: pk.lookup(f32(CODES), np.zeros(256, np.int8)), "expected int8 or uint8"),
        (lambda: pk.relu(pk.QuantizedArray(CODES, 1), out=pk.Quantization([1, 1, 1])), "scale has shape"),
        (lambda: pk.relu(pk.Quantization(1)), "can only be `out`"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(pk.Error, match=message):
        call()
