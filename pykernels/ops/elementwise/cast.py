"""Conversion between element types."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pykernels.graph.op import Spec
from pykernels.graph.sweep import Operand, Sweep
from pykernels.graph.tracing import Traced, record
from pykernels.native.memory import Array, DType
from pykernels.ops.elementwise_op import Elementwise, cast_stages


@dataclass(frozen=True)
class Cast(Elementwise):
    dtype: DType

    def infer(self, x: Spec) -> Spec:
        return Spec(x.shape, self.dtype)

    def reference(self, x: Array) -> Array:
        return x.astype(self.dtype)

    def stages(self, sweep: Sweep, x: Operand) -> Operand:
        return cast_stages(sweep, x, np.dtype(self.dtype))


def cast_traced(x: Any, dtype: DType) -> Traced:
    """`x`, traced or not, as a traced value of `dtype`."""
    if not isinstance(x, Traced):
        return Traced.constant(x, dtype=dtype)
    return x if x.dtype == dtype else record(Cast(dtype), x)
