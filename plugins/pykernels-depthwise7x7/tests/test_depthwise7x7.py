import numpy as np
import pytest

import pykernels as pk
from pykernels.testing import assert_close, check_kernel, guarded, runnable_kernels

PLUGIN = "depthwise7x7"


def depthwise(size, channels=20, dtype=np.float32, **parameters):
    weight = np.random.default_rng(0).normal(size=(channels, *size, 1)).astype(dtype)
    return weight, pk.Conv2d(weight, groups=channels, **parameters)


@pytest.mark.parametrize("kernel", runnable_kernels(PLUGIN), ids=lambda kernel: kernel.name)
def test_kernel_meets_its_contract(kernel):
    check_kernel(kernel)


@pytest.mark.parametrize("shape", [(1, 56, 56, 96), (2, 7, 7, 35), (1, 3, 30, 5), (1, 1, 1, 16)])
@pytest.mark.parametrize("padding", [3, 9])
def test_it_is_chosen_for_its_shapes_and_agrees_with_numpy(shape, padding):
    weight, conv = depthwise((7, 7), shape[-1], padding=padding)
    x = guarded(np.random.default_rng(1).normal(size=shape), np.float32)
    assert conv.explain(x).nodes[0].kernels[0].plugin == PLUGIN
    padded = np.pad(x.astype(float), [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (7, 7), axis=(1, 2))
    assert_close(conv(x), np.einsum("nhwcij,cij->nhwc", windows, weight[..., 0]))


@pytest.mark.parametrize(
    ("size", "parameters"),
    [
        ((3, 3), {}),
        ((5, 5), {}),
        ((7, 1), {}),
        ((9, 9), {}),
        ((7, 7), {"stride": 2}),
        ((7, 7), {"dilation": 2}),
        ((7, 7), {"dtype": np.float16}),
    ],
)
def test_it_is_chosen_nowhere_else(size, parameters):
    report = depthwise(size, **parameters)[1].explain(
        np.zeros((1, 28, 28, 20), parameters.get("dtype", np.float32))
    )
    assert {kernel.plugin for kernel in report.nodes[0].kernels} == {"pykernels.ops"}
