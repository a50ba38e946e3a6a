"""Types and ranks that hold for every input shape. Rules and rewrites that need them run at load."""

from collections.abc import Sequence

import numpy as np

from pykernels.graph.ir import Node, Value
from pykernels.graph.op import Op
from pykernels.importers.onnx.node import OnnxNode
from pykernels.importers.onnx.sizes import Reshaped, ShapeOf, length_of
from pykernels.importers.result_types import evident_dtype
from pykernels.native.memory import DType
from pykernels.ops.convolution.op import Conv
from pykernels.ops.elementwise.binary import Binary
from pykernels.ops.elementwise.cast import Cast
from pykernels.ops.elementwise.ternary import MultiplyAdd, Where
from pykernels.ops.linear.matmul_op import MatMul
from pykernels.ops.linear.op import Dense
from pykernels.ops.movement.indexing import Gather
from pykernels.ops.movement.views import Broadcast, Reshape, Slice, Transpose
from pykernels.ops.pooling.op import Pool
from pykernels.ops.quantized.convert import Conversion
from pykernels.ops.reduction.op import Reduce
from pykernels.ops.transposed_convolution.op import ConvTranspose
from pykernels.ops.unary_op import Unary

# ONNX operators whose first output has the rank of their first input, however they are translated.
KEEPS_RANK = frozenset(
    """AveragePool BatchNormalization CastLike
    Clip Concat Conv ConvInteger ConvTranspose CumSum DepthToSpace
    DequantizeLinear DynamicQuantizeLinear GatherElements GlobalAveragePool GlobalMaxPool Gemm
    GroupNormalization InstanceNormalization LayerNormalization LogSoftmax LpNormalization LRN MaxPool Pad
    QLinearConv QuantizeLinear RMSNormalization Resize ScatterElements ScatterND Slice Softmax SpaceToDepth
    SimplifiedLayerNormalization
    RandomNormalLike RandomUniformLike Split Tile TopK
    Trilu Upsample com.microsoft.MatMulNBits""".split()  # noqa: SIM905
)


def _rank(op: Op, inputs: Sequence[Value]) -> int | None:
    match op:
        case Reshape(shape=axes) | Broadcast(shape=axes) | Transpose(perm=tuple(axes)):
            return len(axes)
        case Conv(window=window) | ConvTranspose(window=window) | Pool(window=window):
            return window.rank + 2
        case Reshaped():
            return op.rank
        case ShapeOf():
            return 1
        case Unary() | Cast() | Conversion() | Transpose() | Dense() | Reduce(keepdims=True):
            return inputs[0].rank
    ranks = [value.rank for value in inputs if value.rank is not None]
    match op:
        case _ if len(ranks) < len(inputs):
            return None
        case Binary() | Where() | MultiplyAdd():
            return max(ranks)
        case MatMul():
            return max(ranks) - (min(ranks) == 1)
        case Slice(parts=parts):
            return ranks[0] + parts.count(None) - sum(isinstance(part, int) for part in parts)
        case Gather():
            return sum(ranks) - 1 - op.batch_rank
        case Reduce(axes=reduced):
            return 0 if reduced is None else ranks[0] - len(reduced)
    return None


def _note(value: Value, dtype: DType | None, rank: int | None) -> None:
    value.dtype = dtype if value.dtype is None else value.dtype
    value.rank = rank if value.rank is None and rank is not None and rank >= 0 else value.rank


def note_facts(node: Node) -> None:
    """By the kind of graph operator."""
    if (inputs := [value for value in node.inputs if value]) and node.outputs:
        y = node.outputs[0]
        _note(
            y,
            inputs[0].dtype if isinstance(node.op, Reshaped) else evident_dtype(y, 1),
            _rank(node.op, inputs),
        )


def _first_rank(operator: str, inputs: Sequence[Value]) -> int | None:
    first, last = inputs[0], inputs[-1]
    match operator:
        case "ConstantOfShape" | "Reshape":
            return length_of(last)
        case "Expand" if first.rank is not None and (length := length_of(last)) is not None:
            return max(first.rank, length)
        case "Range":
            return 1
        case "NonZero" | "NonMaxSuppression":
            return 2
        case "MatMulInteger" if inputs[1].rank == 2:
            return first.rank
    return first.rank if operator in KEEPS_RANK else None


def declared_types(node: OnnxNode, inputs: Sequence[Value | None]) -> list[DType | None]:
    """The type of each output, where the schema settles it."""
    types = node.signature.output_types if node.signature else [None]
    if node.operator == "ConstantOfShape":
        types = [node.attributes.given.get("value", np.float32(0)).dtype]
    given = {position: x.dtype for position, x in enumerate(inputs) if x}
    sources = (types[min(index, len(types) - 1)] for index in range(node.output_count))
    return [given.get(source) if isinstance(source, int) else source for source in sources]


def note_output_facts(node: OnnxNode, inputs: Sequence[Value | None], outputs: Sequence[Value]) -> None:
    """By the kind of ONNX operator."""
    if not inputs or inputs[0] is None:
        return
    rank = _first_rank(node.operator, [value for value in inputs if value])
    for index, (value, dtype) in enumerate(zip(outputs, declared_types(node, inputs), strict=True)):
        _note(value, dtype, rank if index == 0 or node.operator in ("Split", "TopK") else None)
