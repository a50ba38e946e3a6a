"""Resizing, on planes."""

import numpy as np

from pykernels.ir import F32
from pykernels.lowering import Site
from pykernels.native.memory import Array
from pykernels.ops.resize.op import Resize
from pykernels.ops.resize.sampling import Table
from pykernels.ops.sparse.layers import planes_strip
from pykernels.ops.sparse.region import SparseRegion, strips_of
from pykernels.ops.sparse.strips import Strip, empty_planes
from pykernels.plan import Tensor
from pykernels.registry import Declined


def _two_taps(table: Table | None, size: int) -> dict[str, Array]:
    """The fields of a pk_tap_pairs."""
    indices, weights, outside = table or Table(np.arange(size)[:, None], np.ones((size, 1)), np.zeros(1))
    if indices.shape[1] > 2 or outside.any() or (np.diff(indices.min(1)) < 0).any():
        raise Declined("needs at most two taps, all inside the image and in order")
    second_weight = weights[:, 1] if indices.shape[1] == 2 else np.zeros(len(weights))
    return {
        "first": indices[:, 0].astype(np.int32),
        "second": indices[:, -1].astype(np.int32),
        "first_weight": weights[:, 0].astype(F32),
        "second_weight": second_weight.astype(F32),
    }


@strips_of.register
def _resize(op: Resize, site: Site, region: SparseRegion, x: Tensor) -> list[Strip]:
    tables, (_, _, rows, columns) = op.tables(x.shape), region.axes
    if not set(tables) <= {rows, columns}:
        raise Declined("it resizes the batch or the channels")
    x = region.as_planes(x)
    down, across = _two_taps(tables.get(rows), x.shape[2]), _two_taps(tables.get(columns), x.shape[3])
    if np.diff(across["first"]).max(initial=0) > 2:
        raise Declined("cannot shrink the width by more than half")
    y = empty_planes((*x.shape[:2], len(down["first"]), len(across["first"])))
    firsts = [*down["first"].tolist(), x.shape[2]]
    lasts = [0, *np.maximum.accumulate(down["second"] + 1).tolist()]
    kernel, call = site.kernel("planes.resize_f32"), {"row_taps": down, "column_taps": across}
    return [planes_strip(site, kernel, x, y, call, (10, 6), lambda begin, end: (firsts[begin], lasts[end]))]
