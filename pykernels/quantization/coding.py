"""One scale and zero point on 8-bit codes, and the rule that turns integer sums into such codes."""

from typing import Any, NamedTuple

import numpy as np

from pykernels.ir import F32, Value, apply, constant
from pykernels.native.memory import Array, DType
from pykernels.plan import Fields, Tensor
from pykernels.quantization.convert import Dequantize
from pykernels.quantization.formats import INT8, UINT8, code_range

SUM_LIMIT = 2**31 - 2**8  # of a sum, and of a sum times its scale, with room for rounding to f32


class Coding(NamedTuple):
    """As an operator's target, it may also clamp the codes to [low, high]."""

    scale: np.float32
    zero_point: int
    dtype: DType
    low: int
    high: int

    @classmethod
    def of(cls, scale: Any, zero_point: int, dtype: DType) -> "Coding":
        return cls(np.float32(scale), zero_point, dtype, *code_range(dtype))

    @property
    def is_signed(self) -> bool:
        return self.dtype == INT8

    @property
    def reach(self) -> int:
        """The furthest that a code can lie from the zero point."""
        return max(abs(end - self.zero_point) for end in code_range(self.dtype))

    def with_sign(self, signed: bool) -> "Coding":
        """For the same values in codes of that sign, which differ in their top bit if at all."""
        shift = 128 * (self.is_signed - signed)
        dtype = INT8 if signed else UINT8
        return Coding(self.scale, self.zero_point + shift, dtype, self.low + shift, self.high + shift)

    def clamped(self, low: float, high: float) -> "Coding":
        """The target that a clamp of the real values, ahead of this one, amounts to."""
        with np.errstate(over="ignore"):
            steps = np.rint(np.array([low, high]).astype(F32) / self.scale).astype(float)
        low, high = np.clip(steps + self.zero_point, self.low, self.high)
        return self._replace(low=int(low), high=int(high))

    def centered(self, codes: Array) -> Array:
        return codes.astype(np.int64) - self.zero_point

    def requantize(self, sums: Any, scale: Any) -> Array:
        steps = np.rint(np.asarray(sums).astype(F32) * np.asarray(scale, F32)).astype(float)
        return np.asarray(np.clip(steps + self.zero_point, self.low, self.high)).astype(self.dtype)

    def parameters(self) -> tuple[Value, Value]:
        return constant(self.scale), constant(np.array(self.zero_point, self.dtype))

    def dequantized(self, codes: Value) -> Value:
        return apply(Dequantize(), codes, *self.parameters())

    def narrowing(self) -> Fields:
        """A pk_narrowing."""
        return {
            "offset": [self.zero_point - self.low] * 2,
            "span": [self.high - self.low] * 4,
            "base": [self.low % 256] * 4,
        }


def ratio(target: Coding, *factors: Any) -> Any:
    """The product of scales over the target's, in f32 unless only the product is out of its range."""
    with np.errstate(all="ignore"):
        exact = np.multiply.reduce(np.broadcast_arrays(*factors), dtype=float)
        rounded = exact.astype(F32)
        is_normal = np.isfinite(rounded) & (abs(rounded) >= np.finfo(F32).tiny)
        return (np.where(is_normal, rounded, exact) / float(target.scale)).astype(F32)[()]


def code_params(sources: tuple[Coding, ...], target: Coding, scale: float) -> Fields:
    """A pk_code_params whose terms are the zero points."""
    return {
        "flips": [[0x80 * source.is_signed] * 4 for source in sources],
        "terms": [source.with_sign(False).zero_point for source in sources],
        "scale": float(scale),
        "target": target.narrowing(),
    }


def parameter_operand(data: Array) -> Tensor:
    """An operand of a map that points at `data` from every index."""
    return Tensor.constant(data).strided((), ())
