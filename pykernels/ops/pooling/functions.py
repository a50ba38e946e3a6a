"""The public pooling functions."""

from typing import Any

from pykernels.errors import ArgumentError
from pykernels.graph.traced_programs import operator_cache
from pykernels.ops.checks import is_channels_first, whole_numbers
from pykernels.ops.epilogue import Epilogue
from pykernels.ops.pooling.op import Pool
from pykernels.ops.reduction import mean
from pykernels.ops.window.geometry import Window


@operator_cache
def _pool(
    mode: str,
    kernel: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: bool,
    count_padding: bool,
    activation: Any,
    layout: str,
) -> Pool:
    what = f"{mode}_pool"
    kernel = whole_numbers(kernel, f"{what}: the kernel size", 1, 2)
    window = Window.parse(what, 2, kernel if stride is None else stride, dilation, padding, ceil_mode)
    return Pool(
        mode,
        kernel,
        window,
        is_channels_first(layout, what),
        bool(count_padding),
        epilogue=Epilogue.parse(activation, what),
    )


def max_pool2d(
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    *,
    dilation: Any = 1,
    ceil_mode: bool = False,
    activation: Any = None,
    layout: str = "nhwc",
    out: Any = None,
) -> Any:
    """The maximum of each window. The stride is the kernel size unless given."""
    return _pool("max", kernel_size, stride, padding, dilation, ceil_mode, False, activation, layout)(
        x, out=out
    )


def avg_pool2d(
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    *,
    dilation: Any = 1,
    ceil_mode: bool = False,
    count_padding: bool = False,
    activation: Any = None,
    layout: str = "nhwc",
    out: Any = None,
) -> Any:
    """The mean of each window, over its real pixels unless `count_padding`."""
    return _pool(
        "average", kernel_size, stride, padding, dilation, ceil_mode, count_padding, activation, layout
    )(x, out=out)


def global_avg_pool(x: Any, *, keepdims: bool = False, layout: str = "nhwc", out: Any = None) -> Any:
    """The mean of each channel of each image."""
    rank = x.ndim
    if rank < 3:
        raise ArgumentError(f"global_avg_pool: the input has rank {rank}; expected a batch of images")
    axes = range(2, rank) if is_channels_first(layout, "global_avg_pool") else range(1, rank - 1)
    return mean(x, tuple(axes), keepdims=keepdims, out=out)
