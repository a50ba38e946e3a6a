"""Copies between two layouts of one shape. Every change of layout in a plan comes through here."""

from typing import TYPE_CHECKING

from pykernels.graph.loops import Loop
from pykernels.plan.tensor import Tensor

if TYPE_CHECKING:
    from pykernels.graph.site import Site


def copy(site: "Site", source: Tensor, target: Tensor) -> None:
    if target.size == 0 or source.same_place(target):
        return
    loop = Loop.over(target, source)
    is_contiguous = all(walk[-1] == target.itemsize for walk in loop.strides)
    if loop.shape[-1] < 8 < loop.shape[-2]:
        for axes in (loop.shape, *loop.strides):
            axes[-2:] = axes[-1], axes[-2]
        is_contiguous = False
    loop.emit(site, site.kernel(f"copy.x{8 * target.itemsize}"), target.itemsize / 32 if is_contiguous else 1)
