"""The public resize function."""

from typing import Any

from pykernels.errors import ArgumentError, DTypeError
from pykernels.ir import flag, is_channels_first, real_number, whole_numbers
from pykernels.ops.movement.functions import rank_of
from pykernels.ops.resize.op import Resize
from pykernels.ops.resize.sampling import Sampling
from pykernels.program import sized_operator_cache


@sized_operator_cache
def _resize(size: Any, rank: int, scale: Any, layout: Any, antialias: Any, *names: Any) -> Resize:
    if rank < 3:
        raise ArgumentError(f"resize: the input has rank {rank}; expected a batch of images")
    if (size is None) == (scale is None):
        raise ArgumentError(f"resize: size is {size} and scale is {scale}; expected exactly one")
    if not all(isinstance(name, str) for name in names):
        raise DTypeError(f"resize: mode, coordinates and rounding are {names}; expected names")
    mode, coordinates, rounding = names
    sampling = Sampling(mode.removeprefix("bi"), coordinates, rounding, flag(antialias, "resize: antialias"))
    axes = tuple(range(2, rank) if is_channels_first(layout, "resize") else range(1, rank - 1))
    if size is not None:
        return Resize(sampling, axes, whole_numbers(size, "resize: size", 0, len(axes), is_size=True))
    scales = scale if isinstance(scale, tuple) else [scale] * len(axes)
    return Resize(sampling, axes, scales=tuple(real_number(each, "resize: scale") for each in scales))


def resize(
    x: Any,
    size: Any = None,
    *,
    scale: Any = None,
    mode: str = "bilinear",
    coordinates: str = "half_pixel",
    rounding: str = "round_prefer_ceil",
    antialias: bool = False,
    layout: str = "nhwc",
    out: Any = None,
) -> Any:
    """Resizes the spatial axes to `size`, or by `scale`.

    `mode` is "nearest", "linear" or "cubic", with or without "bi". `coordinates` and the `rounding` of
    "nearest" have ONNX's names, such as "half_pixel", "align_corners", "asymmetric" and "floor".
    """
    rank = rank_of(x, "resize")
    return _resize(size, rank, scale, layout, antialias, mode, coordinates, rounding).apply((x,), out)
