"""What ONNX's schemas say of types and ranks, which also holds for nodes that wait for their shapes."""

from collections.abc import Sequence

import numpy as np

from pykernels.importers.onnx.node import OnnxNode
from pykernels.importers.onnx.sizes import length_of
from pykernels.ir import Value
from pykernels.native.memory import DType

# Operators that may wait for shapes or fall back, and whose first output has the rank of their first input.
KEEPS_RANK = frozenset(
    """BatchNormalization CastLike Clip Conv ConvInteger ConvTranspose CumSum DequantizeLinear Gemm
    GlobalAveragePool GlobalMaxPool GroupNormalization InstanceNormalization LayerNormalization LogSoftmax
    LpNormalization LRN MaxPool Pad QLinearConv QuantizeLinear RandomNormalLike RandomUniformLike Resize
    RMSNormalization ScatterElements ScatterND SimplifiedLayerNormalization Slice Softmax Split Tile TopK
    Trilu Upsample com.microsoft.MatMulNBits""".split()  # noqa: SIM905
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
        if value.dtype is None:
            value.dtype = dtype
        if value.rank is None and (index == 0 or node.operator in ("Split", "TopK")):
            value.rank = rank
