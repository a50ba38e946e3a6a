"""The broadcasting binary operator. Each function is a definition here and an expression in binary.c."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pykernels.graph.op import Spec
from pykernels.graph.site import Site
from pykernels.native.memory import Array
from pykernels.ops.checks import broadcast_shapes, flavor, require_float
from pykernels.ops.epilogue import WithEpilogue
from pykernels.ops.unary_op import vector_loop
from pykernels.plan.tensor import Tensor
from pykernels.registry.kernels import Contract

BINARY = Contract("binary", 1, "pykernels.testing.elementwise:check_binary")

DEFINITIONS: dict[str, Callable[[Array, Array], Array]] = {"add": np.add, "multiply": np.multiply}


@dataclass(frozen=True)
class Binary(WithEpilogue):
    function: str
    takes_activation = False

    @property
    def label(self) -> str:
        return self.function

    def infer(self, a: Spec, b: Spec) -> Spec:
        require_float(a, b)
        return Spec(broadcast_shapes(a.shape, b.shape), a.dtype)

    def reference(self, a: Array, b: Array) -> Array:
        return self.epilogue.reference(DEFINITIONS[self.function](a, b))

    def lower(self, site: Site, a: Tensor, b: Tensor) -> Tensor:
        kernel = site.kernel(f"binary.{self.function}_{flavor(a.dtype)}")
        larger = a if a.size >= b.size else b
        y = site.output(larger.broadcast_to(site.outputs[0].shape).order, gaps=True)
        vector_loop(site, y, a, b).emit(site, kernel, 3 / kernel.traits["lanes"], self.epilogue[:2])
        return y
