"""The public conversions between floats and codes."""

from typing import Any

import numpy as np

from pykernels.errors import ArgumentError, DTypeError, UnsupportedError
from pykernels.graph.arrays import F16, F32, as_array, converted
from pykernels.graph.traced_programs import operator_cache
from pykernels.graph.tracing import Traced
from pykernels.ops.quantized.array import QuantizedArray, narrow_bits
from pykernels.ops.quantized.convert import Conversion, Dequantize, Quantize
from pykernels.ops.quantized.formats import Quantization
from pykernels.ops.quantized.ranges import fit_quantization


@operator_cache
def _conversion(op: Conversion) -> Conversion:
    return op


def quantize(
    x: Any,
    scale: Any = None,
    zero_point: Any = None,
    dtype: Any = "int8",
    *,
    axis: int | None = None,
    block_size: int = 0,
    symmetric: bool = False,
    out: Any = None,
) -> QuantizedArray:
    """`clip(rint(x / scale) + zero_point)`. `scale` may be a whole Quantization.

    Without a scale, the range of `x` decides: as a whole, for each index of `axis`, or for each block along
    it. `symmetric` then puts zero in the middle of the codes. `out` is a QuantizedArray, whose
    quantization is used.
    """
    if not isinstance(x, Traced):
        x = as_array(x, "quantize: the input")
        x = converted(x, F16 if x.dtype == F16 else F32)
    if out is not None:
        if not isinstance(out, QuantizedArray) or scale is not None:
            raise DTypeError("quantize: out must be a QuantizedArray, and takes the place of a scale")
        q = out.quantization
    elif isinstance(scale, Quantization):
        q = scale
    elif scale is not None:
        axis = axis if axis is not None else -1 if block_size else 0
        q = Quantization(
            scale, 0 if zero_point is None else zero_point, dtype, axis=axis, block_size=block_size
        )
    elif zero_point is not None:
        raise ArgumentError("quantize: a zero point was given without a scale")
    elif isinstance(x, Traced):
        raise UnsupportedError("quantize: a traced value has no range; pass a scale")
    else:
        q = fit_quantization(x, dtype, axis, block_size, symmetric)
    program = _conversion(Quantize(q.dtype, q.axis, q.block_size, narrow_bits(q)))
    codes = program(x, q.scale, q.zero_point, out=out and out.values)
    return out or QuantizedArray(codes, q)


def dequantize(x: Any, dtype: Any = F32, *, out: Any = None) -> Any:
    """`(code - zero_point) * scale`, as float32 or float16."""
    if isinstance(x, Traced) and x.dtype.kind == "f":
        return x  # a compiled function sees its quantized inputs as the numbers that they stand for
    if not isinstance(x, QuantizedArray):
        raise DTypeError(f"dequantize: the input is {type(x).__name__}; expected a QuantizedArray")
    if dtype not in (F32, F16):
        raise DTypeError(f"dequantize: dtype is {dtype!r}; expected float32 or float16")
    q = x.quantization
    program = _conversion(Dequantize(np.dtype(dtype), q.axis, q.block_size, narrow_bits(q)))
    return program(x.values, q.scale, q.zero_point, out=out)
