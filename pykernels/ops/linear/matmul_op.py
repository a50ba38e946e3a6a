"""The product of two tensors, with NumPy's rules."""

from dataclasses import dataclass

import numpy as np

from pykernels.errors import ArgumentError, DTypeError
from pykernels.graph.op import Spec
from pykernels.native.memory import Array
from pykernels.ops.checks import broadcast_shapes
from pykernels.ops.epilogue import WithEpilogue
from pykernels.plan.tensor import Shape


def matmul_shape(a: Shape, b: Shape) -> Shape:
    if not a or not b or a[-1] != b[-min(len(b), 2)]:
        raise ArgumentError(f"the shapes are {a} and {b}; expected [..., M, K] and [..., K, N]")
    return (*broadcast_shapes(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


@dataclass(frozen=True)
class MatMul(WithEpilogue):
    """Either side is transposed by a Transpose node, which is a view."""

    @property
    def label(self) -> str:
        return "matmul"

    def infer(self, a: Spec, b: Spec) -> Spec:
        if a.dtype != b.dtype:
            raise DTypeError(f"the operands have dtypes {a.dtype} and {b.dtype}; expected one type")
        return Spec(matmul_shape(a.shape, b.shape), a.dtype)

    def reference(self, a: Array, b: Array) -> Array:
        wide = np.promote_types(a.dtype, np.float32) if a.dtype.kind == "f" else a.dtype
        return self.epilogue.reference(np.asarray(a.astype(wide, copy=False) @ b.astype(wide, copy=False)))
