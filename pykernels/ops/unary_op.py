"""The unary operator. Each function is a definition here and an expression in unary.c."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pykernels.graph.loops import Loop
from pykernels.graph.op import Op, Spec
from pykernels.graph.site import Site
from pykernels.native.memory import Array
from pykernels.ops.checks import flavor, require_float
from pykernels.plan.tensor import Tensor
from pykernels.registry.kernels import Contract

UNARY = Contract("unary", 1, "pykernels.testing.elementwise:check_unary")


class Definition(NamedTuple):
    reference: Callable[..., Array]  # (x, *params)
    cycles: float = 2  # per vector
    param_count: int = 0


DEFINITIONS = {
    "clamp": Definition(np.clip, param_count=2),
}


@dataclass(frozen=True)
class Unary(Op):
    function: str
    params: tuple[float, ...] = ()

    @property
    def label(self) -> str:
        return self.function

    def infer(self, x: Spec) -> Spec:
        require_float(x)
        return Spec(x.shape, x.dtype)

    def reference(self, x: Array) -> Array:
        return DEFINITIONS[self.function].reference(x, *self.params)

    def lower(self, site: Site, x: Tensor) -> Tensor:
        kernel = site.kernel(f"unary.{self.function}_{flavor(x.dtype)}")
        y = site.output(x.order, gaps=True)
        loop = vector_loop(site, y, x)
        loop.emit(site, kernel, DEFINITIONS[self.function].cycles / kernel.traits["lanes"], self.params)
        return y


def vector_loop(site: Site, target: Tensor, *sources: Tensor) -> Loop:
    """A loop in whose last axis the output is contiguous, and each input contiguous or constant."""
    loop = Loop.over(target, *sources)
    if loop.strides[0][-1] != target.itemsize:  # a slice of one channel: each element is a row
        return Loop(loop.tensors, [*loop.shape, 1], [[*walk, 0] for walk in loop.strides])
    awkward = [
        walk[-1] not in (0, source.itemsize) for source, walk in zip(sources, loop.strides[1:], strict=True)
    ]
    if not any(awkward):
        return loop
    ranked = [source[(None,) * (target.ndim - source.ndim)] for source in sources]
    return Loop.over(
        target, *(site.dense(x, target.order) if copy else x for x, copy in zip(ranked, awkward, strict=True))
    )
