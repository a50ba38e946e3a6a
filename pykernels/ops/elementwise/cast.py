"""Conversion between element types."""

from dataclasses import dataclass
from typing import Any

from pykernels.graph.op import Op, Spec
from pykernels.graph.tracing import Traced, record
from pykernels.native.memory import Array, DType


@dataclass(frozen=True)
class Cast(Op):
    dtype: DType

    def infer(self, x: Spec) -> Spec:
        return Spec(x.shape, self.dtype)

    def reference(self, x: Array) -> Array:
        return x.astype(self.dtype)


def cast_traced(x: Any, dtype: DType) -> Traced:
    """`x`, traced or not, as a traced value of `dtype`."""
    if not isinstance(x, Traced):
        return Traced.constant(x, dtype=dtype)
    return x if x.dtype == dtype else record(Cast(dtype), x)
