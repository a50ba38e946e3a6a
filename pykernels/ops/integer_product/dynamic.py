"""Floats times codes that come at run time, or in a batch."""

from dataclasses import dataclass

from pykernels.ir import F32, Node, Value, apply
from pykernels.lowering import Cast
from pykernels.ops.elementwise.binary import Binary
from pykernels.ops.integer_product.op import IntegerProduct
from pykernels.ops.linear.matmul_op import MatMul
from pykernels.ops.unary.epilogue import WithEpilogue
from pykernels.quantization import Dequantize, DynamicQuantize

MAX_DEPTH = 2**31 // 255**2  # for sums to fit in int32 whatever the codes


@dataclass(frozen=True)
class DynamicMatMul(WithEpilogue):
    """`a @ conversion(codes, scale, zero_point)`, where each row of `a` is quantized first."""

    conversion: Dequantize

    def expand(self, a: Value, codes: Value, scale: Value, zero_point: Value | None) -> Value:
        assert codes.dtype
        shape, op = codes.shape, self.conversion
        is_per_column = len(shape) > 1 and (not scale.shape or op.axis in (-1, len(shape) - 1))
        if not is_per_column or op.block_size or codes.dtype.itemsize > 1 or shape[-2] > MAX_DEPTH:
            return apply(MatMul(epilogue=self.epilogue), a, apply(op, codes, scale, zero_point))
        rows, row_scale, row_zero_point = Node(DynamicQuantize(), [a]).outputs
        y = apply(Cast(F32), apply(IntegerProduct(MatMul()), rows, codes, row_zero_point, zero_point))
        y = apply(Binary("multiply"), apply(Binary("multiply"), y, row_scale), apply(Cast(F32), scale))
        return apply(Cast(op.dtype), self.epilogue.applied_to(y))
