"""Tables, sums and products of codes."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, partial
from math import prod

import numpy as np

from pykernels.errors import DTypeError
from pykernels.graph.op import Spec
from pykernels.graph.site import Site
from pykernels.graph.sweep import Operand, Sweep
from pykernels.native.memory import Array, DType
from pykernels.ops.elementwise_op import Elementwise
from pykernels.ops.quantized.coding import (
    SUM_LIMIT,
    Coding,
    code_params,
    parameter_operand,
    ratio,
    struct_bytes,
)
from pykernels.ops.quantized.formats import BYTES, INT8, UINT8
from pykernels.ops.quantized.fused import CodeOperator
from pykernels.plan.steps import Fields
from pykernels.plan.tensor import Tensor

EVERY_BYTE = np.arange(256, dtype=UINT8)
MAX_MULTIPLIER = 2**15 - 1
MAX_ADDITION_ERROR = 1 / 32  # of an output step


@dataclass(frozen=True)
class Lookup(Elementwise):
    """Entry i of the table is the result for the code whose byte is i."""

    table: bytes
    dtype: DType  # of the output

    @classmethod
    def flip(cls, signed: bool) -> "Lookup":
        """Makes codes of this sign from those of the other."""
        return cls((EVERY_BYTE ^ 0x80).tobytes(), INT8 if signed else UINT8)

    @property
    def is_flip(self) -> bool:
        return self == Lookup.flip(self.dtype == INT8)

    @property
    def label(self) -> str:
        return "change of sign" if self.is_flip else "lookup"

    @property
    def entries(self) -> Array:
        return np.frombuffer(self.table, self.dtype)

    def infer(self, x: Spec) -> Spec:
        if x.dtype not in BYTES:
            raise DTypeError(f"the input has dtype {x.dtype}; expected int8 or uint8")
        return Spec(x.shape, self.dtype)

    def reference(self, x: Array) -> Array:
        return np.asarray(self.entries[x.view(UINT8)])

    def stages(self, sweep: Sweep, x: Operand) -> Operand:
        apply, entries = partial(sweep.apply, dtype=self.dtype, cycles=0.4), self.entries
        if self.is_flip:
            return apply("codes.flip", x)
        clamp = Coding(np.float32(1), 0, self.dtype, int(entries.min()), int(entries.max()))
        if (entries == EVERY_BYTE.view(self.dtype).clip(clamp.low, clamp.high)).all():
            params = struct_bytes("pk_code_params", code_params((clamp,), clamp, 1))
            return apply("codes.clamp", x, parameter_operand(params))
        return apply("codes.lookup", x, parameter_operand(entries), cycles=1.5)


def with_sign(site: Site, x: Tensor, signed: bool) -> Tensor:
    """`x`, or else its codes in the other sign."""
    return x if (x.dtype == INT8) == signed else site.lower(Lookup.flip(signed), x)


@dataclass(frozen=True)
class CodeBinary(CodeOperator, Elementwise):
    """Add, subtract or multiply."""

    @property
    def is_sum(self) -> bool:
        return self.op.label != "multiply"

    @cached_property
    def multipliers(self) -> tuple[int, int]:
        """For a sum: whole numbers in the ratio of the two scales, as nearly as 15 bits allow."""
        a, b = (Fraction(float(source.scale)) for source in self.sources)
        nearest = (min(a, b) / max(a, b)).limit_denominator(MAX_MULTIPLIER)
        first, second = nearest.as_integer_ratio()[:: 1 if a < b else -1]
        return first, -second if self.op.label == "subtract" else second

    @cached_property
    def scale(self) -> float:
        scales = [float(source.scale) for source in self.sources]
        if not self.is_sum:
            return float(ratio(self.target, *scales))
        return float(ratio(self.target, max(scales) / max(map(abs, self.multipliers))))

    def applies(self, *inputs: Spec) -> bool:
        if not self.is_sum:
            return self.scale * prod(source.reach for source in self.sources) < SUM_LIMIT
        errors = (
            source.reach * abs(abs(multiplier) * self.scale - float(source.scale) / float(self.target.scale))
            for source, multiplier in zip(self.sources, self.multipliers, strict=True)
        )
        return (
            sum(errors) < MAX_ADDITION_ERROR
            and self.scale * 510 * max(map(abs, self.multipliers)) < SUM_LIMIT
        )

    def reference(self, a: Array, b: Array) -> Array:
        a, b = self.sources[0].centered(a), self.sources[1].centered(b)
        sums = a * self.multipliers[0] + b * self.multipliers[1] if self.is_sum else a * b
        return self.target.requantize(sums, self.scale)

    def params(self) -> Fields:
        """A pk_code_params."""
        fields = code_params(self.sources, self.target, self.scale)
        if not self.is_sum:
            return fields
        return fields | {
            "terms": list(self.multipliers),
            "bias": -int(np.dot(fields["terms"], self.multipliers)),
        }

    def stages(self, sweep: Sweep, a: Operand, b: Operand) -> Operand:
        params = parameter_operand(struct_bytes("pk_code_params", self.params()))
        contract = "codes.add" if self.is_sum else "codes.multiply"
        return sweep.apply(contract, a, b, params, dtype=self.target.dtype, cycles=2.5)
