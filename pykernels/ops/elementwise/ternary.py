"""The elementwise operators with three inputs, all of which broadcast."""

from dataclasses import dataclass

import numpy as np

from pykernels.errors import DTypeError
from pykernels.graph.op import Spec
from pykernels.graph.sweep import Operand, Sweep
from pykernels.native.memory import Array
from pykernels.ops.checks import BOOL, FLAVORS, broadcast_shapes, flavor, require_float, require_kind, widened
from pykernels.ops.elementwise.binary import Binary
from pykernels.ops.elementwise_op import Elementwise, where_stages
from pykernels.ops.epilogue import WithEpilogue


@dataclass(frozen=True)
class Where(Elementwise):
    def infer(self, condition: Spec, a: Spec, b: Spec) -> Spec:
        if condition.dtype != BOOL:
            raise DTypeError(f"the condition has dtype {condition.dtype}; expected bool")
        require_kind(a.dtype.kind, a, b)
        return Spec(broadcast_shapes(condition.shape, a.shape, b.shape), a.dtype)

    def reference(self, condition: Array, a: Array, b: Array) -> Array:
        return np.where(condition, a, b)

    def stages(self, sweep: Sweep, condition: Operand, a: Operand, b: Operand) -> Operand:
        return where_stages(sweep, condition, a, b)


@dataclass(frozen=True)
class MultiplyAdd(WithEpilogue, Elementwise):
    """x * scale + shift, as in a batch normalization."""

    takes_activation = False

    def infer(self, x: Spec, scale: Spec, shift: Spec) -> Spec:
        require_float(x, scale, shift)
        return Spec(broadcast_shapes(x.shape, scale.shape, shift.shape), x.dtype)

    def reference(self, x: Array, scale: Array, shift: Array) -> Array:
        return self.epilogue.reference(widened(x) * scale + shift)

    def stages(self, sweep: Sweep, x: Operand, scale: Operand, shift: Operand) -> Operand:
        if x.dtype not in FLAVORS:
            product = Binary("multiply").stages(sweep, x, scale)
            return Binary("add", epilogue=self.epilogue).stages(sweep, product, shift)
        contract = f"ternary.multiply_add_{flavor(x.dtype)}"
        return sweep.apply(contract, x, scale, shift, dtype=x.dtype, params=self.epilogue[:2], cycles=2)
