"""Sizes, precisions and files at which the plain reading of ONNX is not what ONNX Runtime does."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper
from onnx_draws import Case, compare
from onnx_support import assert_agrees, check, floats, make_model, onnxruntime_session

import pykernels as pk

f16, f32, i64 = np.float16, np.float32, np.int64


def row(length):
    return np.arange(length, dtype=f32).reshape(1, 1, length)


def test_resizing_by_a_third_takes_every_third_pixel():
    body = 'y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, , s)'
    assert check(body, {"x": row(12)}, {"s": f32([1, 1, 1 / 3])})(row(12)).ravel().tolist() == [0, 3, 6, 9]
    for scale in (1 / 3, f32(1 / 3)):
        y = pk.resize(
            row(12)[0, ..., None], scale=scale, mode="nearest", coordinates="asymmetric", rounding="floor"
        )
        assert y.ravel().tolist() == [0, 3, 6, 9]


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_seven_tenths_of_ten_columns_are_seven(mode):
    model = check(f'y = Resize<mode="{mode}">(x, , s)', {"x": row(10)}, {"s": f32([1, 1, 0.7])})
    assert model(row(10)).shape == (1, 1, 7)
    assert pk.resize(row(10)[0, ..., None], scale=f32(0.7), mode=mode).shape == (1, 7, 1)


@pytest.mark.parametrize("coordinates", ["asymmetric", "half_pixel", "align_corners"])
@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
def test_nearest_pixels_of_long_rows(coordinates, rounding):
    options = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    for length, resized in [(1080, 224), (224, 1080), (14, 46), (600, 1000), (1000, 300), (26, 22)]:
        assert compare(
            Case("Resize", 19, [row(length), None, None, i64([1, 1, resized])], options, tolerance=0)
        )


OVERHANGING = {"kernel_shape": [3], "strides": [2]}
CORNERS = [
    Case("Resize", 13, [row(5), None, f32([1, 1, 1.1])], {"mode": "linear"}),
    Case("Resize", 10, [floats(1, 1, 5, 5), f32([1, 1, 0.5, 1.1])]),
    Case("Upsample", 9, [row(3), f32([1, 1, 10 / 3])]),
    Case("Range", 11, [f32(1e4), f32(1e4 + 1), f32(0.1)], tolerance=0),
    Case("Range", 11, [np.float64(0), np.float64(9), np.float64(0.3)]),
    Case("Range", 11, [i64(2**60 + 1), i64(2**60 + 4), i64(1)]),
    Case("MaxPool", 12, [row(2)], OVERHANGING, 2),
    Case("MaxPool", 12, [row(1)], OVERHANGING),
    Case("LpPool", 18, [row(2)], OVERHANGING),
    *(Case("AveragePool", opset, [row(2)], OVERHANGING | {"count_include_pad": 1}) for opset in (11, 19)),
    Case("MaxPool", 12, [row(5)], {"kernel_shape": [2], "strides": [2], "auto_pad": "VALID", "ceil_mode": 1}),
    Case("ConvTranspose", 11, [row(3), f32([[[2]]])], {"strides": [3], "auto_pad": "SAME_UPPER"}),
    Case("Slice", 13, [row(4), i64([2]), i64([2**63 - 1]), i64([2]), i64([-1])]),
    Case("OneHot", 9, [i64([-1, 1]), i64(3), f32([0, 1])]),
    Case("Compress", 11, [f32([1, 2]), np.array([False, True, True])]),
    Case("Clip", 13, [f32([np.inf, -np.inf, np.nan]), f32(0)]),
    Case("Clip", 13, [f16([np.inf, -np.inf, np.nan]), f16(0)]),
    Case("Hardmax", 13, [row(0)]),
    Case("Squeeze", 13, [row(2), i64([0, 0, -3])]),
    Case("ReduceSum", 13, [row(2), i64([2, -1])]),
    Case("NonMaxSuppression", 11, [f32([[[0, 0, 1, 1], [5, 5, 6, 6]]]), f32([[[-np.inf, 1]]]), i64([9])]),
    Case("Swish", 24, [row(3)], {"alpha": 0.0}),
    Case("ThresholdedRelu", 9, [row(3)]),
    Case("ReduceSum", 13, [row(3), i64([2])], {"noop_with_empty_axes": 1}),
    Case("LayerNormalization", 14, [f16(row(4)), f32([1, 2, 3, 4]), f32([1, 0, 1, 0])], tolerance=1e-3),
    Case("SimplifiedLayerNormalization", 14, [row(4), f16([1, 2, 3, 4])]),
    # The result fits float16, though a value on the way does not.
    Case("Mean", 13, [f16([6e4]), f16([6e4])]),
    Case("Sum", 13, [f16([6e4]), f16([6e4]), f16([-6e4])]),
    Case("GlobalLpPool", 13, [f16([[[300, 400]]])]),
    Case("LpPool", 18, [f16([[[300, 400]]])], {"kernel_shape": [2]}),
    Case("Gemm", 13, [f16([[300]]), f16([[300]])], {"alpha": 0.01}),
    Case("com.microsoft.FusedMatMul", 13, [f16([[300]]), f16([[300]])], {"alpha": 0.01}),
    Case("com.microsoft.QuickGelu", 13, [f16([5e4, -5e4])]),
    Case("Einsum", 13, [f16([[300]]), f16([[300]]), f16([[0.01]])], {"equation": "ij,jk,kl"}),
    Case("Pow", 13, [f16([-1]), i64([2049])]),
]


@pytest.mark.parametrize("case", CORNERS, ids=lambda case: case.operator)
def test_corner(case):
    assert compare(case)
    compare(case, fed=())  # ONNX Runtime refuses some as constants


def test_a_window_far_larger_than_its_input_is_an_error():
    model = pk.load(Case("MaxPool", 12, [row(1)], {"kernel_shape": [5], "strides": [2]}).model((0,), False))
    with pytest.raises(pk.ArgumentError, match="the window spans 5 pixels"):
        model(row(1))


@pytest.mark.parametrize(
    ("centering", "fused"),
    [
        ("m = ReduceMean<axes=[-1]>(x) c = Sub(x, m)", "LayerNormalization"),
        ("c = Neg(x)", "SimplifiedLayerNormalization"),
    ],
)
def test_normalizations_that_the_optimizer_writes_below_opset_17(tmp_path, centering, fused):
    body = f"""{centering} p = Pow(c, two) v = ReduceMean<axes=[-1]>(p) e = Add(v, tiny) s = Sqrt(e)
        n = Div(c, s) w = Mul(n, scale) y = Add(w, bias)"""
    inputs, constants = (
        {"x": floats(2, 3, 8)},
        {"two": 2.0, "tiny": 1e-5, "scale": floats(8), "bias": floats(8) / 2},
    )
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path := tmp_path / "optimized.onnx")
    session = onnxruntime.InferenceSession(
        make_model(body, inputs, constants, opset=14).SerializeToString(), options
    )
    assert (fused, "") in [(node.op_type, node.domain) for node in onnx.load(path).graph.node]
    assert_agrees(pk.load(path, strict=True), session, inputs)


@pytest.mark.parametrize(
    ("body", "declared"),
    [
        ("z = SequenceConstruct(y)", helper.make_tensor_sequence_value_info("z", TensorProto.FLOAT, None)),
        ("z = Cast<to=8>(y)", helper.make_tensor_value_info("z", TensorProto.STRING, None)),
        (
            "k = Constant<value_int=1>() z = Cast<to=8>(k)",
            helper.make_tensor_value_info("z", TensorProto.STRING, None),
        ),
        ("z = Cast<to=17>(y)", helper.make_tensor_value_info("z", TensorProto.FLOAT8E4M3FN, None)),
        (
            "z = ai.onnx.ml.ZipMap<classlabels_int64s=[0, 1, 2]>(y)",
            onnx.parser.parse_graph("g () => (seq(map(int64, float)) z) {}").output[0],
        ),
    ],
)
def test_outputs_may_leave_out_what_is_unsupported(body, declared):
    x = floats(2, 3)
    model = make_model(f"y = Neg(x) {body}", {"x": x})
    model.graph.output.append(declared)
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    content = model.SerializeToString()
    np.testing.assert_array_equal(pk.load(content, outputs=["y"], strict=True)(x), -x)
    for outputs in (None, ["z"]):
        with pytest.raises(pk.UnsupportedError, match="'z'"):
            pk.load(content, outputs=outputs)


def test_outputs_may_do_without_an_unsupported_input():
    x = floats(2, 3)
    model = make_model("y = Neg(x) z = Cast<to=1>(text)", {"x": x}, outputs="y, z")
    model.graph.input.append(helper.make_tensor_value_info("text", TensorProto.STRING, [1]))
    np.testing.assert_array_equal(pk.load(model.SerializeToString(), outputs=["y"])(x), -x)
    with pytest.raises(pk.UnsupportedError, match="'text' has type string"):
        pk.load(model.SerializeToString())


class HubCache:
    """A snapshot's file links to its repository's blob, which may link on to the store that all share."""

    def __init__(self, root):
        self.root, self.blobs = root, root / "hub/models--a--b/blobs"
        self.folder = root / "hub/models--a--b/snapshots/revision/onnx"
        for folder in (self.blobs, self.folder):
            folder.mkdir(parents=True)

    def add(self, name, content, place):
        blob = self.blobs / f"etag of {name}"
        target = self.root / place if place else blob
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content)
        if place:
            blob.symlink_to(f"../../../{place}")
        (self.folder / name).symlink_to(f"../../../blobs/{blob.name}")
        return self.folder / name

    def add_model(self, model, model_place, data_place):
        model = onnx.ModelProto.FromString(model.SerializeToString())
        (weight,) = model.graph.initializer
        self.add("m.data", weight.raw_data, data_place)
        onnx.external_data_helper.set_external_data(weight, "m.data")
        weight.ClearField("raw_data")
        return self.add("m.onnx", model.SerializeToString(), model_place)


@pytest.mark.parametrize("model_place", [None, "hub/blobs/ab/ab01"])
@pytest.mark.parametrize(
    "data_place", [None, "hub/blobs/cd/cd02", "hub/token", "hub/models--c--d/x", "secret"]
)
def test_external_data_in_the_shared_blob_store(tmp_path, model_place, data_place):
    inputs = {"x": floats(2, 4)}
    model = make_model("y = MatMul(x, w)", inputs, {"w": floats(4, 5)})
    path = HubCache(tmp_path).add_model(model, model_place, data_place)
    if data_place in (None, "hub/blobs/cd/cd02"):
        assert_agrees(pk.load(path), onnxruntime_session(model.SerializeToString()), inputs)
    else:
        with pytest.raises(pk.ModelError, match="outside the model's folder"):
            pk.load(path)
