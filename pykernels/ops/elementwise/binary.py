"""The broadcasting binary operator. Each function is a definition here and an expression in binary.c."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pykernels.graph.op import Spec
from pykernels.graph.site import Site
from pykernels.native.memory import Array
from pykernels.ops.checks import BOOL, broadcast_shapes, flavor, require_kind
from pykernels.ops.epilogue import WithEpilogue
from pykernels.ops.unary_op import vector_loop
from pykernels.plan.tensor import Tensor
from pykernels.registry.kernels import Contract

BINARY = Contract("binary", 1, "pykernels.testing.elementwise:check_binary")


class Definition(NamedTuple):
    reference: Callable[[Array, Array], Array]
    kinds: str = "fiu"  # the NumPy type kinds that it takes
    cycles: float = 1.5  # per vector
    is_test: bool = False  # its result is bool


def _divide(a: Array, b: Array) -> Array:
    """Integers round toward zero."""
    return np.asarray(a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b)


def _power(a: Array, b: Array) -> Array:
    """A negative power of an integer rounds toward zero."""
    if a.dtype.kind != "i":
        return np.asarray(a**b)
    return np.where(b < 0, np.where((a == 1) | (a == -1), a ** (b & 1), 0), a ** np.maximum(b, 0))


DEFINITIONS = {
    "add": Definition(np.add),
    "subtract": Definition(np.subtract),
    "multiply": Definition(np.multiply),
    "divide": Definition(_divide, cycles=3),
    "floor_divide": Definition(np.floor_divide, cycles=20),
    "mod": Definition(np.mod, cycles=15),  # has the sign of b
    "fmod": Definition(np.fmod, cycles=15),  # has the sign of a
    "minimum": Definition(np.minimum, "fiub"),
    "maximum": Definition(np.maximum, "fiub"),
    "pow": Definition(_power, cycles=40),
    "atan2": Definition(np.arctan2, "f", 14),
    "copysign": Definition(np.copysign, "f"),
    "squared_difference": Definition(lambda a, b: np.square(a - b)),
    "prelu": Definition(lambda x, slope: np.where(x < 0, x * slope, x)),
    "equal": Definition(np.equal, "fiub", is_test=True),
    "not_equal": Definition(np.not_equal, "fiub", is_test=True),
    "less": Definition(np.less, "fiub", is_test=True),
    "less_equal": Definition(np.less_equal, "fiub", is_test=True),
    "greater": Definition(np.greater, "fiub", is_test=True),
    "greater_equal": Definition(np.greater_equal, "fiub", is_test=True),
    "logical_and": Definition(np.logical_and, "b"),
    "logical_or": Definition(np.logical_or, "b"),
    "logical_xor": Definition(np.logical_xor, "b"),
    "bitwise_and": Definition(np.bitwise_and, "iub"),
    "bitwise_or": Definition(np.bitwise_or, "iub"),
    "bitwise_xor": Definition(np.bitwise_xor, "iub"),
    "left_shift": Definition(np.left_shift, "iu"),
    "right_shift": Definition(np.right_shift, "iu"),
}


@dataclass(frozen=True)
class Binary(WithEpilogue):
    function: str
    takes_activation = False

    @property
    def label(self) -> str:
        return self.function

    def infer(self, a: Spec, b: Spec) -> Spec:
        definition = DEFINITIONS[self.function]
        require_kind(definition.kinds, a, b)
        return Spec(broadcast_shapes(a.shape, b.shape), BOOL if definition.is_test else a.dtype)

    def reference(self, a: Array, b: Array) -> Array:
        return self.epilogue.reference(DEFINITIONS[self.function].reference(a, b))

    def lower(self, site: Site, a: Tensor, b: Tensor) -> Tensor:
        kernel = site.kernel(f"binary.{self.function}_{flavor(a.dtype)}")
        larger = a if a.size >= b.size else b
        y = site.output(larger.broadcast_to(site.outputs[0].shape).order, gaps=True)
        vector_loop(site, y, a, b).emit(site, kernel, 3 / kernel.traits["lanes"], self.epilogue[:2])
        return y
