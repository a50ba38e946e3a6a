"""Convolutions and matrix products of codes, as graph operators."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np

from pykernels.errors import ArgumentError
from pykernels.ir import F32, Op, Spec, Value, apply, constant
from pykernels.native.memory import Array, DType
from pykernels.ops.elementwise.codes import CodeBinary, quantized
from pykernels.ops.gemm.op import Channels, QuantizedProduct, Weighted
from pykernels.plan import Shape
from pykernels.quantization import INT32, SUM_LIMIT, Coding, Dequantize, ratio


@dataclass(frozen=True)
class Int8Product(QuantizedProduct):
    """Its input is codes too, and its bias is in `channels`.

    The exact sums become codes of `target`, to which `addition` may add the residual. With no target they
    become f32, which the epilogue follows.
    """

    source: Coding
    channels: Channels
    target: Coding | None = None
    addition: CodeBinary | None = None

    def result_dtype(self, dtypes: Sequence[DType | None]) -> DType | None:
        return self.dtype

    @property
    def label(self) -> str:
        return f"quantized {self.op.label}"

    @property
    def dtype(self) -> DType:
        target = self.addition.target if self.addition else self.target
        return target.dtype if target else INT32 if self.channels.scale is None else F32

    @cached_property
    def name_of_packing(self) -> Hashable:
        """Covers all that is folded into packed weights."""
        source = float(self.source.scale), self.source.with_sign(False).zero_point
        return self.channels.digest, source, self.target and float(self.target.scale)

    def scales(self) -> Array:
        """What multiplies the sums."""
        unit = Coding.of(1, 0, self.source.dtype)
        weight_scale = np.ones(1) if self.channels.scale is None else self.channels.scale
        return np.asarray(ratio(self.target or unit, self.source.scale, weight_scale))

    def integer_bias(self) -> Array:
        """What the sums start from, as whole numbers in f64. An f32 output takes its bias after scaling."""
        bias = self.channels.bias
        if self.target is None:
            return np.zeros(1)
        with np.errstate(all="ignore"):
            return np.where(bias == 0, 0, np.rint(bias / replace(self, target=None).scales()))

    def _along(self, values: Array, axis: int, rank: int) -> Array:
        return values.reshape(() if values.size == 1 else (-1, *[1] * (rank - 1 - axis % rank)))

    def centered(self, weight: Array) -> Array:
        zero_point = self.channels.zero_point.astype(np.int16)
        return weight - self._along(zero_point, self.op.weight_axis, weight.ndim)

    def _shape(self, x: Shape, weight: Shape) -> Shape:
        shape = self.output_shape(x, weight)
        count = weight[self.op.weight_axis] if len(weight) > 1 else 1
        for name, values in self.channels.arrays.items():
            if values.size not in (1, count):
                raise ArgumentError(f"{name} has {values.size} values; expected 1 or {count}")
        return shape

    def _fits(self, weight: Spec) -> bool:
        """Whether no sum can overflow, before or after scaling. The weights are read only where in doubt."""
        is_matmul = self.op.weight_axis < 0
        axes = (max(weight.ndim - 2, 0),) if is_matmul else tuple(range(1, weight.ndim))
        growth = np.maximum(abs(self.scales()), 1) if self.target else 1
        with np.errstate(all="ignore"):
            room = (SUM_LIMIT / growth - abs(self.integer_bias())) / self.source.reach  # for the weights' sum
        return 255 * prod(weight.shape[axis] for axis in axes) < float(room.min(initial=np.inf)) or (
            weight.data is not None and bool(np.all(abs(self.centered(weight.data)).sum(axes, float) < room))
        )

    def is_depthwise(self, weight: Shape) -> bool:
        return self.groups > 1 and weight[-1] == 1

    def infer(self, x: Spec, weight: Spec, bias: Spec | None, residual: Spec | None) -> Spec:
        shape = self._shape(x.shape, weight.shape)
        if self.channels.scale is None and not self._fits(weight):
            raise ArgumentError(f"with a weight of shape {weight.shape}, the sums could overflow int32")
        return Spec(shape, self.dtype)

    def reference(self, x: Array, weight: Array, bias: Array | None, residual: Array | None) -> Array:
        sums = self.product(self.source.centered(x).astype(float), self.centered(weight).astype(float))
        if self.channels.scale is None:
            return sums.astype(INT32)
        scales, real_bias, integer_bias = (
            self._along(values, self.channel_axis, sums.ndim)
            for values in (self.scales(), self.channels.bias, self.integer_bias())
        )
        if self.target is None:
            return self.epilogue.reference(sums.astype(F32) * scales + real_bias.astype(F32))
        codes = self.target.requantize(sums + integer_bias, scales)
        if self.addition and residual is not None:
            return self.addition.reference(codes, residual)
        return codes

    def expand(self, x: Value, weight: Value, bias: Value | None, residual: Value | None) -> Value | None:
        """Undoes as much of the fusion as the shapes and magnitudes rule out."""
        assert weight.spec
        shape, fits = self._shape(x.shape, weight.shape), self._fits(weight.spec)
        needs_float = self.is_depthwise(weight.shape) and (not self.target or weight.data is None)
        if self.addition and residual:
            if fits and not needs_float and residual.shape == shape:
                return None
            return apply(self.addition, apply(replace(self, addition=None), x, weight, None, None), residual)
        if self.channels.scale is None or (fits and not needs_float):
            return None
        if self.target:
            return quantized(self.target, apply(replace(self, target=None), x, weight, None, None))
        return self._in_floats(x, weight, weight.spec)

    def _in_floats(self, x: Value, weight: Value, spec: Spec) -> Value:
        scale, zero_point = self.channels.scale, self.channels.zero_point.astype(spec.dtype)
        dequantize: Op = Dequantize(axis=self.op.weight_axis)
        if spec.data is None:
            weight = apply(dequantize, weight, constant(scale), constant(zero_point))
        else:
            weight = constant(dequantize.reference(spec.data, scale, zero_point))
        op, x = self.op.with_epilogue(self.epilogue), self.source.dequantized(x)
        if not isinstance(op, Weighted):
            return apply(op, x, weight)
        bias = constant(np.broadcast_to(self.channels.bias, spec.shape[:1]).astype(F32))
        return apply(op, x, weight, bias, None)
