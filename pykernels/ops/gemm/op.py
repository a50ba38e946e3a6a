"""What convolutions, linear layers and matmul have in common as graph operators, in any number format."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from pykernels.errors import ArgumentError
from pykernels.ir import F32, Op, Spec, Value, apply, require_float
from pykernels.lowering import Cast
from pykernels.native.memory import Array
from pykernels.ops.elementwise.binary import Binary
from pykernels.ops.unary.epilogue import Epilogue, WithEpilogue
from pykernels.plan import Shape, digest_of


@dataclass(frozen=True)
class Product(WithEpilogue):
    """Sums of products of its first two inputs: x, and a weight."""

    weight_axis: ClassVar[int] = 0  # where the weight has the output channels
    keeps_dtype = keeps_rank = True

    @property
    def channel_axis(self) -> int:
        """In the output, counted from the end."""
        return -1

    @property
    def takes_residual(self) -> bool:
        return False

    def output_shape(self, x: Shape, weight: Shape) -> Shape:
        raise NotImplementedError

    def product(self, x: Array, weight: Array) -> Array:
        raise NotImplementedError


@dataclass(frozen=True)
class Weighted(Product):
    """epilogue(product(x, weight) + bias + residual).

    Its nodes always have these four inputs; the last two may be None.
    """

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
        if residual is None or residual.shape == self.output_shape(x.shape, weight.shape):
            return None
        y = apply(Binary("add"), apply(self.with_epilogue(Epilogue()), x, weight, bias, None), residual)
        return self.epilogue.applied_to(y)


@dataclass(frozen=True, eq=False)
class Channels:
    """What a weight's 8-bit codes mean. Each array has one value for all output channels, or one for each."""

    scale: Array | None  # in f32; None makes the int32 sums the result
    zero_point: Array
    bias: Array = field(default_factory=lambda: np.zeros(1))  # real, in f64, where it joins the integer sums

    @property
    def arrays(self) -> dict[str, Array]:
        given = {"scale": self.scale, "zero_point": self.zero_point, "bias": self.bias}
        return {name: values for name, values in given.items() if values is not None}

    @cached_property
    def digest(self) -> str:
        return digest_of(*self.arrays.values())

    def repeated(self, count: int) -> "Channels":
        """For `count` copies of the weight, one after another."""
        varying = {name: values for name, values in self.arrays.items() if values.size > 1}
        return replace(self, **{name: np.tile(values, count) for name, values in varying.items()})


@dataclass(frozen=True)
class QuantizedProduct(Weighted):
    """The float operator `op`, less its own epilogue, on a weight of codes.

    Each subclass is a number format, and has a `Scheme`. It is lowered by the algorithms of `op`.
    """

    op: Product

    def result_rank(self, ranks: Sequence[int | None]) -> int | None:
        return self.op.result_rank(ranks[:2])

    def __post_init__(self) -> None:
        object.__setattr__(self, "op", self.op.with_epilogue(Epilogue()))

    @property
    def base(self) -> Op:
        return self.op

    @property
    def label(self) -> str:
        return self.op.label

    @property
    def channel_axis(self) -> int:
        return self.op.channel_axis

    @property
    def groups(self) -> int:
        return getattr(self.op, "groups", 1)

    def output_shape(self, x: Shape, weight: Shape) -> Shape:
        return self.op.output_shape(x, weight)

    def product(self, x: Array, weight: Array) -> Array:
        return self.op.product(x, weight)


@dataclass(frozen=True)
class WeightOnlyProduct(QuantizedProduct):
    """Its input and output are floats. The input is quantized at run time, and the weight is constant."""

    @property
    def takes_residual(self) -> bool:
        return self.op.takes_residual

    def rounded(self, x: Array, weight: Array) -> Array:
        """The input as the product sees it."""
        raise NotImplementedError

    def decoded(self, codes: Array) -> Array:
        """The weight of `op`."""
        raise NotImplementedError

    def infer(self, x: Spec, weight: Spec, bias: Spec | None, residual: Spec | None) -> Spec:
        return super().infer(x, Spec(weight.shape, x.dtype), bias, residual)

    def reference(self, x: Array, weight: Array, bias: Array | None, residual: Array | None) -> Array:
        return super().reference(self.rounded(x, weight), self.decoded(weight), bias, residual)

    def expand(self, x: Value, weight: Value, bias: Value | None, residual: Value | None) -> Value | None:
        """The kernels read and write f32."""
        if x.dtype == F32 or x.dtype is None or x.dtype.kind != "f":
            return super().expand(x, weight, bias, residual)
        wide = [value and apply(Cast(F32), value) for value in (x, bias, residual)]
        return apply(Cast(x.dtype), apply(self, wide[0], weight, *wide[1:]))
