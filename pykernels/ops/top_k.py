"""The places of the largest or smallest elements along an axis."""

from dataclasses import dataclass

import numpy as np

from pykernels.errors import ArgumentError
from pykernels.graph.arrays import F32
from pykernels.graph.op import Op, Spec
from pykernels.graph.site import Site
from pykernels.native.library import core
from pykernels.native.memory import Array
from pykernels.ops.checks import INT64, axis_within, require_kind
from pykernels.ops.elementwise.cast import Cast
from pykernels.plan.tensor import Tensor
from pykernels.registry.selection import Declined

TOP_K = core.driver("top_k")
ENTRY_BYTES = 16


@dataclass(frozen=True)
class TopK(Op):
    """Best first. Of equal elements the earlier wins, and NaN is larger than any number."""

    count: int
    axis: int = -1
    largest: bool = True

    def infer(self, x: Spec) -> Spec:
        require_kind("fiu", x)
        axis = axis_within(self.axis, x.ndim)
        if not 0 <= self.count <= x.shape[axis]:
            raise ArgumentError(f"k is {self.count}; expected 0 to {x.shape[axis]}, for the shape {x.shape}")
        return Spec((*x.shape[:axis], self.count, *x.shape[axis + 1 :]), INT64)

    def reference(self, x: Array) -> Array:
        rows = np.moveaxis(x, self.axis, -1)
        if self.largest:
            places = rows.shape[-1] - 1 - np.argsort(rows[..., ::-1], kind="stable")[..., ::-1]
        else:
            places = np.argsort(rows, kind="stable")
        return np.asarray(np.moveaxis(places[..., : self.count], -1, self.axis))

    def lower(self, site: Site, x: Tensor) -> Tensor:
        keys = F32 if x.dtype.kind == "f" else INT64
        if not np.can_cast(x.dtype, keys):
            raise Declined(f"it has no kernel for {x.dtype}")
        rows = site.dense(site.lower(Cast(keys), x).moveaxis(self.axis, -1))
        places = Tensor.empty((*rows.shape[:-1], self.count), INT64)
        args = {"x": rows, "places": places, "length": rows.shape[-1], "count": self.count}
        args |= {"is_float": int(keys == F32), "largest": int(self.largest)}
        cycles = 2 * rows.size + 20 * places.size * self.count.bit_length()
        site.step(TOP_K, args, places.size // self.count, cycles, scratch=ENTRY_BYTES * self.count)
        return places.moveaxis(-1, self.axis % x.ndim)
