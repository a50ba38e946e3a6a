"""Quantize and Dequantize. Graphs spell 8-bit work with these two, and rewrites fuse what lies between."""

from dataclasses import dataclass

import numpy as np

from pykernels.errors import DTypeError
from pykernels.graph.arrays import F32
from pykernels.graph.op import Op, Spec
from pykernels.native.memory import Array, DType
from pykernels.ops.checks import require_float
from pykernels.ops.quantized.formats import (
    CODE_TYPES,
    check_codes,
    check_parameter_shape,
    check_scale,
    code_range,
    spread,
)
from pykernels.plan.tensor import Shape


@dataclass(frozen=True)
class Conversion(Op):
    """Its inputs are (x, scale, zero_point or None), as in ONNX. Parameters of one element hold for the
    whole tensor, whatever `axis` is."""

    dtype: DType  # of the output
    axis: int = 1
    block_size: int = 0
    bits: int | None = None  # 4 or 2 for narrow codes, which are held one to a byte

    def check(self, shape: Shape, codes: DType, scale: Spec, zero_point: Spec | None) -> None:
        if codes not in CODE_TYPES:
            raise DTypeError(
                f"the codes have dtype {codes}; expected one of {', '.join(map(str, CODE_TYPES))}"
            )
        require_float(scale)
        check_parameter_shape("scale", scale.shape, shape, self.axis, self.block_size)
        if zero_point is None:
            return
        if zero_point.dtype != codes:
            raise DTypeError(f"zero_point has dtype {zero_point.dtype}; expected {codes}")
        check_parameter_shape("zero_point", zero_point.shape, shape, self.axis, self.block_size)
        if zero_point.data is not None:
            check_codes(zero_point.data, *code_range(codes, self.bits), "a zero point")

    def spread(self, parameter: Array | None, shape: Shape) -> Array:
        return spread(
            np.zeros((), int) if parameter is None else parameter, shape, self.axis, self.block_size
        )


@dataclass(frozen=True)
class Quantize(Conversion):
    """clip(rint(f32(x) / f32(scale)) + zero_point), ties to even. NaN gives the zero point."""

    def infer(self, x: Spec, scale: Spec, zero_point: Spec | None) -> Spec:
        require_float(x)
        self.check(x.shape, self.dtype, scale, zero_point)
        if scale.data is not None:
            check_scale(scale.data)
        return Spec(x.shape, self.dtype)

    def reference(self, x: Array, scale: Array, zero_point: Array | None) -> Array:
        steps = np.rint(x.astype(F32) / self.spread(scale, x.shape).astype(F32)).astype(np.float64)
        codes = np.nan_to_num(steps) + self.spread(zero_point, x.shape)
        return np.asarray(np.clip(codes, *code_range(self.dtype, self.bits))).astype(self.dtype)


@dataclass(frozen=True)
class Dequantize(Conversion):
    """f32(x - zero_point) * f32(scale). Any scale will do, as some files hold zero or negative ones."""

    dtype: DType = F32
    dynamic: bool = False  # a product with these as its weights may quantize its float input at run time
    foldable = False  # constant weights stay as codes until the rewrites have seen them

    def infer(self, x: Spec, scale: Spec, zero_point: Spec | None) -> Spec:
        self.check(x.shape, x.dtype, scale, zero_point)
        return Spec(x.shape, self.dtype)

    def reference(self, x: Array, scale: Array, zero_point: Array | None) -> Array:
        steps = x.astype(np.int64 if x.itemsize > 2 else F32) - self.spread(zero_point, x.shape).astype(
            np.int32
        )
        return np.asarray(steps.astype(F32) * self.spread(scale, x.shape).astype(F32)).astype(self.dtype)
