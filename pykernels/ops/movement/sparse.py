"""Depth to space, on planes."""

import numpy as np

from pykernels.lowering import Site
from pykernels.native.memory import ceil_div
from pykernels.ops.movement.shuffles import DepthToSpace
from pykernels.ops.sparse.layers import planes_strip
from pykernels.ops.sparse.region import SparseRegion, strips_of
from pykernels.ops.sparse.strips import Span, Strip, empty_planes
from pykernels.plan import Tensor
from pykernels.registry import Declined


@strips_of.register
def _depth_to_space(op: DepthToSpace, site: Site, region: SparseRegion, x: Tensor) -> list[Strip]:
    if op.block != 2 or op.channels_first != region.channels_first or op.swaps_layout:
        raise Declined("needs blocks of 2, in the region's layout")
    x = region.as_planes(x)
    images, channels, height, width = x.shape
    sources = np.arange(channels, dtype=np.int32)
    table = sources.reshape(4, -1).T.copy() if op.order == "dcr" else sources
    y = empty_planes((images, channels // 4, 2 * height, 2 * width))
    kernel = site.kernel("planes.depth_to_space_f32")

    def source_rows(begin: int, end: int) -> Span:
        return begin // 2, ceil_div(end, 2)

    return [planes_strip(site, kernel, x, y, {"table": table}, (8, 4), source_rows, mixes_channels=True)]
