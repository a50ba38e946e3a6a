"""The other operators, and whole networks, against the CPU."""

import numpy as np
import pytest
from pykernels_gpu.shaders.functions import BINARY, UNARY
from support import noise

import pykernels as pk
from pykernels.plugin import Unary, operator_cache
from pykernels.testing import assert_close
from tools.benchmark.seeded import Network
from tools.benchmark.seeded_files import write_onnx

X = noise(2, 5, 7, 6)
MIX = pk.Conv2d(noise(6, 1, 1, 6))


def check(function, *inputs, tolerance=1e-5, **options):
    on_gpu = pk.compile(function, device="gpu", strict=True, **options)
    results, expected = on_gpu(*inputs), pk.compile(function)(*inputs)
    for y, wanted in zip(*(ys if type(ys) is tuple else [ys] for ys in (results, expected)), strict=True):
        assert y.dtype == wanted.dtype
        assert_close(y, wanted, tolerance)
    report = on_gpu.explain(*inputs)
    assert [step.driver for step in report.steps] == ["python"]
    return report


def nchw(x):
    return pk.transpose(x, (0, 3, 1, 2))


CASES = {
    "depthwise": pk.Conv2d(
        noise(6, 3, 3, 1), noise(6), groups=6, stride=2, padding="same", activation="relu6"
    ),
    "wide depthwise": pk.Conv2d(noise(18, 2, 7, 1), groups=6, dilation=(2, 1), padding=3, activation="silu"),
    "conv1d": lambda x: pk.Conv1d(noise(5, 3, 6), padding=1)(pk.reshape(x, (2, 35, 6))),
    "depthwise 1d": lambda x: pk.Conv1d(noise(6, 3, 1), groups=6)(pk.reshape(x, (2, 35, 6))),
    "linear": lambda x: pk.Linear(noise(9, 210), noise(9), activation="gelu")(pk.reshape(x, (2, -1))),
    "residual": lambda x: pk.relu(MIX(x) + x),
    "max pool": lambda x: pk.max_pool2d(nchw(x), 3, 2, 1, layout="nchw"),
    "average pool": lambda x: pk.avg_pool2d(x, 2, 2, ceil_mode=True),
    "padded average": lambda x: pk.avg_pool2d(x, 3, 3, 1, ceil_mode=True, count_padding=True),
    "broadcasts": lambda x: (x * noise(6) + noise(5, 1, 1)) / (pk.abs(x[:, :1, :, 2:3]) + 1),
    "bilinear": lambda x: pk.resize(x, (8, 4)),
    "nearest": lambda x: pk.resize(nchw(x), scale=2, mode="nearest", layout="nchw"),
    "resized channels": lambda x: pk.resize(x, (3, 9), mode="bicubic", layout="nchw"),
    "concatenate channels": lambda x: pk.concatenate([x, x[..., :2], x, x[..., 1:2]], -1),
    "concatenate many": lambda x: pk.concatenate([x, noise(2, 1, 7, 6)] * 5, 1),
    "softmax": lambda x: (pk.softmax(x), pk.log_softmax(x, 1), pk.softmax(pk.reshape(x, (-1,)))),
    "reductions": lambda x: (pk.mean(x, (1, 2)), pk.max(x, -1), pk.min(x, 0, keepdims=True), pk.sum(x)),
    "split": lambda x: pk.split(x, (1, 5), -1),
    "slice": lambda x: x[1, ::-2, None, 2:5],
    "pad": lambda x: pk.pad(x, ((0, 0), (1, 2), (0, 0), (3, 1)), value=2),
}


@pytest.mark.parametrize("name", CASES)
def test_operator(name):
    check(lambda x: CASES[name](MIX(x)), X)


@pytest.mark.parametrize("name", ["depthwise", "max pool", "softmax", "reductions", "bilinear"])
def test_nan_goes_where_it_does_on_the_cpu(name):
    x = X.copy()
    x[0, 2, 3, 1] = np.nan
    check(lambda x: CASES[name](MIX(x)), x)


def test_unary_functions():
    x = np.float32([*np.linspace(-9, 9, 37), np.nan])
    unary = operator_cache(Unary)
    functions = pk.compile(lambda x: tuple(unary(name)(x) for name in UNARY), device="gpu")
    for name, y in zip(UNARY, functions(x), strict=True):
        is_defined = ~(x <= 0) if name in ("sqrt", "rsqrt", "reciprocal") else slice(None)
        assert_close(y[is_defined], unary(name)(x)[is_defined], 1e-5)
    assert pk.compile(pk.sigmoid, device="gpu")(np.float32([5e29, -5e29, 3e38])).tolist() == [1, 0, 1]


def test_binary_functions():
    a, b = noise(3, 5), noise(5)
    a[0, 0] = b[1] = np.nan
    check(lambda a, b: tuple(getattr(pk, name)(a, b) for name in BINARY), a, b)


def test_inputs_in_any_layout_and_f16_tensors():
    conv = pk.Conv2d(noise(5, 3, 3, 6, dtype=np.float16))
    x = X.astype(np.float16)
    for view in (x[::-1, :, ::-1], np.asfortranarray(x), np.broadcast_to(x[:1, :1], x.shape)):
        check(conv, view, tolerance=2e-3)


def test_a_network_on_float64_runs_on_the_gpu_after_one_conversion():
    def network(x):
        return pk.softmax(pk.max_pool2d(MIX(pk.relu(MIX(x) + x)), 2))

    on_gpu, x = pk.compile(network, device="gpu", strict=True), X.astype(np.float64)
    assert_close(on_gpu(x), network(X), 1e-5)
    assert [node.op for node in on_gpu.explain(x).nodes if node.notes[0].startswith("on the CPU")] == ["Cast"]


def test_a_subclass_of_a_built_in_operator_stays_on_the_cpu():
    class Custom(Unary):
        pass

    program = pk.compile(operator_cache(Custom)("tanh"), device="gpu")
    assert "on the CPU: the GPU has no shader" in str(program.explain(X))


def test_scalars():
    check(lambda a, b: pk.tanh(a * b), np.float32(0.5), np.float32(3))


@pytest.mark.parametrize("name", ["mobilenet_v2", "resnet18"])
def test_network_runs_wholly_on_the_device(name, tmp_path):
    write_onnx(Network(name), False, path := tmp_path / "network.onnx")
    model, x = pk.load(path, device="gpu", strict=True), noise(1, 3, 224, 224)
    assert_close(model(x), pk.load(path)(x), 1e-4)
    report = model.explain()
    region, *nodes = report.nodes
    assert (region.op, len(report.steps), report.native_calls) == ("GpuRegion", 1, 0)
    assert all(node.notes[0].startswith("on the GPU") and node.op != "add" for node in nodes)
