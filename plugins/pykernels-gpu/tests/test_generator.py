"""Every option of the convolution generator, and every family's choice, against the CPU."""

import re

import numpy as np
import pytest
from pykernels_gpu.adapter import open_adapter
from pykernels_gpu.choice import choose
from pykernels_gpu.families import Gpu, families, family_of
from pykernels_gpu.parameters import NAMED, Parameters, Problem, parse_settings
from pykernels_gpu.shaders.convolution import Convolution
from pykernels_gpu.shaders.windows import Axis
from pykernels_gpu.shaders.writer import Output
from pykernels_gpu.tensors import Storage, View
from support import noise

import pykernels as pk
from pykernels.testing import assert_close

# No size is a multiple of a slice, a block or a work group.
X, WEIGHT = noise(2, 7, 11, 14), noise(18, 3, 3, 14)
TOLERANCES = {"f32": 1e-5, "f16_storage": 2e-3, "f16": 1e-2}

SETTINGS = [
    "block=1x1x1 group=1x1x1 order=xyz ids=xyz",
    "block=2x2x2 group=4x2x2 order=xzy ids=xyz layout=O4I4",
    "block=3x1x2 group=16x1x2 order=yxz ids=linear_xy unroll=2",
    "block=1x3x1 group=32x1x1 order=yzx ids=linear_all unroll=4",
    "block=2x1x2 group=4x2x2 order=zxy ids=xyz split=2 unroll=2",
    "block=1x1x2 group=16x1x1 order=zyx ids=linear_all split=4",
    "weights=constant block=2x1x2 layout=O4I4",
    "weights=workgroup block=2x2x2 group=8x4x1 ids=xyz",
    "weights=workgroup block=1x1x3 group=5x1x1 ids=linear_xy unroll=2 layout=O4I4",
    "weights=broadcast8 block=1x1x1 group=8x2x1 ids=xyz",
    "weights=broadcast8 block=2x1x3 group=16x1x1 ids=linear_xy layout=O4I4",
    "weights=broadcast16 block=1x1x3 group=8x4x1 unroll=2",
    "weights=broadcast32 block=1x1x2 group=8x4x1 unroll=4",
    "algorithm=winograd block=2x1x2",
    "algorithm=winograd weights=workgroup layout=O4I4",
    "algorithm=winograd ids=linear_all split=2",
]


def check(x, weight, options, tolerance=1e-5, **geometry):
    """Returns the GPU's explanation."""
    bias = noise(len(weight))
    conv = pk.Conv2d(weight, bias, **geometry, device="gpu", strict=True, **options)
    assert_close(conv(x), pk.Conv2d(weight, bias, **geometry)(x), tolerance)
    report = str(conv.explain(x))
    assert "on the CPU:" not in report
    return report


def shader_for(settings, problem):
    parameters = Parameters(**parse_settings(settings))
    x, weights, y = Storage(1), Storage(1), Output(View.sliced((1, 4), 1, "f32"))
    return Convolution(Gpu.typical("nvidia"), problem, parameters, x, weights, "f32").store(y).source


def test_the_list_covers_every_named_option():
    words = {word for settings in SETTINGS for word in settings.split()}
    usual = {"algorithm=direct", "weights=global", "layout=I4O4"}
    assert {f"{name}={value}" for name, values in NAMED.items() for value in values} <= words | usual


@pytest.mark.parametrize("settings", SETTINGS)
def test_option(settings, gpu):
    if Parameters(**parse_settings(settings)).broadcast_width > gpu.subgroup:
        open_adapter().pipeline(shader_for(settings, Problem.of_pixels(50, 4, 5)))  # only compiled
        with pytest.raises(pk.ArgumentError, match="needs subgroups of"):
            pk.Conv2d(WEIGHT, device="gpu", settings=settings)(X)
    else:
        report = check(X, WEIGHT, {"settings": settings}, padding=1, activation="relu")
        assert set(settings.split()) <= set(report.split())


@pytest.mark.parametrize("precision", ["f16", "f16_storage"])
@pytest.mark.parametrize("settings", [SETTINGS[i] for i in (4, 6, 7, 9, 13)])
def test_half_precision(settings, precision, gpu):
    if not gpu.has_f16 or Parameters(**parse_settings(settings)).broadcast_width > gpu.subgroup:
        pytest.skip("the adapter lacks the feature")
    check(X, WEIGHT, {"settings": settings, "precision": precision}, TOLERANCES[precision], padding=1)


def test_only_f16_rounds_its_sums():
    weight, x = np.ones((1, 4096 * 4)), np.ones((1, 4096 * 4))
    sums = {
        name: pk.Linear(weight, device="gpu", precision=name, settings="split=1 layout=O4I4")(x)
        for name in TOLERANCES
    }
    assert sums["f32"] == sums["f16_storage"] == 16384 > sums["f16"]


@pytest.mark.parametrize(
    ("x", "weight", "geometry"),
    [
        ((3, 9, 8, 5), (7, 2, 5, 5), {"stride": (2, 1), "dilation": (3, 2), "padding": (0, 3, 2, 1)}),
        ((1, 10, 9, 3), (9, 7, 7, 3), {"stride": 2, "padding": "same"}),
        ((2, 5, 6, 9), (6, 1, 1, 9), {}),
        ((1, 5, 6, 4), (6, 1, 1, 4), {"stride": 2, "padding": 1}),
        ((1, 3, 1, 6), (5, 3, 1, 6), {}),
        ((2, 24, 5, 6), (12, 3, 3, 8), {"groups": 3, "layout": "nchw", "padding": 1}),
    ],
)
def test_geometry(x, weight, geometry):
    check(noise(*x), noise(*weight), {"settings": "block=2x2x2"}, **geometry)


@pytest.mark.parametrize("batch", [1, 5])
@pytest.mark.parametrize("channels", [1, 3])
def test_ones(batch, channels):
    y = pk.Conv2d(np.ones((2, 3, 3, channels)), device="gpu")(np.ones((batch, 4, 4, channels)))
    assert y.shape == (batch, 2, 2, 2)
    assert (y == 9 * channels).all()


@pytest.mark.parametrize("unit", [1, 1 / 16])
def test_round_weights_give_exact_sums_unless_winograd_is_asked_for(unit):
    x, weight = np.rint(8 * noise(1, 24, 24, 64)), np.rint(4 * noise(64, 3, 3, 64)) * unit
    exact = pk.Conv2d(weight, padding=1)(x)
    np.testing.assert_array_equal(pk.Conv2d(weight, padding=1, device="gpu")(x), exact)
    assert "algorithm=winograd" in check(x, weight / 3, {}, padding=1)
    assert "algorithm=winograd" in check(x, weight, {"settings": "algorithm=winograd"}, padding=1)


@pytest.mark.parametrize("settings", [SETTINGS[1], SETTINGS[13]])
def test_nan_and_infinity_reach_only_their_windows(settings):
    x = X.copy()
    x[0, 3, 4, 2], x[1, 0, 10, 13] = np.nan, np.inf
    conv = pk.Conv2d(WEIGHT, noise(18), padding=1, activation="relu", device="gpu", settings=settings)
    assert np.isnan(conv(x)).any(-1).sum() == 9
    check(x, WEIGHT, {"settings": settings}, padding=1, activation="relu")


@pytest.mark.parametrize("channels", [slice(None), 3])
def test_a_large_value_reaches_only_its_window(channels):
    x, conv = noise(1, 38, 38, 64), pk.Conv2d(noise(64, 3, 3, 64) / 24, padding=1, device="gpu")
    assert "winograd" in str(conv.explain(x.shape))
    expected, is_outside = conv(x), np.ones((1, 38, 38), bool)
    for row, column in np.ndindex(4, 4):  # each place in a tile
        is_outside[0, 9 * row : 9 * row + 3, 9 * column : 9 * column + 3] = False
    for value in (300, 3000, -9999, -1e9):
        x[0, 1:36:9, 1:36:9, channels] = value
        assert np.abs(conv(x) - expected)[is_outside].max() < 1e-3


def test_loops_and_checks_are_left_out_where_the_shape_allows():
    plain = shader_for("", Problem.of_pixels(64, 1, 2))
    assert not re.search(r"for \(|clamp|select", plain)
    column = shader_for("", Problem(1, Axis(8, 8, 3, before=1, after=1), Axis(8, 8), 2, 2))
    assert re.findall(r"for \(var (\w+)", column) == ["ky", "s"]
    assert re.findall(r"let (\w+)_inside", column) == ["row0"]


@pytest.mark.parametrize("family", families())
def test_each_familys_choices_run(family, gpu):
    for x, weight in ((X, WEIGHT[:4]), (noise(1, 24, 24, 64), noise(64, 3, 3, 64))):
        if family == "intel" and gpu.subgroup < 8:
            pytest.skip("the adapter has no subgroups of 8")
        assert f"by the row for {family}" in check(x, weight, {"target": family}, padding=1)


@pytest.mark.parametrize(
    ("adapter", "family", "weights"),
    [
        ("IntegratedGPU  Apple A8X GPU", "apple-old", "workgroup"),
        ("IntegratedGPU  Apple M2 Max", "apple", "global"),
        ("IntegratedGPU  Apple A15 GPU", "apple", "global"),
        ("IntegratedGPU Intel open-source Mesa driver Intel(R) Xe Graphics", "intel", "broadcast8"),
        ("DiscreteGPU radv AMD Radeon RX 7800 XT", "amd", "global"),
        ("DiscreteGPU NVIDIA NVIDIA H100", "nvidia", "global"),
        ("IntegratedGPU  Mali-G78", "unknown", "global"),
        ("CPU llvmpipe llvmpipe", "software", "broadcast8"),
    ],
)
def test_families(adapter, family, weights):
    assert family_of(adapter).name == family
    assert choose(Problem.of_pixels(3136, 64, 64), Gpu.typical(family), {}).parameters.weights == weights


@pytest.mark.parametrize("family", families())
def test_the_block_grows_with_the_waves(family):
    choices = [choose(Problem.of_pixels(1 << n, 8, 8), Gpu.typical(family), {}) for n in range(17)]
    sizes = [np.prod(choice.parameters.block) for choice in choices]
    assert sizes == sorted(sizes)
    assert sizes[0] < 8 <= sizes[-1]
    assert family == "software" or set(sizes) == {1, 2, 4, 8}


def test_linear_ids_are_chosen_only_for_fewer_work_groups():
    def ids(side, outputs):
        axis = Axis(2 * side, side, stride=2)
        return choose(Problem(1, axis, axis, 1, outputs), Gpu.typical("unknown"), {}).parameters.ids

    assert [ids(8, 2), ids(9, 1), ids(3, 8)] == ["xyz", "linear_xy", "linear_all"]


def test_a_broadcast_is_never_chosen_beyond_the_devices_width():
    narrow = Gpu("", families()["intel"], subgroup=4)
    assert choose(Problem.of_pixels(3136, 64, 64), narrow, {}).parameters.weights == "global"
