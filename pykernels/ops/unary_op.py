"""The unary operator."""

from dataclasses import dataclass

import numpy as np

from pykernels.graph.loops import Loop
from pykernels.graph.op import Op, Spec
from pykernels.graph.site import Site
from pykernels.native.memory import Array, DType
from pykernels.ops.checks import BOOL, flavor, require_kind, widened
from pykernels.ops.unary_functions import DEFINITIONS
from pykernels.plan.tensor import Tensor
from pykernels.registry.kernels import Contract

UNARY = Contract("unary", 1, "pykernels.testing.elementwise:check_unary")


@dataclass(frozen=True)
class Unary(Op):
    function: str  # a key of DEFINITIONS
    params: tuple[float, ...] = ()  # those left out take their defaults

    def __post_init__(self) -> None:
        defaults = DEFINITIONS[self.function].defaults
        object.__setattr__(self, "params", (*self.params, *defaults[len(self.params) :]))

    @property
    def label(self) -> str:
        return self.function

    def infer(self, x: Spec) -> Spec:
        definition = DEFINITIONS[self.function]
        require_kind(definition.kinds, x)
        return Spec(x.shape, BOOL if definition.is_test else x.dtype)

    def reference(self, x: Array) -> Array:
        if self.function == "clamp" and x.dtype.kind != "f":
            return np.asarray(np.clip(x, *self._integer_bounds(x.dtype)))
        return DEFINITIONS[self.function].reference(widened(x), *self.params)

    def kernel_params(self, affine: "Unary | None" = None) -> list[float]:
        """Two of its own, then the scale and shift of its result. Adding -0.0 changes no float."""
        return [*(*self.params, 0, 0)[:2], *(affine.params if affine else (1, -0.0))]

    def _integer_bounds(self, dtype: DType) -> list[Array]:
        limits = np.iinfo(dtype)
        return [np.array(min(max(bound, limits.min), limits.max), dtype) for bound in self.params]

    def lower(self, site: Site, x: Tensor) -> Tensor:
        kernel = site.kernel(f"unary.{self.function}_{flavor(x.dtype)}")
        y = site.output(x.order, gaps=True)
        loop = vector_loop(site, y, x)
        loop.emit(
            site, kernel, DEFINITIONS[self.function].cycles / kernel.traits["lanes"], self.kernel_params()
        )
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
