"""The public pooling functions."""

from collections.abc import Callable
from typing import Any

from pykernels.errors import ArgumentError
from pykernels.ir import flag, is_channels_first, narrowed, record, whole_numbers
from pykernels.ops.movement.functions import rank_of
from pykernels.ops.pooling.argmax import ArgmaxPool, Unpool
from pykernels.ops.pooling.op import Pool
from pykernels.ops.reduction.op import Reduce
from pykernels.ops.unary.epilogue import Epilogue
from pykernels.ops.window.geometry import Window
from pykernels.program import operator_cache, sized_operator_cache


@operator_cache
def _pool(
    mode: str,
    rank: int,
    kernel: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: bool,
    layout: str,
    activation: Any = None,
    count_padding: bool = False,
) -> Pool | ArgmaxPool:
    what = f"{mode}_pool"
    kernel = whole_numbers(kernel, f"{what}: the kernel size", 1, rank)
    ceil_mode = flag(ceil_mode, f"{what}: ceil_mode")
    window = Window.parse(what, rank, kernel if stride is None else stride, dilation, padding, ceil_mode)
    channels_first, epilogue = is_channels_first(layout, what), Epilogue.parse(activation, what)
    if mode == "argmax":
        return ArgmaxPool(Pool("max", kernel, window, channels_first))
    count_padding = flag(count_padding, f"{what}: count_padding")
    return Pool(mode, kernel, window, channels_first, count_padding, epilogue=epilogue)


def _pools(rank: int) -> list[Callable[..., Any]]:
    def max_pool(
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
        window = (kernel_size, stride, padding, dilation, ceil_mode)
        return _pool("max", rank, *window, layout, activation).apply((x,), out)

    def avg_pool(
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
        window = (kernel_size, stride, padding, dilation, ceil_mode)
        return _pool("average", rank, *window, layout, activation, count_padding).apply((x,), out)

    def argmax_pool(
        x: Any,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        *,
        dilation: Any = 1,
        ceil_mode: bool = False,
        layout: str = "nhwc",
        out: Any = None,
    ) -> Any:
        """The maximum of each window, and the number of its pixel in the image, counted row by row."""
        window = (kernel_size, stride, padding, dilation, ceil_mode)
        return _pool("argmax", rank, *window, layout).apply((x,), out)

    for function in (max_pool, avg_pool, argmax_pool):
        function.__name__ = function.__qualname__ = f"{function.__name__}{rank}d"
    return [max_pool, avg_pool, argmax_pool]


max_pool1d, avg_pool1d, argmax_pool1d = _pools(1)
max_pool2d, avg_pool2d, argmax_pool2d = _pools(2)
max_pool3d, avg_pool3d, argmax_pool3d = _pools(3)


@sized_operator_cache
def _unpool(size: Any, layout: Any) -> Unpool:
    sizes = whole_numbers(size, "unpool: size", 0, is_size=True)
    if not 1 <= len(sizes) <= 3:
        raise ArgumentError(f"unpool: size is {size}; expected one to three numbers")
    return Unpool(sizes, is_channels_first(layout, "unpool"))


def unpool(x: Any, indices: Any, size: Any, *, layout: str = "nhwc", out: Any = None) -> Any:
    """Images of `size` that are zero but for each value of x, at the pixel that argmax pooling gave."""
    return _unpool(size, layout).apply((x, indices), out)


@operator_cache
def _global_pool(function: str, rank: int, keepdims: bool, layout: Any) -> Callable[..., Any]:
    if rank < 3:
        raise ArgumentError(f"global pooling: the input has rank {rank}; expected a batch of images")
    axes = range(2, rank) if is_channels_first(layout, "global pooling") else range(1, rank - 1)
    op = Reduce(function, tuple(axes), flag(keepdims, "global pooling: keepdims"), promotes=True)
    return lambda x: narrowed(record(op, narrowed(x)))


def global_avg_pool(x: Any, *, keepdims: bool = False, layout: str = "nhwc", out: Any = None) -> Any:
    """The mean of each channel of each image."""
    return _global_pool("mean", rank_of(x, "global_avg_pool"), keepdims, layout).apply((x,), out)


def global_max_pool(x: Any, *, keepdims: bool = False, layout: str = "nhwc", out: Any = None) -> Any:
    """The maximum of each channel of each image."""
    return _global_pool("max", rank_of(x, "global_max_pool"), keepdims, layout).apply((x,), out)
