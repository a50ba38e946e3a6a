"""Resizing, on planes."""

from functools import lru_cache

import numpy as np

from pykernels.ir import F32
from pykernels.lowering import Site
from pykernels.native.memory import Array
from pykernels.ops.resize.op import Resize
from pykernels.ops.resize.sampling import Recipe, unchanged
from pykernels.ops.sparse.layers import planes_strip
from pykernels.ops.sparse.region import SparseRegion, strips_of
from pykernels.ops.sparse.strips import Span, Strip, empty_planes
from pykernels.plan import Tensor, computed, computed_fields
from pykernels.registry import Declined


@lru_cache(maxsize=128)
def _two_taps(recipe: Recipe, is_across: bool) -> dict[str, Array]:
    """The fields of a pk_tap_pairs."""
    indices, weights, outside = recipe.table()
    if indices.shape[1] > 2 or outside.any() or (np.diff(indices.min(1)) < 0).any():
        raise Declined("needs at most two taps, all inside the image and in order")
    if is_across and np.diff(indices[:, 0]).max(initial=0) > 2:
        raise Declined("cannot shrink the width by more than half")
    second_weight = weights[:, 1] if indices.shape[1] == 2 else np.zeros(len(weights))
    return {
        "first": indices[:, 0].astype(np.int32),
        "second": indices[:, -1].astype(np.int32),
        "first_weight": weights[:, 0].astype(F32),
        "second_weight": second_weight.astype(F32),
    }


def _first_row(down: Recipe, begin: int, height: int) -> int:
    return int(down.table().indices[begin, 0]) if begin < down.outputs else height


def _last_row(down: Recipe, end: int) -> int:
    return int(down.table().indices[:end, -1].max(initial=-1)) + 1


@strips_of.register
def _resize(op: Resize, site: Site, region: SparseRegion, x: Tensor) -> list[Strip]:
    recipes, pixel_axes = op.recipes(x.shape), region.axes[2:]
    if not set(recipes) <= set(pixel_axes):
        raise Declined("it resizes the batch or the channels")
    down, across = (recipes.get(axis) or unchanged(x.shape[axis]) for axis in pixel_axes)
    call = {
        "row_taps": computed_fields(_two_taps, down, False),
        "column_taps": computed_fields(_two_taps, across, True),
    }
    x = region.as_planes(x)
    y = empty_planes((*x.shape[:2], down.outputs, across.outputs))

    def source_rows(begin: int, end: int) -> Span:
        return computed(_first_row, down, begin, x.shape[2]), computed(_last_row, down, end)

    return [planes_strip(site, site.kernel("planes.resize_f32"), x, y, call, (10, 6), source_rows)]
