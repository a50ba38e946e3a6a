"""Dynamic quantization and low-bit weights, against the formulas of docs/low-bit.md in float64."""

import gc
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pykernels as pk
from pykernels.testing import assert_close
from tests.support import ISAS, isas, laid_out, layouts, noise, run_native, thread_counts


def by_range(x, axes=-1):
    """What x stands for as asymmetric 8-bit codes."""
    x = x.astype(np.float32)
    least, greatest = x.min(axes, keepdims=True, initial=0), x.max(axes, keepdims=True, initial=0)
    scale = np.where(greatest > least, (greatest - least) / np.float32(255), np.float32(1))
    zero_point = np.rint(-least / scale)
    return (np.clip(np.rint(x / scale) + zero_point, 0, 255) - zero_point).astype(float) * scale


def by_blocks(x, block):
    """What x stands for as symmetric 8-bit codes with a power of two for each block."""
    parts = np.split(x.astype(float), range(block, x.shape[-1], block), -1)
    scales = [2.0 ** np.frexp(abs(part).max(-1, keepdims=True) / 127)[1] for part in parts]
    return np.concatenate(
        [np.rint(part / scale) * scale for part, scale in zip(parts, scales, strict=True)], -1
    )


def relative_error(y, expected):
    return np.linalg.norm(y - expected) / np.linalg.norm(expected)


@given(
    st.lists(st.integers(0, 9), max_size=2),
    st.integers(0, 200),
    st.sampled_from(["int8", "uint8"]),
    layouts,
    isas,
    thread_counts,
)
def test_dynamic_quantize(batch, length, dtype, layout, isa, threads):
    x = noise(*batch, length) + np.float32(length % 3)
    codes, scale, zero_point = run_native(
        lambda x: pk.dynamic_quantize(x, dtype), laid_out(x, layout), isa=isa, threads=threads
    )
    assert (codes.dtype, zero_point.dtype, scale.shape) == (dtype, dtype, (*batch, 1))
    np.testing.assert_array_equal((codes.astype(float) - zero_point) * scale, by_range(x))


def test_dynamic_quantize_at_the_limits_of_float32():
    x = np.array([[3e38, -3e38], [1e-37, 0], [np.inf, 1], [np.nan, 1]], np.float32)
    codes, scale, zero_point = pk.dynamic_quantize(x)
    restored = (codes.astype(float) - zero_point) * scale
    assert (abs(restored - x)[:2] <= scale[:2]).all()
    assert np.isnan(restored[2:]).all()


@given(
    st.lists(st.integers(0, 15), max_size=2),
    st.integers(1, 150),
    st.integers(1, 150),
    st.sampled_from(["int8", "uint8"]),
    st.sampled_from([None, 0]),
    layouts,
    isas,
    thread_counts,
)
def test_int8_linear(batch, inputs, outputs, dtype, axis, layout, isa, threads):
    weight = pk.quantize(noise(outputs, inputs) + 0.5, dtype=dtype, axis=axis, symmetric=dtype == "int8")
    x, bias, residual = noise(*batch, inputs, seed=1) + 1, noise(outputs), noise(*batch, outputs, seed=2)
    layer = pk.Linear(weight, bias)
    y = run_native(
        lambda x, r: pk.relu(layer(x) + r), laid_out(x, layout), residual, isa=isa, threads=threads
    )
    assert_close(y, np.maximum(by_range(x) @ pk.dequantize(weight).T + bias + residual, 0), 1e-5)


@given(
    st.lists(st.integers(0, 15), max_size=2),
    st.integers(1, 128),
    st.integers(1, 80),
    st.sampled_from(["int2", "uint2", "int4", "uint4", "int8", "uint8"]),
    st.sampled_from([0, 1, 5, 16, 32, 48, 512]),
    layouts,
    isas,
    thread_counts,
)
def test_low_bit_linear(batch, inputs, outputs, dtype, block, layout, isa, threads):
    block = block or 7 * dtype.endswith("8")
    weight = pk.quantize(
        noise(outputs, inputs), dtype=dtype, axis=int(block > 0), block_size=block, symmetric=dtype[0] == "i"
    )
    x, bias, residual = noise(*batch, inputs, seed=1), noise(outputs), noise(*batch, outputs, seed=2)
    layer = pk.Linear(weight, bias)
    y = run_native(lambda x, r: layer(x) + r, laid_out(x, layout), residual, isa=isa, threads=threads)
    assert_close(y, by_blocks(x, block or inputs) @ pk.dequantize(weight).T + bias + residual, 1e-5)


@pytest.mark.parametrize(
    ("weights", "block", "inputs"),
    [("int8", 0, 9001), ("uint4", 0, 1001), ("int4", 32, 20000), ("int4", 600, 1500), ("uint8", 257, 600)],
)
def test_long_rows_and_blocks_on_any_threads(weights, block, inputs):
    """Whole numbers up to 127 and -128 to 127 are codes already, so the sums can be checked closely."""
    x = np.random.default_rng(0).integers(-126, 127, (7, inputs)).astype(np.float32)
    x[:, :2] = (-128, 127) if weights == "int8" else 0
    w = noise(70, inputs)
    results = [pk.Linear(w, weights=weights, block_size=block, threads=count)(x) for count in (1, 3)]
    coded = pk.quantize(w, dtype=weights, axis=int(block > 0), block_size=block, symmetric=weights[0] == "i")
    assert_close(results[0], x.astype(float) @ pk.dequantize(coded).T, 1e-5)
    np.testing.assert_array_equal(*results)


def convolution_parameters(rank):
    per_axis = lambda low, high: st.tuples(*[st.integers(low, high)] * rank)  # noqa: E731
    return st.fixed_dictionaries(
        {"stride": per_axis(1, 3), "dilation": per_axis(1, 2), "padding": st.sampled_from(["same", "valid"])}
        | {"groups": st.integers(1, 2), "layout": st.sampled_from(["nhwc", "nchw"])}
    )


@pytest.mark.parametrize("family", ["Conv", "ConvTranspose"])
@given(st.data(), st.sampled_from([1, 2, 2, 3]), st.integers(0, 3), st.integers(4, 21), isas, thread_counts)
def test_convolutions(family, data, rank, images, channels, isa, threads):
    parameters = data.draw(convolution_parameters(rank))
    kernel, sizes = (data.draw(st.tuples(*[st.integers(*span)] * rank)) for span in ((1, 3), (5, 7)))
    outputs, make = data.draw(st.sampled_from([18, 70, 130])), getattr(pk, f"{family}{rank}d")
    weight, bias = noise(outputs, *kernel, channels), noise(outputs)
    x = noise(images, *sizes, channels * parameters["groups"]) + 1
    x = (x.T * np.arange(1, images + 1, dtype=np.float32) ** 4).T
    x = np.moveaxis(x, -1, 1).copy() if parameters["layout"] == "nchw" else x
    layer = make(weight, bias, weights="int8", max_isa=isa, threads=threads, strict=True, **parameters)
    coded = pk.dequantize(pk.quantize(weight, axis=0, symmetric=True))
    skipped = np.prod(parameters["stride"]) if family == "Conv" else 1
    is_dynamic = outputs * np.prod(kernel) >= 32 * parameters["groups"] * skipped
    expected = make(coded, bias, **parameters)(by_range(x, tuple(range(1, x.ndim))) if is_dynamic else x)
    assert_close(layer(x), expected, 2e-5)


def test_convolutions_with_no_dynamic_kernel_leave_their_input_alone():
    x, depthwise = noise(1, 6, 6, 8), pk.quantize(noise(8, 6, 6, 1), axis=0, symmetric=True)
    for weight, groups in ((depthwise, 8), (pk.quantize(noise(8, 3, 3, 8) + 1), 1)):
        expected = pk.Conv2d(pk.dequantize(weight), groups=groups)(x)
        assert_close(pk.Conv2d(weight, groups=groups, strict=True)(x), expected)


@pytest.mark.parametrize("shape", [(40, 24), (3, 40, 24)])
@pytest.mark.parametrize("is_constant", [False, True])
def test_matmul(shape, is_constant):
    a, b = noise(3, 5, 40), pk.quantize(noise(*shape) + 1, dtype="uint8", axis=-1)
    y = run_native(lambda a: pk.matmul(a, b), a) if is_constant else run_native(pk.matmul, a, b)
    assert_close(y, by_range(a) @ pk.dequantize(b), 1e-5)


def test_codes_are_not_rounded_again():
    x, weight = pk.quantize(noise(5, 40), axis=1), pk.quantize(noise(9, 40), axis=0)
    assert_close(pk.Linear(weight)(x), pk.dequantize(x).astype(float) @ pk.dequantize(weight).T)


def test_layers_on_one_input_become_one_product():
    layers, x = [pk.Linear(noise(n, 20), noise(n), weights="int8") for n in (8, 24, 5)], noise(4, 20)
    joined = pk.compile(lambda x: tuple(layer(x) for layer in layers))
    assert [step.driver for step in joined.explain(x).steps].count("gemm") == 1
    for y, layer in zip(joined(x), layers, strict=True):
        np.testing.assert_array_equal(y, layer(x))


@pytest.mark.parametrize(("weights", "most"), [("int8", 0.012), ("int4", 0.11), ("uint4", 0.09)])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_error_against_float_weights(weights, most, dtype):
    w, bias, x = noise(64, 256, dtype=dtype), noise(64, dtype=dtype), noise(8, 256, dtype=dtype)
    layer = pk.Linear(w, bias, weights=weights, activation="gelu", strict=True)
    y = layer(x)
    assert y.dtype == dtype
    assert relative_error(y.astype(float), pk.Linear(w, bias, activation="gelu")(x).astype(float)) < most


def test_weights_stay_compressed():
    w, x = noise(512, 1024), noise(1, 1024)
    pk.Linear(w, weights="int4")(x)
    tracemalloc.start()
    (layer := pk.Linear(w, weights="int4"))(x)
    gc.collect()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert layer.explain(x).weight_bytes < w.nbytes / 6
    assert held < w.nbytes / 2.5  # as given, for other layouts and for pickling; and packed


@pytest.mark.parametrize("isa", ISAS)
class TestKnownTraps:
    @pytest.mark.parametrize("weights", ["int8", "int4"])
    def test_range_of_zero(self, isa, weights):
        layer = pk.Linear(noise(2, 5), [1, 2], weights=weights, max_isa=isa)
        assert layer(np.zeros(5, np.float32)).tolist() == [1, 2]

    @pytest.mark.parametrize("weights", ["int8", "int4"])
    def test_batch_mates(self, isa, weights):
        layer = pk.Linear(noise(3, 2), weights=weights, max_isa=isa)
        x = np.array([[0.01, 0.02], [100, 0], [np.nan, 1], [np.inf, 1]] * 4, np.float32)
        np.testing.assert_array_equal(y := layer(x), [layer(row) for row in x])
        assert np.isnan(y).all(1).tolist() == np.isnan(y).any(1).tolist() == [False, False, True, True] * 4

    @pytest.mark.parametrize("rows", [1, 8])
    def test_sums_do_not_saturate(self, isa, rows):
        layer = pk.Linear(pk.QuantizedArray(np.full((1, 4), 127, np.int8), 1), max_isa=isa)
        assert (layer(np.full((rows, 4), 255, np.float32)) == 129540).all()

    def test_large_block(self, isa):
        weight = pk.QuantizedArray(
            np.full((2, 512), 9, np.uint8), [[0.25]] * 2, 8, axis=1, block_size=512, bits=4
        )
        assert pk.Linear(weight, max_isa=isa)(np.ones(512, np.float32)).tolist() == [128, 128]

    def test_depth_that_is_no_multiple_of_the_block(self, isa):
        codes = np.repeat(np.array([[9], [10]], np.uint8), 48, 1)
        weight = pk.QuantizedArray(codes, np.ones((2, 2)), 8, axis=1, block_size=32, bits=4)
        assert pk.Linear(weight, max_isa=isa)(np.ones(48, np.float32)).tolist() == [48, 96]

    @pytest.mark.parametrize("weights", ["int8", "int4", "int2"])
    def test_depth_that_overflows_32_bits(self, isa, weights):
        layer = pk.Linear(np.ones((1, 2**17)), weights=weights, block_size=0, max_isa=isa)
        assert_close(layer(np.ones(2**17, np.float32)), [2**17], 1e-4)

    @pytest.mark.parametrize("weights", ["int8", "int4"])
    def test_empty_inner_dimension(self, isa, weights):
        layer = pk.Linear(np.zeros((3, 0)), [1, 2, 3], weights=weights, max_isa=isa)
        assert layer(np.zeros((2, 0), np.float32)).tolist() == [[1, 2, 3]] * 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pk.Linear(noise(2, 4), weights="int3"), "Linear: weights is 'int3'; expected one of int8"),
        (lambda: pk.Linear(noise(2, 4), block_size=2), "weights is None"),
        (lambda: pk.Linear(noise(2, 4), weights="int4", block_size=-1), "block_size is -1"),
        (lambda: pk.Linear(noise(2, 4), weights="int4", block_size=1.5), "block_size is 1.5"),
        (lambda: pk.Linear([[np.nan]], weights="int4"), "Linear: weight: .*NaN or infinity"),
        (lambda: pk.Linear(pk.quantize(noise(2, 4)), weights="int4"), "already quantized"),
        (lambda: pk.Linear(noise(2, 4), weights="int4")(noise(5)), r"Linear: .*expected \[..., 4\]"),
        (lambda: pk.Linear(noise(2, 4), weights="int8")(noise(5)), r"Linear: .*expected \[..., 4\]"),
        (lambda: pk.Conv2d(noise(2, 1, 1, 4), weights="int4"), "weights is 'int4'; expected one of int8"),
        (lambda: pk.Conv2d(noise(2, 1, 1, 4), weights="int8", block_size=2), "only Linear"),
        (lambda: pk.dynamic_quantize(noise(3), "int4"), "expected int8 or uint8"),
        (lambda: pk.dynamic_quantize(np.float32(1)), "expected at least rank 1"),
        (lambda: pk.dynamic_quantize(np.ones(3, np.int32)), "dtype int32"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(pk.Error, match=message):
        call()
