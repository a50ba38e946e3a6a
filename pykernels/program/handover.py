"""Passes a tensor from one stage to another in the memory order that it was made in.

A plan's outputs are in C order, so a channels-last tensor would be transposed there and back. The array
between the stages has the tensor's shape, and its elements in the order that `Layout` remembers.
"""

from dataclasses import dataclass

import numpy as np

from pykernels.ir import Op, Spec
from pykernels.lowering import Site
from pykernels.native.memory import Array
from pykernels.plan import Shape, Tensor, dense_strides


class Layout:
    """The first plan that writes the tensor settles it for all. A branch may change the rank."""

    def __init__(self) -> None:
        self._orders: dict[int, Shape] = {}

    def order(self, rank: int, preferred: Shape | None = None) -> Shape:
        return self._orders.setdefault(rank, preferred or tuple(range(rank)))

    def restored(self, x: Array) -> Array:
        order = self.order(x.ndim)
        return x.reshape([x.shape[axis] for axis in order]).transpose(np.argsort(order))


@dataclass(frozen=True, eq=False)
class Crossing(Op):
    layout: Layout
    keeps_dtype = keeps_rank = True

    def infer(self, x: Spec) -> Spec:
        return Spec(x.shape, x.dtype)


class ToLaterStage(Crossing):
    def reference(self, x: Array) -> Array:
        return x.transpose(self.layout.order(x.ndim)).reshape(x.shape)

    def lower(self, site: Site, x: Tensor) -> Tensor:
        dense = site.dense(x, self.layout.order(x.ndim, x.order))
        return dense.strided(x.shape, dense_strides(x.shape, x.itemsize))


class FromEarlierStage(Crossing):
    def reference(self, x: Array) -> Array:
        return self.layout.restored(x)

    def lower(self, site: Site, x: Tensor) -> Tensor:
        return site.dense(x).strided(x.shape, dense_strides(x.shape, x.itemsize, self.layout.order(x.ndim)))
