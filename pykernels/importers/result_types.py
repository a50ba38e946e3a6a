"""The types that a rule's results have, checked against those that the file or its format declares."""

from collections.abc import Iterable

import numpy as np

from pykernels.errors import UnsupportedError
from pykernels.graph.ir import Value
from pykernels.native.memory import DType
from pykernels.ops import unary_functions
from pykernels.ops.checks import INT64
from pykernels.ops.convolution.op import Conv
from pykernels.ops.elementwise import binary
from pykernels.ops.elementwise.binary import Binary
from pykernels.ops.elementwise.cast import Cast
from pykernels.ops.elementwise.ternary import MultiplyAdd, Where
from pykernels.ops.linear.matmul_op import MatMul
from pykernels.ops.linear.op import Dense
from pykernels.ops.movement.assembly import Concatenate, Tile
from pykernels.ops.movement.indexing import Gather, GatherElements, GatherND, Scatter
from pykernels.ops.movement.padding import Pad
from pykernels.ops.movement.shuffles import DepthToSpace, SpaceToDepth
from pykernels.ops.movement.views import Broadcast, Reshape, Slice, Split, Transpose
from pykernels.ops.normalization.norm_op import LayerNorm
from pykernels.ops.normalization.softmax_op import Softmax
from pykernels.ops.pooling.op import Pool
from pykernels.ops.quantized.convert import Conversion
from pykernels.ops.quantized.formats import NARROW_TYPES
from pykernels.ops.ranking import TopK
from pykernels.ops.reduction.op import Reduce
from pykernels.ops.reduction.scans import ArgReduce, CumSum
from pykernels.ops.resize.op import Resize
from pykernels.ops.transposed_convolution.op import ConvTranspose
from pykernels.ops.unary_op import Unary

BOOL = np.dtype(bool)
MAX_STEPS = 8
KEEP_TYPE = (
    *(Conv, ConvTranspose, Dense, MatMul, Pool, Resize),
    *(CumSum, LayerNorm, MultiplyAdd, Reduce, Softmax, Unary),
    *(Concatenate, DepthToSpace, Gather, GatherElements, GatherND, Pad, Scatter, SpaceToDepth, Tile),
    *(Broadcast, Reshape, Slice, Split, Transpose),
)


def evident_dtype(value: Value, steps: int = MAX_STEPS) -> DType | None:
    """A value's type, if the few nodes before it settle that without shapes."""
    if value.dtype is not None or value.producer is None or not steps:
        return value.dtype
    op, inputs = value.producer.op, [x for x in value.producer.inputs if x]
    match op:
        case Cast(dtype=dtype) | Conversion(dtype=dtype):
            return dtype
        case ArgReduce() | TopK():
            return INT64
        case Unary() if unary_functions.DEFINITIONS[op.function].is_test:
            return BOOL
        case Binary() if binary.DEFINITIONS[op.function].is_test:
            return BOOL
        case Binary() | Where():
            alike = inputs[-2:]
        case _:
            alike = inputs[:1] if isinstance(op, KEEP_TYPE) else []
    found = (evident_dtype(x, steps - 1) for x in alike)
    return next((dtype for dtype in found if dtype is not None), None)


def check_result_types(results: Iterable[Value], declared: Iterable[DType | None]) -> None:
    for position, (value, wanted) in enumerate(zip(results, declared, strict=False)):
        if wanted is not None and wanted.name in NARROW_TYPES:
            wanted = NARROW_TYPES[wanted.name][0]
        if wanted is not None and (found := evident_dtype(value)) is not None and found != wanted:
            raise UnsupportedError(f"its output {position} must have dtype {wanted}; its rule gives {found}")
