"""The checkers of the float depthwise and pool contracts."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pykernels.native.memory import Array, round_up
from pykernels.ops.convolution.depthwise import by_turn
from pykernels.ops.convolution.op import Conv
from pykernels.ops.pooling.op import Pool
from pykernels.ops.window.geometry import Window, axis_fields
from pykernels.plan import Shape, Tensor
from pykernels.registry import Kernel
from pykernels.testing.harness import (
    assert_close,
    assert_untouched,
    call_kernel,
    float_type,
    junk,
    noise,
    packed_for,
)


def window_cases(kernel: Kernel, rng: np.random.Generator) -> Iterator[tuple[Window, Shape, Shape]]:
    """(window, kernel size, input shape) within what the kernel's traits allow."""
    traits, lanes = kernel.traits, kernel.traits["lanes"]
    for case, channels in enumerate((1, lanes - 1, lanes, lanes + 1, 3 * lanes, 2 * lanes + 3)):
        rank = 3 if traits.get("volumetric", case == 3) else 2
        drawn = rng.integers(1, 4, 6).tolist()
        sizes = (drawn[0], traits.get("kernel_height", drawn[1]), traits.get("kernel_width", drawn[2]))
        strides = (drawn[3], traits.get("stride_height", drawn[4]), traits.get("stride_width", drawn[5]))
        size, stride = sizes[-rank:], strides[-rank:]
        dilation = 2 if traits.get("dilated", case % 2) else 1
        padding = tuple(int(rng.integers(0, taps)) for taps in size * 2)
        extra = (1, case, 7 * case)[-rank:]
        spatial = [(taps - 1) * dilation + 2 + more for taps, more in zip(size, extra, strict=True)]
        yield Window(stride, (dilation,) * rank, padding), size, (1, *spatial, channels)


def run_window(
    kernel: Kernel,
    window: Window,
    size: Shape,
    x: Array,
    dtype: Any = None,
    count_padding: bool = False,
    **fields: Any,
) -> Array:
    """Computes a whole image, its first row apart from the rest."""
    axes = window.axes(x.shape[1:-1], size)
    y = junk((1, *(axis.output for axis in axes), x.shape[-1]), dtype or x.dtype)
    fields |= axis_fields(axes, Tensor.constant(x), Tensor.constant(y), count_padding)
    fields["channels"] = x.shape[-1]
    for begin, end in ((0, 1), (1, axes[-2].output)):
        assert_untouched(y[..., begin:, :, :])
        for index in range(axes[0].output if len(axes) == 3 else 1):
            call_kernel(kernel, **fields, slice=index, row_begin=begin, row_end=end, x=x, y=y)
    return y


def check_depthwise(kernel: Kernel, rng: np.random.Generator) -> None:
    lanes = kernel.traits["lanes"]
    for case, (window, size, shape) in enumerate(window_cases(kernel, rng)):
        group = min(2 << case % 3, lanes) if kernel.family == "grouped" else 1
        channels = round_up(shape[-1], group)
        x = noise(rng, (*shape[:-1], channels), float_type(kernel))
        weight = rng.normal(size=(channels, *size, group)).astype(np.float32) / group
        bias = rng.normal(size=channels)
        table = np.c_[bias, by_turn(weight).reshape(channels, -1)].astype(np.float32)
        table = np.pad(table, [(0, -channels % lanes), (0, 0)])
        packed = table.reshape(-1, lanes, table.shape[1]).transpose(0, 2, 1).copy()
        weights = packed_for(kernel, packed)
        y = run_window(kernel, window, size, x, weights=weights, group=group, low=-4, high=5)
        sums = Conv(window, channels // group).reference(x.astype(float), weight, bias, None)
        assert_close(y, np.clip(sums, -4, 5))


def check_pool(kernel: Kernel, rng: np.random.Generator) -> None:
    for case, (window, size, shape) in enumerate(window_cases(kernel, rng)):
        x = noise(rng, shape, float_type(kernel))
        x.flat[rng.integers(x.size)] = np.nan
        y = run_window(kernel, window, size, x, count_padding=case > 2, low=-1, high=2)
        op = Pool(kernel.flavor.partition("_")[0], size, window, count_padding=case > 2)
        with np.errstate(invalid="ignore"):
            assert_close(y, np.clip(op.reference(x.astype(float)), -1, 2))
