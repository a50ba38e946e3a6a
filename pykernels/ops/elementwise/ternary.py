"""The elementwise operators with three inputs, all of which broadcast."""

from dataclasses import dataclass

import numpy as np

from pykernels.errors import DTypeError
from pykernels.graph.op import Op, Spec
from pykernels.native.memory import Array
from pykernels.ops.checks import BOOL, broadcast_shapes, require_float, require_kind, widened
from pykernels.ops.epilogue import WithEpilogue


@dataclass(frozen=True)
class Where(Op):
    def infer(self, condition: Spec, a: Spec, b: Spec) -> Spec:
        if condition.dtype != BOOL:
            raise DTypeError(f"the condition has dtype {condition.dtype}; expected bool")
        require_kind(a.dtype.kind, a, b)
        return Spec(broadcast_shapes(condition.shape, a.shape, b.shape), a.dtype)

    def reference(self, condition: Array, a: Array, b: Array) -> Array:
        return np.where(condition, a, b)


@dataclass(frozen=True)
class MultiplyAdd(WithEpilogue):
    """x * scale + shift, as in a batch normalization."""

    takes_activation = False

    def infer(self, x: Spec, scale: Spec, shift: Spec) -> Spec:
        require_float(x, scale, shift)
        return Spec(broadcast_shapes(x.shape, scale.shape, shift.shape), x.dtype)

    def reference(self, x: Array, scale: Array, shift: Array) -> Array:
        return self.epilogue.reference(widened(x) * scale + shift)
