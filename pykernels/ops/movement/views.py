"""Operators that only change how memory is viewed. A copy happens where a reader needs one."""

from dataclasses import dataclass
from math import prod

from pykernels.errors import ArgumentError
from pykernels.graph.op import Op, Spec
from pykernels.graph.site import Site
from pykernels.native.memory import Array
from pykernels.ops.checks import axes_within
from pykernels.plan.tensor import Shape, Tensor


@dataclass(frozen=True)
class Transpose(Op):
    perm: Shape | None  # None reverses the axes

    def _perm(self, rank: int) -> Shape:
        if self.perm is None:
            return tuple(reversed(range(rank)))
        if len(self.perm) != rank:
            raise ArgumentError(f"perm is {self.perm}; expected {rank} axes")
        return axes_within(self.perm, rank)

    def infer(self, x: Spec) -> Spec:
        return Spec(tuple(x.shape[axis] for axis in self._perm(x.ndim)), x.dtype)

    def reference(self, x: Array) -> Array:
        return x.transpose(self.perm)

    def lower(self, site: Site, x: Tensor) -> Tensor:
        return x.transpose(self._perm(x.ndim))


@dataclass(frozen=True)
class Reshape(Op):
    shape: Shape  # one size may be -1

    def infer(self, x: Spec) -> Spec:
        size, known = prod(x.shape), prod(size for size in self.shape if size != -1)
        shape = tuple(size // known if part == -1 and known else part for part in self.shape)
        if self.shape.count(-1) > 1 or min(shape, default=0) < 0 or prod(shape) != size:
            raise ArgumentError(f"an input of shape {x.shape} cannot take the shape {self.shape}")
        return Spec(shape, x.dtype)

    def reference(self, x: Array) -> Array:
        return x.reshape(self.shape)

    def lower(self, site: Site, x: Tensor) -> Tensor:
        return site.reshape(x, site.outputs[0].shape)
