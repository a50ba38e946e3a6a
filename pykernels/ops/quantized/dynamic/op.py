"""Weighted operators on constant codes, with float inputs and outputs."""

from dataclasses import dataclass

from pykernels.graph.arrays import F32
from pykernels.graph.ir import Value, apply
from pykernels.graph.op import Spec
from pykernels.native.memory import Array
from pykernels.ops.elementwise.cast import Cast
from pykernels.ops.weighted import Weighted
from pykernels.plan.tensor import Shape


@dataclass(frozen=True)
class OnCodes(Weighted):
    """The float operator `op`, whose weight is constant codes."""

    op: Weighted

    @property
    def label(self) -> str:
        return self.op.label

    @property
    def channel_axis(self) -> int:
        return self.op.channel_axis

    @property
    def takes_residual(self) -> bool:
        return self.op.takes_residual

    def rounded(self, x: Array) -> Array:
        """The input as the product sees it."""
        raise NotImplementedError

    def decoded(self, codes: Array) -> Array:
        """The weight of `op`."""
        raise NotImplementedError

    def output_shape(self, x: Shape, weight: Shape) -> Shape:
        return self.op.output_shape(x, weight)

    def infer(self, x: Spec, weight: Spec, bias: Spec | None, residual: Spec | None) -> Spec:
        return super().infer(x, Spec(weight.shape, x.dtype), bias, residual)

    def product(self, x: Array, weight: Array) -> Array:
        return self.op.product(x, weight)

    def reference(self, x: Array, weight: Array, bias: Array | None, residual: Array | None) -> Array:
        return super().reference(self.rounded(x), self.decoded(weight), bias, residual)

    def expand(self, x: Value, weight: Value, bias: Value | None, residual: Value | None) -> Value | None:
        """The kernels read and write f32."""
        if x.dtype == F32 or x.dtype is None or x.dtype.kind != "f":
            return super().expand(x, weight, bias, residual)
        wide = [value and apply(Cast(F32), value) for value in (x, bias, residual)]
        return apply(Cast(x.dtype), apply(self, wide[0], weight, *wide[1:]))
