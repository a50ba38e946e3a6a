"""Operators that read images between their pixels. Positions are worked out in the input's own precision."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import ceil, prod
from typing import Any

import numpy as np

from pykernels.errors import ArgumentError, OutOfRangeError
from pykernels.importers.onnx.node import defines
from pykernels.native.memory import Array, check_fits

Tap = tuple[Array, Array]  # whole positions along one axis, and their weights
CUBIC = -0.75


def _wide(x: Array) -> Array:
    return x.astype(np.float64 if x.dtype.itemsize > 4 or x.dtype.kind in "iu" else np.float32, copy=False)


def _terms(image: Array, taps_by_axis: Sequence[Sequence[Tap]]) -> Iterator[Array]:
    """Of an image [C, ...], each weighted neighbour of the positions. Those outside it count as zero."""
    for taps in product(*taps_by_axis):
        is_inside, weight = np.True_, image.dtype.type(1)
        places: list[Any] = [slice(None)]
        for (place, share), size in zip(taps, image.shape[1:], strict=True):
            fits = (place >= 0) & (place < size)
            is_inside, weight = is_inside & fits, weight * share
            places.append(np.where(fits, place, 0).astype(np.intp))
        yield np.where(is_inside, weight * image[tuple(places)], 0)


def _taps(position: Array, mode: str) -> list[Tap]:
    if mode == "nearest":
        return [(np.rint(position), np.ones_like(position))]
    low = np.floor(position)
    t = position - low
    if mode in ("linear", "bilinear"):
        return [(low, 1 - t), (low + 1, t)]
    if mode not in ("cubic", "bicubic"):
        raise ArgumentError(f"mode is {mode!r}; expected nearest, linear or cubic")
    near = [((CUBIC + 2) * d - (CUBIC + 3)) * d * d + 1 for d in (t, 1 - t)]
    far = [CUBIC * (((d - 5) * d + 8) * d - 4) for d in (1 + t, 2 - t)]
    return [(low - 1, far[0]), (low, near[0]), (low + 1, near[1]), (low + 2, far[1])]


def _padded(place: Array, size: int, padding: str, align_corners: int) -> Array:
    if padding == "reflection":
        period = max(2 * size - 2, 1) if align_corners else 2 * size
        place = place % period
        return np.where(place < size, place, period - place - (0 if align_corners else 1))
    if padding not in ("border", "zeros"):
        raise ArgumentError(f"padding_mode is {padding!r}; expected zeros, border or reflection")
    return np.clip(place, 0, size - 1) if padding == "border" else place


@defines("GridSample")
def grid_sample(x: Array, grid: Array, *, mode: str, padding_mode: str, align_corners: int) -> Array:
    if x.ndim < 3 or grid.ndim != x.ndim or (len(grid), grid.shape[-1]) != (len(x), x.ndim - 2):
        raise ArgumentError(f"the grid has shape {grid.shape}, which does not fit the input's {x.shape}")
    y = np.empty((*x.shape[:2], *grid.shape[1:-1]), x.dtype)
    for n, image in enumerate(x if mode == "nearest" else _wide(x)):
        axes = []
        for axis, size in enumerate(x.shape[2:]):
            along = _wide(grid[n, ..., -1 - axis]) + 1
            taps = _taps(along / 2 * (size - 1) if align_corners else (along * size - 1) / 2, mode)
            axes.append([(_padded(place, size, padding_mode, align_corners), share) for place, share in taps])
        y[n] = sum(_terms(image, axes))
    return y


def _bin_taps(start: Any, length: Any, bins: int, ratio: int, size: int) -> list[Tap]:
    """Along one axis of a region, for its samples [bins, samples]."""
    step = length / bins
    count = ratio if ratio > 0 else max(ceil(step), 0)
    check_fits(64 * bins * count, "the samples of a region")
    first, offsets = np.arange(bins, dtype=step.dtype)[:, None], np.arange(count, dtype=step.dtype) + 0.5
    position = start + first * step + offsets * step / count
    is_near = (position >= -1) & (position <= size)
    return _taps(np.where(is_near, np.clip(position, 0, size - 1), -2), "linear")


@defines("RoiAlign")
def roi_align(
    x: Array,
    regions: Array,
    images: Array,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",  # the only one before opset 16
) -> Array:
    if x.ndim != 4 or regions.shape != (len(images), 4) or mode not in ("avg", "max"):
        raise ArgumentError(f"it pools {regions.shape} regions of {x.shape} by {mode!r}")
    if ((images < 0) | (images >= len(x))).any():
        raise OutOfRangeError(f"a batch index is outside 0 to {len(x) - 1}")
    shift = {"half_pixel": 0.5, "output_half_pixel": 0.0}[coordinate_transformation_mode]
    y, wide = np.zeros((len(images), x.shape[1], output_height, output_width), x.dtype), _wide(x)
    for n, corners in enumerate(_wide(regions) * spatial_scale - shift):
        left, top = corners[:2]
        width, height = np.maximum(corners[2:] - corners[:2], -np.inf if shift else 1)
        rows = _bin_taps(top, height, output_height, sampling_ratio, x.shape[2])
        columns = _bin_taps(left, width, output_width, sampling_ratio, x.shape[3])
        if samples := rows[0][0].size * columns[0][0].size:
            check_fits(32 * x.shape[1] * samples, "the samples of a region")
            rows = [(place[..., None, None], share[..., None, None]) for place, share in rows]
            terms = np.array(list(_terms(wide[images[n]], [rows, columns])))
            # The maximum is of the weighted neighbours, not of their sums, as in ONNX Runtime.
            y[n] = terms.sum(0).mean((2, 4)) if mode == "avg" else terms.max((0, 3, 5))
    return y


@defines("DeformConv")
def deform_conv(
    x: Array,
    weight: Array,
    offsets: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    *,
    group: int,
    offset_group: int,
    kernel_shape: Any = None,
    strides: Any = None,
    dilations: Any = None,
    pads: Any = None,
) -> Array:
    kernel, sizes, rank = weight.shape[2:], offsets.shape[2:], x.ndim - 2
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0] * rank
    places = np.indices((*kernel, *sizes), sparse=True)
    shifts = _wide(offsets).reshape(len(x), offset_group, *kernel, rank, *sizes)
    check_fits(32 * len(x) * x.shape[1] * prod(kernel + sizes), "its samples")
    samples = np.empty((len(x), offset_group, x.shape[1] // offset_group, *kernel, *sizes), shifts.dtype)
    for n, g in np.ndindex(samples.shape[:2]):
        axes = []
        for axis in range(rank):
            usual = places[axis] * dilations[axis] + places[rank + axis] * strides[axis] - pads[axis]
            axes.append(_taps(shifts[n, g].take(axis, rank) + usual.astype(shifts.dtype), "linear"))
        samples[n, g] = sum(_terms(np.split(_wide(x[n]), offset_group)[g], axes))
    if mask is not None:
        samples *= mask.reshape(len(x), offset_group, 1, *kernel, *sizes)
    filters = _wide(weight).reshape(group, len(weight) // group, -1)
    y = filters @ samples.reshape(len(x), group, filters.shape[-1], prod(sizes))
    y = y.reshape(len(x), len(weight), prod(sizes)) + (0 if bias is None else bias[:, None])
    return np.asarray(y.reshape(len(x), len(weight), *sizes), x.dtype)
