"""Quantize and Dequantize. Graphs spell 8-bit work with these two, and rewrites fuse what lies between."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pykernels.errors import DTypeError
from pykernels.ir import F32, F64, Spec, flavor, require_float
from pykernels.lowering import (
    Elementwise,
    FusedLoop,
    Operand,
    Site,
    cast_stages,
    exact_stages,
    scalar,
    where_stages,
)
from pykernels.native.memory import Array, DType
from pykernels.plan import Shape, Tensor, split_last
from pykernels.quantization.formats import (
    CODE_TYPES,
    check_codes,
    check_parameter_shape,
    check_scale,
    code_range,
    spread,
)
from pykernels.registry import Contract, Declined

CODES = Contract("codes", 1, "pykernels.testing.codes:check_codes")


@dataclass(frozen=True)
class Conversion(Elementwise):
    """Its inputs are (x, scale, zero_point or None), as in ONNX. Parameters of one element hold for the
    whole tensor, whatever `axis` is."""

    dtype: DType  # of the output
    axis: int = 1
    block_size: int = 0
    bits: int | None = None  # 4 or 2 for narrow codes, which are held one to a byte

    def result_dtype(self, dtypes: Sequence[DType | None]) -> DType | None:
        return self.dtype

    def result_rank(self, ranks: Sequence[int | None]) -> int | None:
        return ranks[0]

    def check(self, shape: Shape, codes: DType, scale: Spec, zero_point: Spec | None) -> None:
        if codes not in CODE_TYPES:
            names = ", ".join(map(str, CODE_TYPES))
            raise DTypeError(f"the codes have dtype {codes}; expected one of {names}")
        require_float(scale)
        check_parameter_shape("scale", scale.shape, shape, self.axis, self.block_size)
        if zero_point is None:
            return
        if zero_point.dtype != codes:
            raise DTypeError(f"zero_point has dtype {zero_point.dtype}; expected {codes}")
        check_parameter_shape("zero_point", zero_point.shape, shape, self.axis, self.block_size)
        if zero_point.data is not None:
            check_codes(zero_point.data, *code_range(codes, self.bits), "a zero point")

    def stages(self, fused: FusedLoop, x: Operand, scale: Operand, zero_point: Operand | None) -> Operand:
        if self.block_size:
            raise Declined("blocks need a pass of their own")
        rank = fused.site.outputs[0].ndim

        def placed(parameter: Operand) -> Operand:
            if not isinstance(parameter, Tensor) or parameter.ndim > 1:
                return parameter
            shape = (parameter.size, *[1] * (rank - 1 - self.axis % rank)) if parameter.size > 1 else ()
            return parameter.reshape(shape)

        if x.dtype == F64:
            steps = exact_stages(fused, "divide", x, cast_stages(fused, placed(scale), F64))
            return self._codes_of_doubles(fused, steps, placed(zero_point or scalar(0, self.dtype)))
        real, codes = (x.dtype, self.dtype) if x.dtype.kind == "f" else (self.dtype, x.dtype)
        contract = f"codes.{self.name.lower()}_{flavor(real)}_x{8 * codes.itemsize}"
        scale, zero_point = cast_stages(fused, placed(scale), F32), placed(zero_point or scalar(0, codes))
        params = (-code_range(codes)[0] if codes.itemsize < 4 else 0, *code_range(codes, self.bits))
        return fused.apply(contract, x, scale, zero_point, dtype=self.dtype, params=params, operations=8)

    def _codes_of_doubles(self, fused: FusedLoop, steps: Operand, zero_point: Operand) -> Operand:
        steps = fused.apply("unary.round_float64", steps, dtype=F64, params=(0, 0, 1, -0.0))
        if self.dtype.itemsize < 4:  # float32 holds every whole number that does not saturate
            return self.stages(fused, cast_stages(fused, steps, F32), scalar(1, F32), zero_point)
        steps = where_stages(fused, exact_stages(fused, "not_equal", steps, steps), scalar(0, F64), steps)
        codes = exact_stages(fused, "add", steps, cast_stages(fused, zero_point, F64))
        for function, bound in zip(("maximum", "minimum"), code_range(self.dtype), strict=True):
            codes = exact_stages(fused, function, codes, scalar(bound, F64))
        return cast_stages(fused, codes, self.dtype)

    def lower(self, site: Site, *inputs: Tensor) -> Tensor:
        """Whole blocks, and then a shorter last one, get an axis over which the parameters broadcast."""
        if not self.block_size:
            return super().lower(site, *inputs)
        (x, *parameters), size = inputs, self.block_size
        if all(p is None or p.size == 1 for p in parameters):
            return replace(self, block_size=0).lower(site, *inputs)
        axis, y = self.axis % x.ndim, site.output(x.order)
        before, (whole, rest) = (slice(None),) * axis, split_last(x.shape[axis], size)
        for first, count, length in ((0, whole, size), (whole, 1, rest)):
            if count * length:
                shape, start = (*x.shape[:axis], count, length, *x.shape[axis + 1 :]), first * size
                source, place = (t[*before, start : start + count * length].reshape(shape) for t in (x, y))
                spread_out = [
                    p[*before, first : first + count, None] if p and p.size > 1 else p for p in parameters
                ]
                site.lower(Broadcasting(replace(self, block_size=0)), source, *spread_out, into=place)
        return y

    def spread(self, parameter: Array | None, shape: Shape) -> Array:
        parameter = np.zeros((), int) if parameter is None else parameter
        return spread(parameter, shape, self.axis, self.block_size)


@dataclass(frozen=True)
class Broadcasting(Elementwise):
    """A conversion whose parameters have been shaped to broadcast."""

    conversion: Conversion

    def infer(self, x: Spec, *parameters: Spec | None) -> Spec:
        return Spec(x.shape, self.conversion.dtype)

    def reference(self, x: Array, scale: Array, zero_point: Array | None) -> Array:
        flat = (p if p is None else np.broadcast_to(p, x.shape).ravel() for p in (scale, zero_point))
        return np.reshape(replace(self.conversion, axis=0).reference(x.ravel(), *flat), x.shape)

    def stages(self, fused: FusedLoop, x: Operand, scale: Operand, zero_point: Operand | None) -> Operand:
        return self.conversion.stages(fused, x, scale, zero_point)


@dataclass(frozen=True)
class Quantize(Conversion):
    """clip(rint(x / scale) + zero_point) in f32, or f64 if x is; ties to even. NaN gives the zero point."""

    def infer(self, x: Spec, scale: Spec, zero_point: Spec | None) -> Spec:
        require_float(x)
        self.check(x.shape, self.dtype, scale, zero_point)
        if scale.data is not None:
            check_scale(scale.data)
        return Spec(x.shape, self.dtype)

    def reference(self, x: Array, scale: Array, zero_point: Array | None) -> Array:
        real = np.promote_types(x.dtype, F32)
        steps = np.rint(x.astype(real) / self.spread(scale, x.shape).astype(real)).astype(np.float64)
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
        steps = x.astype(np.int32) - self.spread(zero_point, x.shape).astype(np.int32)
        return np.asarray(steps.astype(F32) * self.spread(scale, x.shape).astype(F32)).astype(self.dtype)
