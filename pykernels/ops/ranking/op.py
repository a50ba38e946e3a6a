"""Operators that give the places of chosen elements: the top k, boxes that survive suppression, true ones."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pykernels.errors import ArgumentError
from pykernels.ir import F32, INT64, Op, Spec, axis_within, require_kind, whole_number
from pykernels.lowering import Site
from pykernels.native.library import core
from pykernels.native.memory import Array, DType
from pykernels.plan import Fields, Tensor, typical

TOP_K, SUPPRESS, TRUE_PLACES = map(core.driver, ("top_k", "suppress", "true_places"))
ENTRY_BYTES = 16


@dataclass(frozen=True)
class TopK(Op):
    """Best first. Of equal elements the earlier wins, and NaN is larger than any number."""

    count: int
    axis: int = -1
    largest: bool = True
    keeps_float64 = True

    def result_dtype(self, dtypes: Sequence[DType | None]) -> DType | None:
        return INT64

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
        rows = site.dense(x.moveaxis(self.axis, -1))
        places = Tensor.empty((*rows.shape[:-1], self.count), INT64)
        args = {"x": rows, "places": places, "length": rows.shape[-1], "count": self.count}
        args |= {"kind": ord(x.dtype.kind), "bytes": x.itemsize, "largest": int(self.largest)}
        operations = 4 * rows.size + 40 * places.size * typical(self.count).bit_length()
        cycles = site.rates.cycles(typical(operations))
        site.step(TOP_K, args, places.size // self.count, cycles, scratch=ENTRY_BYTES * self.count)
        return places.moveaxis(-1, self.axis % x.ndim)


@dataclass(frozen=True)
class Suppress(Op):
    """(boxes [B, N, 4], scores [B, C, N]) -> the boxes kept for each class [B, C, count], then -1.

    A box is two opposite corners. It is kept if it scores over `least_score`, unless its intersection with a
    better kept box is over `most_overlap` of their union.
    """

    count: int
    most_overlap: float
    least_score: float
    foldable = False

    def infer(self, boxes: Spec, scores: Spec) -> Spec:
        shapes_fit = scores.ndim == 3 and boxes.shape == (*scores.shape[::2], 4)
        if not shapes_fit or not boxes.dtype == scores.dtype == F32:
            raise ArgumentError(
                f"the boxes are {boxes.dtype} {boxes.shape} and the scores {scores.dtype} {scores.shape}; "
                "expected float32 [B, N, 4] and [B, C, N]"
            )
        count = whole_number(self.count, "the number of boxes", 0, is_size=True)
        return Spec((*scores.shape[:2], count), INT64)

    def lower(self, site: Site, boxes: Tensor, scores: Tensor) -> Tensor:
        (images, classes, length), places = scores.shape, site.output()
        args: Fields = {"boxes": site.dense(boxes), "scores": site.dense(scores), "places": places}
        args |= {"classes": classes, "length": length, "count": self.count}
        args |= {"least_score": self.least_score, "most_overlap": self.most_overlap}
        site.step(SUPPRESS, args, images * classes, 4 * scores.size, scratch=ENTRY_BYTES * length)
        return places


@dataclass(frozen=True)
class TruePlaces(Op):
    """(mask [N], how many of it are true) -> their places."""

    def infer(self, mask: Spec, count: Spec) -> Spec:
        require_kind("b", mask)
        return Spec((count.numbers().item(),), INT64)

    def reference(self, mask: Array, count: Array) -> Array:
        return np.flatnonzero(mask)

    def lower(self, site: Site, mask: Tensor, count: Tensor) -> Tensor:
        places = site.output()
        args = {"mask": site.dense(mask), "places": places, "length": mask.size, "count": places.size}
        site.step(TRUE_PLACES, args, 1, 2 * mask.size)
        return places
