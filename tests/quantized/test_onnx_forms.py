"""ONNX's integer and quantized operators, bit for bit against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import pykernels as pk
from tests.quantized.arithmetic import codes, f32


def assert_matches(op, operands, run_time, **attributes):
    """`run_time` lists the positions of the operands that are inputs rather than constants."""
    arrays = {f"x{i}": np.asarray(operand) for i, operand in enumerate(operands)}
    feeds = {f"x{i}": arrays[f"x{i}"] for i in run_time}
    graph = helper.make_graph(
        [helper.make_node(op, list(arrays), ["y"], **attributes)],
        op,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ],
        [helper.make_empty_tensor_value_info("y")],
        [numpy_helper.from_array(x, name) for name, x in arrays.items() if name not in feeds],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    content = onnx.shape_inference.infer_shapes(model).SerializeToString()
    (expected,) = onnxruntime.InferenceSession(content).run(None, feeds)
    np.testing.assert_array_equal(pk.load(content, strict=True).run(feeds)["y"], expected)


# Both sides are uint8, as ONNX Runtime's uint8 x int8 kernels saturate on some CPUs.
@pytest.mark.parametrize("run_time", [[0], [0, 2], [0, 1], [0, 1, 2, 3]])
@pytest.mark.parametrize(("groups", "padding", "stride"), [(1, 0, 2), (1, 1, 1), (2, 1, 2), (12, 1, 1)])
def test_conv_integer(rng, run_time, groups, padding, stride):
    operands = [codes(rng, shape, np.uint8) for shape in ((2, 12, 7, 6), (24, 12 // groups, 3, 3), (), ())]
    assert_matches("ConvInteger", operands, run_time, group=groups, pads=[padding] * 4, strides=[stride] * 2)


@pytest.mark.parametrize("run_time", [[0], [0, 2], [0, 1], [0, 1, 2, 3]])
@pytest.mark.parametrize("zero_point_shape", [(), (19,)])
def test_matmul_integer(rng, run_time, zero_point_shape):
    operands = [codes(rng, shape, np.uint8) for shape in ((3, 5, 37), (37, 19), (), zero_point_shape)]
    assert_matches("MatMulInteger", operands, run_time)


@pytest.mark.parametrize("run_time", [[0], [0, 3]])
def test_qlinear_conv(rng, run_time):
    x, weight = codes(rng, (1, 8, 9, 9), np.uint8), codes(rng, (20, 8, 3, 3), np.uint8)
    scales, bias = f32(rng.uniform(0.001, 0.002, 20)), np.int32(rng.integers(-9999, 9999, 20))
    operands = [
        x,
        f32(0.05),
        np.uint8(100),
        weight,
        scales,
        np.full(20, 120, np.uint8),
        f32(0.1),
        np.uint8(130),
        bias,
    ]
    assert_matches("QLinearConv", operands, run_time, pads=[1] * 4)
