"""A bad file gets a pk.Error that names the cause."""

import os
import pickle
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx_support import floats, make_model

import pykernels as pk

X = floats(2, 4)


def linear():
    return make_model("y = MatMul(x, w)", {"x": X}, {"w": floats(4, 5)})


def test_every_truncation():
    content = make_model("y = MatMul(x, w)", {"x": X}, {"w": floats(4, 5)}).SerializeToString()
    # The file's last entries are opsets that no node uses.
    for length in range(1, content.index(b"com.microsoft") - 4):
        with pytest.raises(pk.ModelError, match="truncated"):
            pk.load(content[:length])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"PK\x03\x04 a zip file", "starts with b'PK.*onnx"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS"),
    ],
)
def test_files_of_other_kinds(tmp_path, content, message):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(pk.ModelError, match=f"m.onnx.*{message}"):
        pk.load(tmp_path / "m.onnx")


def test_no_file(tmp_path):
    for path in (tmp_path / "none.onnx", tmp_path, "a\0b"):
        with pytest.raises(pk.ModelError, match="cannot read"):
            pk.load(path)
    with pytest.raises(pk.DTypeError, match="path or bytes"):
        pk.load(7)


def test_a_missing_extra_is_named():
    script = "import sys; sys.modules['onnx'] = None; import pykernels as pk; pk.load(b'\\x08\\x07')"
    stderr = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "UnsupportedError: reading onnx files needs an extra: pip install 'pykernels[onnx]'" in stderr


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = Add(x, y) y = Neg(a)", "cycle: '[ay]' -> '[ay]'"),
        ("y = Neg(y)", "cycle"),
        ("y = Add(x, ghost)", "Add node 'y': nothing defines the tensor 'ghost'"),
        ("a = Neg(x)", "nothing defines the tensor 'y'"),
        ("y = Neg(x) y = Exp(x)", "'y' is defined twice"),
        ("y = Add(x)", r"1 input\(s\); expected \(A, B\)"),
        ("y, z = Neg(x)", "2 outputs"),
        ("y = Concat(x, x)", "'axis' is missing"),
        ("y = Softmax<axis=0.5>(x)", "'axis' is of the wrong type"),
        ("y = Cast<to=999>(x)", "999 is not one of ONNX's element types"),
    ],
)
def test_malformed_graphs(body, message):
    with pytest.raises(pk.ModelError, match=message):
        pk.load(make_model(body, {"x": X}).SerializeToString())


def test_a_function_that_calls_itself():
    function = '<domain: "local", opset_import: ["local": 1]> F (a) => (b) { b = local.F(a) }'
    with pytest.raises(pk.ModelError, match="nested more than"):
        pk.load(make_model("y = local.F(x)", {"x": X}, functions=function).SerializeToString())


@pytest.mark.parametrize("index", [np.array(2), np.array([0, -3])])
@pytest.mark.parametrize("is_constant", [False, True])
def test_an_index_out_of_range(index, is_constant):
    inputs, constants = ({"x": X}, {"i": index}) if is_constant else ({"x": X, "i": index}, {})
    model = pk.load(make_model("y = Gather(x, i)", inputs, constants).SerializeToString())
    with pytest.raises(pk.OutOfRangeError, match="index"):
        model.run(inputs)


@pytest.mark.parametrize("field", ["raw_data", "float_data"])
def test_weights_shorter_than_their_shape(field):
    model = linear()
    data = {"raw_data": bytes(76), "float_data": [0] * 19}[field]
    model.graph.initializer[0].CopyFrom(onnx.TensorProto(name="w", data_type=1, dims=(4, 5), **{field: data}))
    with pytest.raises(pk.ModelError, match=r"'w'.*\(4, 5\)"):
        pk.load(model.SerializeToString())


def with_external_weight(**fields):
    model = linear()
    weight = model.graph.initializer[0]
    weight.ClearField("raw_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    for key, value in fields.items():
        weight.external_data.add(key=key, value=value)
    return model.SerializeToString()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"location": "../outside"}, "outside the model's folder"),
        ({"location": "{root}/outside"}, "outside the model's folder"),
        ({"location": "link"}, "outside the model's folder"),
        ({"location": "absent"}, "cannot read"),
        ({"location": "pipe"}, "not a file"),
        ({"location": "inside", "offset": "4"}, "has 76 bytes"),
        ({"location": "inside", "offset": "-4"}, "offset '-4'"),
    ],
)
def test_bad_external_data(tmp_path, fields, message):
    (folder := tmp_path / "model").mkdir()
    for path in (tmp_path / "outside", folder / "inside"):
        path.write_bytes(bytes(80))
    (folder / "link").symlink_to(tmp_path / "outside")
    os.mkfifo(folder / "pipe")
    content = with_external_weight(**{key: value.format(root=tmp_path) for key, value in fields.items()})
    (folder / "m.onnx").write_bytes(content)
    with pytest.raises(pk.ModelError, match=message):
        pk.load(folder / "m.onnx")
    with pytest.raises(pk.ModelError, match="loaded by path"):
        pk.load(content)


def test_external_data_in_a_download_cache(tmp_path):
    for name in ("blobs", "snapshot"):
        (tmp_path / name).mkdir()
    for name, content in {"m.onnx": with_external_weight(location="data"), "data": bytes(80)}.items():
        (tmp_path / "blobs" / f"hash of {name}").write_bytes(content)
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/hash of {name}")
    assert not pk.load(tmp_path / "snapshot" / "m.onnx")(X).any()


@pytest.mark.parametrize(
    "body",
    [
        "y = ConstantOfShape(huge)",
        "y = Tile(x, huge)",
        "a = Tile(x, huge) b = Exp(a) y = ReduceMax(b)",
        "y = Range(zero, many, one)",
        "y = OneHot(huge, many, pair)",
    ],
)
def test_more_memory_than_there_is(body):
    constants = {"huge": [2**22, 2**22], "zero": 0, "one": 1, "many": 2**50, "pair": [0, 1]}
    with pytest.raises(pk.OutOfMemoryError, match="GiB"):
        pk.load(make_model(body, {"x": X}, constants).SerializeToString())(X)


def test_large_weights_are_read_apart_from_the_rest_and_checked_alike():
    weights = {"w": floats(4, 2000), "odd": np.ones(20001, np.uint8), "v": floats(2000, 3)}
    model = make_model("h = MatMul(x, w) y = MatMul(h, v)", {"x": X}, weights)
    content = model.SerializeToString()
    copy = pickle.loads(pickle.dumps(pk.load(content)))
    assert len(copy.source.content) < 1000
    np.testing.assert_allclose(copy(X), X @ weights["w"] @ weights["v"], atol=1e-3)
    for length in range(1, len(content) - 100, 997):
        with pytest.raises(pk.ModelError, match="truncated"):
            pk.load(content[:length])
    model.graph.initializer[0].dims[0] = 5
    with pytest.raises(pk.ModelError, match="'w' has 32,000 bytes"):
        pk.load(model.SerializeToString())
