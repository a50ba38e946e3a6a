import numpy as np
import onnx.parser
import onnxruntime
import pytest
from pykernels_grid_sample import grid_sample

import pykernels as pk
from pykernels.testing import assert_close, check_kernel, runnable_kernels

X = np.random.default_rng(0).standard_normal((2, 19, 6, 9), np.float32)
GRID = np.random.default_rng(1).standard_normal((2, 31, 23, 2), np.float32)


def onnx_file(attributes="", opset=20):
    text = f"""<ir_version: 9, opset_import: ["" : {opset}]>
        sampler (float[N, C, H, W] x, float[N, A, B, 2] grid) => (float[N, C, A, B] y) {{
            y = GridSample {attributes} (x, grid)
        }}"""
    return onnx.parser.parse_model(text).SerializeToString()


def expected_from(file):
    return onnxruntime.InferenceSession(file).run(None, {"x": X, "grid": GRID})[0]


@pytest.mark.parametrize("kernel", runnable_kernels("grid-sample"), ids=lambda kernel: kernel.name)
def test_kernel_meets_its_contract(kernel):
    check_kernel(kernel)


@pytest.mark.parametrize("mode", ["linear", "nearest"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [0, 1])
def test_function_and_model_agree_with_onnxruntime(mode, padding, align_corners):
    file = onnx_file(f'<mode = "{mode}", padding_mode = "{padding}", align_corners = {align_corners}>')
    expected = expected_from(file)
    alone = grid_sample(X, GRID, mode=mode, padding=padding, align_corners=align_corners, layout="nchw")
    assert_close(alone, expected, 1e-5)
    assert_close(pk.load(file, strict=True, threads=3)(X, GRID), expected, 1e-5)


def test_an_older_opset_loads_and_names_the_plugin():
    model = pk.load(file := onnx_file(opset=16), strict=True)
    assert_close(model(X, GRID), expected_from(file), 1e-5)
    assert "grid-sample" in [node.plugin for node in model.explain(X, GRID).nodes]


def test_it_compiles_with_built_in_operators_into_one_call():
    network = pk.compile(lambda x, grid: pk.relu(grid_sample(x, grid)), strict=True)
    x = X.transpose(0, 2, 3, 1)
    assert_close(network(x, GRID), np.maximum(expected_from(onnx_file()), 0).transpose(0, 2, 3, 1), 1e-5)
    assert network.explain(x, GRID).native_calls == 1


def test_half_precision_runs_as_numpy():
    x = np.arange(4, dtype=np.float16).reshape(1, 2, 2, 1)
    assert grid_sample(x, np.zeros((1, 1, 1, 2), np.float16)).tolist() == [[[[1.5]]]]


def test_bad_input_is_refused():
    with pytest.raises(pk.ArgumentError, match="grid has shape"):
        grid_sample(X, GRID[:1])
    with pytest.raises(pk.ArgumentError, match="padding is 'wrap'"):
        grid_sample(X, GRID, padding="wrap")
    with pytest.raises(pk.UnsupportedError, match="cubic"):
        pk.load(onnx_file('<mode = "cubic">'), strict=True)
