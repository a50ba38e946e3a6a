"""How a layer takes quantized weights."""

from typing import Any

from pykernels.errors import ArgumentError, Error
from pykernels.ir import Traced, record, whole_number
from pykernels.native.memory import Array, DType
from pykernels.ops.conversion.functions import quantize
from pykernels.quantization import Decompress, Dequantize, QuantizedArray, compress, record_dequantize

# With the block size of each. Signed codes are symmetric, and unsigned ones get zero points.
LINEAR_FORMATS = {"int8": 0, "uint8": 0, "int4": 32, "uint4": 32, "int2": 32, "uint2": 32}


def quantize_weight(layer: str, weight: Array | QuantizedArray, name: Any, block_size: Any) -> QuantizedArray:
    """What the `weights` and `block_size` options ask for. A block size of 0 is a whole output channel."""
    formats = LINEAR_FORMATS if weight.ndim == 2 else {"int8": 0}
    if not isinstance(name, str) or name not in formats:
        raise ArgumentError(f"{layer}: weights is {name!r}; expected one of {', '.join(formats)}")
    if isinstance(weight, QuantizedArray):
        raise ArgumentError(f"{layer}: weights is {name!r}, but the weight is already quantized")
    block_size = formats[name] if block_size is None else whole_number(block_size, f"{layer}: block_size", 0)
    if block_size and weight.ndim != 2:
        raise ArgumentError(f"{layer}: block_size is {block_size}; only Linear takes weights in blocks")
    try:
        return quantize(
            weight, dtype=name, axis=int(block_size > 0), block_size=block_size, symmetric=name[0] == "i"
        )
    except Error as error:
        raise type(error)(f"{layer}: weight: {error}") from None


def record_codes(codes: QuantizedArray, dtype: DType) -> Traced:
    """A constant that stands for floats. A matrix of narrow codes is held at its true width."""
    q = codes.quantization
    compressed = compress(Dequantize(dtype, *q.layout), codes.values, q.scale, q.zero_point)
    traced: Traced = record(*compressed) if compressed else record_dequantize(codes.values, q, dtype)
    return traced


def as_given(constant: Traced) -> Array | QuantizedArray:
    """The contents of a layer's constant, as floats or as the codes that `record_codes` took."""
    op, node = constant.value.op, constant.value.producer
    data, *parameters = (x.data for x in (node.inputs if node else [constant.value]) if x)
    assert data is not None
    if isinstance(op, Decompress):
        blocks = op.blocks
        zero_point = blocks.middle if blocks.zero_point is None else blocks.zero_point
        return QuantizedArray(
            blocks.codes(data), blocks.scale, zero_point, axis=1, block_size=blocks.block, bits=blocks.bits
        )
    if isinstance(op, Dequantize):
        return QuantizedArray(data, *parameters, axis=op.axis, block_size=op.block_size, bits=op.bits)
    return data
