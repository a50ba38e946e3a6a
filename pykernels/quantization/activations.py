"""Quantizes activations by their own range."""

from dataclasses import dataclass
from math import prod

import numpy as np

from pykernels.errors import ArgumentError
from pykernels.ir import F32, Op, Spec, require_float
from pykernels.lowering import Cast, Site
from pykernels.native.library import core
from pykernels.native.memory import Array, DType, round_up
from pykernels.plan import Fields, Shape, Tensor, smaller, typical
from pykernels.quantization.formats import UINT8, code_range
from pykernels.registry import Contract

ENCODE = Contract("encode", 1, "pykernels.testing.dynamic:check_encode")
ENCODE_DRIVER = core.driver("encode")
CODE_RANGE = np.dtype([("scale", F32), ("zero_point", np.int32), ("sum", np.int32)])  # pk_code_range
UNIT_ELEMENTS = 8192
MAX_PARTS = 64  # of a group that shares a range; each unit reads the bounds of all of them
# Finding bounds takes less, but must get the same threads, or rows would travel between cores twice.
OPERATIONS_PER_VECTOR = {"bounds": 8, "rows": 8, "blocks": 20}


def emit_encode(site: Site, flavor: str, x: Tensor, call: Fields, **tensors: Tensor | None) -> None:
    """`x` is f32 [groups, rows, length] with contiguous rows. `tensors` are those of pk_encode_args."""
    groups, rows, length = x.shape
    kernel, parts = site.kernel(f"encode.{flavor}"), _parts(site, x)
    args = {
        "kernel": kernel,
        "call": {"rows": rows, "length": length, "x_stride": x.strides[1], **call},
        "x": x,
        "x_group_stride": x.strides[0],
        "parts": parts,
        **tensors,
    }
    per_row = site.rates.cycles(typical(length) / kernel.traits["lanes"] * OPERATIONS_PER_VECTOR[flavor] + 40)
    site.step(ENCODE_DRIVER, args, groups * parts, typical(groups * rows) * per_row)


def _parts(site: Site, x: Tensor) -> int:
    """How many units a group's rows make."""
    _, rows, length = x.shape
    return smaller(round_up(smaller(rows * length // UNIT_ELEMENTS + 1, MAX_PARTS), site.threads), rows)


def quantize_rows(site: Site, x: Tensor, codes: Tensor, shared: bool = False) -> Tensor:
    """Writes dense `codes` for a float `x` of [groups, rows, length]. Returns a CODE_RANGE for each row.

    Each row has its own range, unless the rows of a group have a `shared` one.
    """
    x = site.dense_rows(x if x.dtype == F32 else site.lower(Cast(F32), x))
    groups, rows, length = x.shape
    ranges = Tensor.empty((groups, rows), CODE_RANGE)
    bounds = Tensor.empty((groups, _parts(site, x), 2), F32) if shared and rows > 1 else None
    if bounds:
        emit_encode(site, "bounds", x, {}, bounds=bounds)
    call = {"y_stride": length, "least_code": code_range(codes.dtype)[0]}
    emit_encode(site, "rows", x, call, y=codes, ranges=ranges, bounds=bounds)
    return ranges


def range_field(ranges: Tensor, name: str, dtype: DType) -> Tensor:
    """A view of one field. Bytes come first in their int32, as every supported CPU is little-endian."""
    offset = CODE_RANGE.fields[name][1]  # type: ignore[index]
    return Tensor(ranges.buffer, ranges.shape, ranges.strides, dtype, ranges.offset + offset)


@dataclass(frozen=True)
class DynamicQuantize(Op):
    """Gives (codes, scale, zero_point), with a range for each index of the first `kept` axes.

    With zero counted among the values, scale = (greatest - least) / 255 and the zero point is the code
    of zero. `kept` may count from the end, as -1 does for rows. The parameters are scalars if it is 0,
    and otherwise broadcast over the codes.
    """

    kept: int = -1
    dtype: DType = UINT8
    label = "dynamic_quantize"
    output_count = 3

    def _parameter_shape(self, x: Shape) -> Shape:
        return x[: self.kept] + (1,) * len(x[self.kept :]) if self.kept else ()

    def infer(self, x: Spec) -> list[Spec]:
        require_float(x)
        if x.ndim < abs(self.kept):
            raise ArgumentError(f"the input has shape {x.shape}; expected at least rank {abs(self.kept)}")
        parameters = self._parameter_shape(x.shape)
        return [Spec(x.shape, self.dtype), Spec(parameters, F32), Spec(parameters, self.dtype)]

    def reference(self, x: Array) -> list[Array]:
        x, axes = x.astype(F32), tuple(range(x.ndim)[self.kept :])
        least, greatest = (f(x, axes, initial=0, keepdims=bool(self.kept)) for f in (np.min, np.max))
        span, steps, is_finite = greatest - least, np.float32(255), np.isfinite(least) & np.isfinite(greatest)
        scale = np.where(np.isinf(span), greatest / steps - least / steps, span / steps)
        scale = np.where(span == 0, 1, np.maximum(scale, np.finfo(F32).smallest_subnormal)).astype(F32)
        zero_point = np.where(is_finite, np.minimum(np.rint(-least / scale), 255), 0)
        codes = np.where(is_finite, np.clip(np.rint(x / scale) + zero_point, 0, 255), 0)
        codes, zero_point = ((y + code_range(self.dtype)[0]).astype(self.dtype) for y in (codes, zero_point))
        return [codes, np.where(is_finite, scale, np.nan).astype(F32), zero_point]

    def rounded(self, x: Array) -> Array:
        """The numbers that the codes of `x` stand for."""
        codes, scale, zero_point = self.reference(x)
        return np.asarray((codes.astype(np.float64) - zero_point) * scale)

    def encode(self, site: Site, x: Tensor, codes: Tensor) -> Tensor:
        """Writes dense `codes`. Returns a CODE_RANGE for each row, as [ranges, rows]."""
        groups, within = prod(x.shape[: self.kept]), x.shape[self.kept :]
        rows = prod(within[:-1])
        if rows > 1 and x.size:
            return quantize_rows(site, site.reshape(x, (groups, rows, within[-1])), codes, shared=True)
        return quantize_rows(site, site.reshape(x, (1, groups, prod(within))), codes).reshape((groups, 1))

    def lower(self, site: Site, x: Tensor) -> list[Tensor]:
        codes = site.output()
        ranges = self.encode(site, x, codes)[:, 0].reshape(self._parameter_shape(x.shape))
        return [codes, range_field(ranges, "scale", F32), range_field(ranges, "zero_point", self.dtype)]
