"""ONNX Runtime's own operators."""

import numpy as np
import pytest
from onnx_support import check, floats


@pytest.mark.parametrize(
    "node",
    [
        "QLinearAdd(x, s, z, x2, t, z, t, z)",
        "QLinearMul(x, s, z, x2, t, z, t, z)",
        "QLinearConcat<axis=1>(t, z, x, s, z, x2, t, z)",
        "QLinearSigmoid(x, s, z, fine, z)",
        "QLinearLeakyRelu<alpha=0.2>(x, s, z, t, z)",
        "QLinearSoftmax<opset=13, axis=1>(x, s, z, fine, zero)",
        "QLinearAveragePool<kernel_shape=[2, 2], channels_last=1>(x, s, z, t, z)",
        "QLinearGlobalAveragePool<channels_last=0>(x, s, z, t, z)",
        "QGemm<transB=1, alpha=0.5>(m, s, z, w, per_row, row_zeros, bias, t, z)",
    ],
)
def test_quantized_operators_of_onnxruntime(rng, node):
    x, x2 = rng.integers(0, 256, (2, 2, 3, 4, 5), np.uint8)
    constants = {"s": 0.03, "t": 0.05, "fine": 1 / 256, "z": np.uint8(120), "zero": np.uint8(0)}
    constants |= {"w": rng.integers(-60, 60, (4, 5), np.int8), "bias": np.int32([1000, -2000, 0, 50])}
    constants |= {"per_row": np.float32([1, 2, 3, 4]) / 200, "row_zeros": np.zeros(4, np.int8)}
    check(f"y = com.microsoft.{node}", {"x": x, "x2": x2, "m": x[0, 0]}, constants, tolerance=1)


@pytest.mark.parametrize(
    "body",
    [
        "y = com.microsoft.FastGelu(x, v)",
        "y = com.microsoft.BiasGelu(x, v)",
        "y = com.microsoft.QuickGelu(x)",
        "y = com.microsoft.FusedMatMul<transB=1, alpha=0.5>(x, x)",
        "a, , , b = com.microsoft.SkipLayerNormalization<epsilon=0.01>(x, x, v, v, v) y = Add(a, b)",
        "y = com.microsoft.SkipSimplifiedLayerNormalization<epsilon=0.01>(x, x, v, v)",
        "y = SimplifiedLayerNormalization<epsilon=0.01>(x, v)",
    ],
)
def test_fused_operators_of_onnxruntime(body):
    check(body, {"x": floats(2, 3, 8)}, {"v": floats(8)})


@pytest.mark.parametrize(
    "node",
    [
        "Attention<num_heads=2>(e, w, b, lengths)",
        "Attention<num_heads=2, unidirectional=1, qkv_hidden_sizes=[4, 4, 16]>(e, w, b, mask)",
        "Attention<num_heads=2, scale=0.3>(e, w, b, , , scores)",
        "MultiHeadAttention<num_heads=2>(e, e, e, b, mask, scores)",
    ],
)
def test_text_encoders_that_onnxruntime_optimized(rng, node):
    body = f"""e, lengths =
                   com.microsoft.EmbedLayerNormalization(tokens, mask, words, places, kinds, v, v, mask)
               y = com.microsoft.{node}"""
    constants = {"words": floats(20, 8), "places": floats(9, 8), "kinds": floats(2, 8), "v": floats(8)}
    constants |= {"w": floats(8, 24), "b": floats(24), "scores": floats(1, 2, 4, 4)}
    mask = np.int32([[1, 1, 1, 1], [1, 1, 0, 0]])
    check(body, {"tokens": rng.integers(0, 20, (2, 4), np.int32), "mask": mask}, constants)


@pytest.mark.parametrize(
    "node",
    [
        'FusedConv<activation="Relu", pads=[1, 1, 1, 1]>(x, w, b, x)',
        'FusedConv<activation="Clip", activation_params=[-0.5, 2.0]>(x, w)',
        'FusedConv<activation="HardSigmoid", activation_params=[0.3, 0.4]>(x, w, b)',
        'FusedGemm<activation="LeakyRelu", activation_alpha=0.2, transB=1>(m, m, b)',
    ],
)
def test_layers_that_onnxruntime_fused_with_an_activation(node):
    inputs = {"x": floats(1, 4, 5, 6), "m": floats(4, 7)}
    check(f"y = com.microsoft.{node}", inputs, {"w": floats(4, 4, 3, 3), "b": floats(4)})


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize(("dtype", "bits"), [("int4", 4), ("uint4", 4), ("uint8", 4), ("uint8", 8)])
def test_gathering_rows_of_a_quantized_table(rng, dtype, bits, has_zero_points):
    per_byte = 8 // bits if dtype == "uint8" else 1
    table, zeros = (rng.integers(0, 256, (9, -(-size // per_byte))).astype(dtype) for size in (48, 3))
    node = f"com.microsoft.GatherBlockQuantized<bits={bits}, block_size=16>"
    constants = {"t": table, "s": floats(9, 3), "z": zeros}
    check(f"y = {node}(t, i, s{', z' * has_zero_points})", {"i": np.array([[8, 0], [-2, 3]])}, constants)


def test_onnxruntimes_own_dequantize_takes_four_bits():
    constants = {"w": np.arange(-8, 8).reshape(4, 4).astype("int4"), "s": 0.5}
    check("d = com.microsoft.DequantizeLinear(w, s) y = MatMul(x, d)", {"x": floats(2, 4)}, constants)
