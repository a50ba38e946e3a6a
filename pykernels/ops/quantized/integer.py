"""Products of codes with their exact int32 sums as the result."""

from dataclasses import dataclass

import numpy as np

from pykernels.graph.arrays import F32
from pykernels.graph.op import Op, Spec
from pykernels.native.memory import Array
from pykernels.ops.quantized.formats import INT32
from pykernels.ops.weighted import Weighted


@dataclass(frozen=True)
class IntegerProduct(Op):
    """`op` on (x - x_zero_point) and (weight - weight_zero_point). Zero points may be None.

    `op` is a Weighted operator, whose weight has one zero point or one for each output channel; or a
    matmul, whose zero points broadcast over their operands.
    """

    op: Op

    def infer(self, x: Spec, weight: Spec, x_zero_point: Spec | None, weight_zero_point: Spec | None) -> Spec:
        rest = (None, None) if isinstance(self.op, Weighted) else ()
        return Spec(self.op.infer(Spec(x.shape, F32), Spec(weight.shape, F32), *rest).shape, INT32)

    def reference(
        self, x: Array, weight: Array, x_zero_point: Array | None, weight_zero_point: Array | None
    ) -> Array:
        rest = (None, None) if isinstance(self.op, Weighted) else ()
        if rest and weight_zero_point is not None:
            weight_zero_point = weight_zero_point.reshape(-1, *[1] * (weight.ndim - 1))
        x, weight = (
            codes.astype(np.float64) - (0 if zero is None else zero)
            for codes, zero in ((x, x_zero_point), (weight, weight_zero_point))
        )
        return np.asarray(self.op.reference(x, weight, *rest)).astype(np.int64).astype(INT32)
