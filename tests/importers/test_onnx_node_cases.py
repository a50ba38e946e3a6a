"""onnx's own node cases: each passes natively, or is refused."""

import warnings

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests
from onnx_support import onnxruntime_session

import pykernels as pk
from pykernels import onnx_backend

# ONNX Runtime does not give what these store, so it is their standard.
DISPUTED = {"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"}


def as_array(x):
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x


def run_case(case):
    prepared = onnx_backend.prepare(case.model, strict=True)
    for inputs, outputs in case.data_sets:
        if case.name in DISPUTED:
            feeds = {info.name: x for info, x in zip(case.model.graph.input, inputs, strict=True)}
            outputs = onnxruntime_session(case.model.SerializeToString()).run(None, feeds)
        for ours, expected in zip(
            prepared.run([*map(as_array, inputs)]), map(as_array, outputs), strict=True
        ):
            assert (ours.shape, ours.dtype) == (expected.shape, expected.dtype)
            if expected.dtype.name == "bfloat16":  # the tolerance of onnx's own runner
                np.testing.assert_allclose(
                    ours.astype("f"), expected.astype("f"), max(case.rtol, 2**-6), case.atol
                )
            elif expected.dtype.kind == "f":
                np.testing.assert_allclose(ours, expected, case.rtol, case.atol)
            else:
                np.testing.assert_array_equal(ours, expected)


def test_node_cases():
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    passed, wrong = 0, {}
    for case in cases:
        try:
            run_case(case)
            passed += 1
        except pk.UnsupportedError:
            pass
        except Exception as error:
            wrong[case.name] = error
    print(f"{passed} of {len(cases)} pass natively")
    assert not wrong
    assert passed >= 1000
