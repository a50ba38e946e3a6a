"""What `pk.load` returns, and what happens to nodes with no native form."""

import pickle
import warnings

import numpy as np
import onnx
import pytest
from onnx_support import check, floats, make_model

import pykernels as pk
from pykernels import onnx_backend

X, W = floats(3, 4), floats(4, 5)
BODY = "product = MatMul(x, w) y = Relu(product) total = ReduceSum<keepdims=0>(y)"


@pytest.fixture
def proto():
    return make_model(BODY, {"x": X}, {"w": W}, outputs="float[N, 5] y, float total")


@pytest.fixture
def model(proto):
    return pk.load(proto.SerializeToString())


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_inputs_and_outputs_are_described(model):
    assert model.inputs == [("x", np.float32, (None, None), None)]
    assert model.outputs == [("y", np.float32, ("N", 5), None), ("total", np.float32, (), None)]


def test_quantization_is_described():
    body = "a = DequantizeLinear(x, s, z) b = Neg(a) y = QuantizeLinear<axis=0>(b, t)"
    constants = {"s": 0.5, "z": np.int8(3), "t": np.float32([1, 2])}
    model = check(body, {"x": np.int8([-4, -10])}, constants)
    assert model.inputs[0].quantization == (0.5, 3, None)
    assert model.outputs[0].quantization == ((1, 2), (0, 0), 0)


def test_run_gives_outputs_in_order_and_converts_inputs(model):
    results = model.run({"x": X.astype(np.float64).tolist()})
    assert list(results) == ["y", "total"]
    close(results["y"], np.maximum(X @ W, 0))
    close(model(X)[1], results["total"])


def test_inner_tensors_by_name(model, proto):
    results = model.run({"x": X}, outputs=["product", "w", "x"])
    for name, expected in {"product": X @ W, "w": W, "x": X}.items():
        close(results[name], expected)
    close(pk.load(proto.SerializeToString(), outputs=["product"])(X), X @ W)
    with pytest.raises(pk.ArgumentError, match=r"no tensor 'prodct'.*'product'"):
        model.run({"x": X}, outputs=["prodct"])


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ({}, pk.ArgumentError, "'x' is missing"),
        ({"X": X}, pk.ArgumentError, "'x' is missing; 'X' is not an input"),
        ({"x": X, "z": X}, pk.ArgumentError, "'z' is not an input"),
        (X, pk.DTypeError, "takes a dict"),
        ([X], pk.DTypeError, "takes a dict"),
        ({"x": X[0]}, pk.ArgumentError, r"'x' has shape \(4,\)"),
        ({"x": X.T}, pk.ArgumentError, r"node 'product'.*\(4, 3\)"),
        ({"x": "text"}, pk.DTypeError, "expected an array"),
    ],
)
def test_wrong_inputs(model, inputs, error, message):
    with pytest.raises(error, match=message):
        model.run(inputs)


def test_integer_inputs_must_fit_the_declared_type():
    model = check("y = Neg(x)", {"x": np.int32([1, 2])})
    assert model([3, 4]).tolist() == [-3, -4]
    with pytest.raises(pk.DTypeError, match="expected int32"):
        model([0.5])
    with pytest.raises(pk.OutOfRangeError, match="int32"):
        model([2**40])


def test_a_model_is_one_part_of_a_compiled_function(model):
    net = pk.compile(lambda x: pk.softmax(model.run({"x": x + x})["y"]))
    for x in (X, X[:1]):
        close(net(x), pk.softmax(model(x + x)[0]))
    assert net.explain(X).native_calls == 1


def test_external_data_travels_with_a_pickled_model(proto, tmp_path):
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    model = pk.load(tmp_path / "m.onnx", threads=1)
    (tmp_path / "weights").unlink()
    copy = pickle.loads(pickle.dumps(model))
    close(copy(X)[0], np.maximum(X @ W, 0))
    assert copy.options.threads == 1
    assert b"pykernels." not in pickle.dumps(model)


def test_external_data_may_be_given_as_bytes(proto, tmp_path):
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    model = pk.load((tmp_path / "m.onnx").read_bytes(), external_data={"weights": W.tobytes()})
    close(model(X)[0], np.maximum(X @ W, 0))


FOREIGN = "d = Det(x) v = CumProd(d, k) y = Exp(v)"


def test_nodes_without_a_rule_run_in_python_after_one_warning():
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = check(FOREIGN, {"x": floats(5, 3, 3)}, {"k": 0}, strict=False, opset=26)
    (warning,) = caught
    assert "Det node 'd'" in str(warning.message)
    assert "CumProd node 'v'" in str(warning.message)
    assert [node.op for node in model.explain((5, 3, 3)).nodes if node.slow] == ["Det", "CumProd"]


def test_strict_lists_every_such_node_that_is_needed():
    content = make_model(
        f"n = Neg(x) {FOREIGN}", {"x": floats(5, 3, 3)}, {"k": 0}, opset=26
    ).SerializeToString()
    with pytest.raises(pk.UnsupportedError, match=r"(?s)2 node.*Det.*CumProd"):
        pk.load(content, strict=True)
    close(pk.load(content, strict=True, outputs=["n"])(floats(5, 3, 3)), -floats(5, 3, 3))


@pytest.mark.parametrize("shape", [(3, 3), ("n", "n")])
def test_strict_lists_nodes_without_a_kernel(shape):
    proto = make_model("a = MatMul(x, x) y = MatMul(a, a)", {})
    proto.graph.input.append(onnx.helper.make_tensor_value_info("x", onnx.TensorProto.DOUBLE, shape))
    with pytest.raises(pk.UnsupportedError, match=r"(?s)2 node.*'a', 'y'.*float64"):
        pk.load(proto.SerializeToString(), strict=True)
    with pytest.warns(RuntimeWarning, match="2 node"):
        assert pk.load(proto.SerializeToString())(np.eye(3)).dtype == np.float64


def test_nodes_that_nothing_can_run_are_listed_together():
    body = """a = local.Mystery(x) c = Cast<to=9>(x)
              y = If(c) <then_branch = t () => (r) { r = NoSuchOperator(a) },
                         else_branch = e () => (q) { q = Neg(x) }>"""
    with pytest.raises(pk.UnsupportedError, match=r"(?s)2 node.*local.Mystery.*NoSuchOperator"):
        pk.load(make_model(body, {"x": floats(1)}).SerializeToString())


def test_old_opsets_are_judged_by_their_operators():
    check("y = Relu(x)", {"x": X}, opset=7)
    close(pk.load(make_model("y = Relu(x)", {"x": X}, opset=6).SerializeToString())(X), np.maximum(X, 0))
    with pytest.raises(pk.UnsupportedError, match="before opset 7"):
        pk.load(make_model("y = Add(x, x)", {"x": X}, opset=6).SerializeToString())


def test_the_backend(proto):
    assert onnx_backend.supports_device("CPU")
    assert not onnx_backend.supports_device("CUDA")
    close(onnx_backend.prepare(proto).run({"x": X})["y"], np.maximum(X @ W, 0))
    close(onnx_backend.run_model(proto, [X])[0], np.maximum(X @ W, 0))
    close(onnx_backend.run_node(onnx.helper.make_node("MatMul", ["a", "b"], ["c"]), [X, W])[0], X @ W)
    assert not onnx_backend.is_compatible(make_model("y = local.Mystery(x)", {"x": X}))


def test_a_model_describes_itself_without_inputs():
    proto = make_model("y = MaxPool<kernel_shape=[5]>(x)", {"x": floats(1, 1, 9)})
    model = pk.load(proto.SerializeToString())
    assert model.explain().nodes[0].op == "max_pool"
    assert "x: float32 (None, None, None)" in repr(model)
    with pytest.raises(pk.DTypeError, match="run takes a dict"):
        model.run(None, {"x": X})  # as ONNX Runtime is called


def test_an_empty_batch_passes_a_reshape_with_an_open_size():
    model = check("y = Reshape(x, s)", {"x": floats(2, 3, 4)}, {"s": [0, 2, -1]})
    assert model(floats(0, 3, 4)).shape == (0, 2, 6)
