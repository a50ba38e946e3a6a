"""Small ONNX models from text, and ONNX Runtime as the standard for their results."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import pykernels as pk


def make_model(body, inputs, constants=None, outputs="y", opset=21, functions=""):
    """`body` is in ONNX's text syntax. `inputs` are sample arrays by name; all their sizes are left open."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>'
    model = onnx.parser.parse_model(f"{header} main () => ({outputs}) {{ {body} }} {functions}")
    for name, x in inputs.items():
        code = helper.np_dtype_to_tensor_dtype(x.dtype)
        model.graph.input.append(helper.make_tensor_value_info(name, code, [None] * x.ndim))
    for name, data in (constants or {}).items():
        array = np.float32(data) if type(data) is float else np.asarray(data)
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


def onnxruntime_session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options)


def assert_agrees(model, session, inputs, tolerance=1e-5):
    """`tolerance` is a share of the largest float output, or a number of steps for integers."""
    for ours, theirs in zip(model.run(inputs).values(), session.run(None, inputs), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        largest = np.abs(theirs).max(initial=0) if theirs.dtype.kind == "f" else 1
        np.testing.assert_allclose(ours.astype(float), theirs.astype(float), rtol=0, atol=tolerance * largest)


def check(body, inputs, constants=None, tolerance=1e-5, strict=True, **details):
    """Returns the model, once it has agreed with ONNX Runtime."""
    content = make_model(body, inputs, constants, **details).SerializeToString()
    model = pk.load(content, strict=strict)
    assert_agrees(model, onnxruntime_session(content), inputs, tolerance)
    return model


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape, dtype=np.float32)
