import numpy as np
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper
from support import floats, isas, laid_out, layouts, noise, run_native, thread_counts

import pykernels as pk
from pykernels.ir.tracing import record
from pykernels.ops.resize.op import Resize
from pykernels.ops.resize.sampling import Sampling
from pykernels.testing import assert_close

coordinates = st.sampled_from(["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
sizes = st.tuples(st.integers(1, 12), st.integers(1, 90))


def by_onnxruntime(x, size, roi=(), **attributes):
    """Resizes a channels-first image."""
    constants = [
        numpy_helper.from_array(np.array(roi, np.float32), "roi"),
        numpy_helper.from_array(np.array([*x.shape[:2], *size]), "sizes"),
    ]
    node = helper.make_node("Resize", ["x", "roi", "", "sizes"], ["y"], **attributes)
    given, made = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in "xy")
    graph = helper.make_graph([node], "resize", given, made, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(
        None, {"x": x.astype(np.float32)}
    )[0]


@settings(max_examples=100)
@given(
    sizes,
    sizes,
    st.sampled_from([1, 2, 3, 7, 21, 64]),
    st.sampled_from(["linear", "linear", "cubic"]),
    coordinates,
    st.booleans(),
    floats,
    layouts,
    isas,
    thread_counts,
)
def test_interpolation(size, resized, channels, mode, coordinates, planar, dtype, layout, isa, threads):
    x = noise(2, channels, *size, dtype=dtype)
    expected = by_onnxruntime(x, resized, mode=mode, coordinate_transformation_mode=coordinates)
    if not planar:
        x, expected = np.moveaxis(x, 1, -1), np.moveaxis(expected, 1, -1)
    options = {"mode": mode, "coordinates": coordinates, "layout": "nchw" if planar else "nhwc"}
    y = run_native(lambda x: pk.resize(x, resized, **options), laid_out(x, layout), isa=isa, threads=threads)
    assert_close(y, expected, 3e-5 if dtype == np.float32 else 2e-3)  # ONNX Runtime's positions are f32


@given(
    st.tuples(*[st.sampled_from([1, 2, 4, 16])] * 2),
    st.tuples(*[st.sampled_from([1, 2, 3, 8, 9, 33])] * 2),
    st.sampled_from(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
    st.sampled_from(["half_pixel", "asymmetric"]),
    st.sampled_from([np.uint8, np.float16, np.float32, np.int64]),
    layouts,
)
def test_nearest(size, resized, rounding, coordinates, dtype, layout):
    x = np.abs(20 * noise(2, 3, *size)).round().astype(dtype)
    expected = by_onnxruntime(
        x, resized, mode="nearest", nearest_mode=rounding, coordinate_transformation_mode=coordinates
    )
    options = {"mode": "nearest", "coordinates": coordinates, "rounding": rounding, "layout": "nchw"}
    y = run_native(lambda x: pk.resize(x, resized, **options), laid_out(x, layout))
    assert y.dtype == dtype
    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(("size", "resized"), [((4, 5, 6), (7, 3, 11)), ((4, 5, 70), (7, 5, 70))])
def test_volumes(size, resized, channels_last):
    x = noise(2, 3, *size)
    expected = by_onnxruntime(x, resized, mode="linear")
    if channels_last:
        x = np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)
    assert_close(run_native(lambda x: pk.resize(x, resized, layout="nchw"), x), expected, 1e-5)


def test_antialiasing():
    x = noise(1, 2, 30, 50)
    op = Resize(Sampling(antialias=True, exclude_outside=True), (2, 3), (7, 12))
    expected = by_onnxruntime(x, (7, 12), mode="linear", antialias=1, exclude_outside=1)
    assert_close(run_native(lambda x: record(op, x), x), expected, 1e-5)


def test_crop_beyond_the_image_takes_the_outside_value():
    x, mode = noise(1, 2, 6, 7), "tf_crop_and_resize"
    op = Resize(
        Sampling(coordinates=mode), (2, 3), (5, 9), regions=((-0.2, 0.7), (0.3, 1.4)), outside_value=9
    )
    roi = (0, 0, -0.2, 0.3, 1, 1, 0.7, 1.4)
    expected = by_onnxruntime(
        x, (5, 9), roi, mode="linear", coordinate_transformation_mode=mode, extrapolation_value=9.0
    )
    assert_close(run_native(lambda x: record(op, x), x), expected, 1e-5)


@pytest.mark.parametrize("channels", [1, 32])
@pytest.mark.parametrize("odd", [np.nan, np.inf])
def test_nan_and_infinity_reach_only_what_depends_on_them(odd, channels):
    x = np.float32([0, odd, 2, 4]).reshape(1, 4, 1).repeat(channels, 2)
    y = pk.resize(x, 7, coordinates="align_corners")
    np.testing.assert_array_equal(y[0, :, -1], [0, odd, odd, odd, 2, 3, 4])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "exactly one"),
        ({"scale": 0}, "above 0"),
        ({"size": (1, 2, 3)}, "one number or 2"),
        ({"size": 2, "mode": "area"}, "mode is 'area'"),
        ({"size": 2, "coordinates": "centre"}, "coordinates is 'centre'"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(pk.ArgumentError, match=message):
        pk.resize(noise(1, 4, 4, 1), **options)
