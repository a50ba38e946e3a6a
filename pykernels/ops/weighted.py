"""What convolutions and linear layers have in common as graph operators."""

from dataclasses import dataclass

import numpy as np

from pykernels.errors import ArgumentError
from pykernels.graph.ir import Value, apply
from pykernels.graph.op import Spec
from pykernels.native.memory import Array
from pykernels.ops.checks import require_float
from pykernels.ops.elementwise.binary import Binary
from pykernels.ops.epilogue import Epilogue, WithEpilogue
from pykernels.plan.tensor import Shape


@dataclass(frozen=True)
class Weighted(WithEpilogue):
    """epilogue(product(x, weight) + bias + residual). The weight's first axis is the output channel.

    Its nodes always have these four inputs; the last two may be None.
    """

    @property
    def channel_axis(self) -> int:
        """In the output, counted from the end."""
        return -1

    @property
    def takes_residual(self) -> bool:
        return True

    def output_shape(self, x: Shape, weight: Shape) -> Shape:
        raise NotImplementedError

    def product(self, x: Array, weight: Array) -> Array:
        raise NotImplementedError

    def infer(self, x: Spec, weight: Spec, bias: Spec | None, residual: Spec | None) -> Spec:
        require_float(x, weight, bias, residual)
        shape = self.output_shape(x.shape, weight.shape)
        if bias and bias.shape != weight.shape[:1]:
            raise ArgumentError(f"bias has shape {bias.shape}; expected {weight.shape[:1]}")
        return Spec(shape, x.dtype)

    def reference(self, x: Array, weight: Array, bias: Array | None, residual: Array | None) -> Array:
        wide = np.promote_types(x.dtype, np.float32)
        y = self.product(x.astype(wide, copy=False), weight.astype(wide, copy=False))
        if bias is not None:
            y = y + bias.reshape(-1, *[1] * (-1 - self.channel_axis))
        return self.epilogue.reference(y if residual is None else y + residual)

    def expand(self, x: Value, weight: Value, bias: Value | None, residual: Value | None) -> Value | None:
        """Undoes the fusion of a residual that turns out to broadcast."""
        if residual is None:
            return None
        assert x.spec
        assert weight.spec
        assert residual.spec
        if residual.spec.shape == self.output_shape(x.spec.shape, weight.spec.shape):
            return None
        y = apply(Binary("add"), apply(self.with_epilogue(Epilogue()), x, weight, bias, None), residual)
        for op in self.epilogue.unary_ops():
            y = apply(op, y)
        return y
