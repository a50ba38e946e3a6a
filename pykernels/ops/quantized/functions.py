"""The public conversions between floats and codes."""

from functools import cache
from typing import Any

import numpy as np

from pykernels.errors import ArgumentError, DTypeError, UnsupportedError
from pykernels.graph.arrays import F16, F32, as_array, converted
from pykernels.graph.op import Op
from pykernels.graph.traced_programs import Compiled, operator_cache, operator_for
from pykernels.graph.tracing import Traced, record
from pykernels.ops.elementwise.cast import Cast
from pykernels.ops.quantized.array import QuantizedArray, narrow_bits
from pykernels.ops.quantized.convert import Dequantize, Quantize
from pykernels.ops.quantized.elementwise import Lookup
from pykernels.ops.quantized.formats import BYTES, Quantization
from pykernels.ops.quantized.ranges import fit_quantization


@operator_cache
def _program(kind: type[Op], *attributes: Any) -> Op:
    return kind(*attributes)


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
    if isinstance(x, QuantizedArray):
        raise DTypeError("quantize: the input is already quantized; use requantize")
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
    program = _program(Quantize, q.dtype, q.axis, q.block_size, narrow_bits(q))
    codes = program(x, q.scale, q.zero_point, out=out and out.values)
    return out or QuantizedArray.of_result(codes, q)


def dequantize(x: Any, dtype: Any = F32, *, out: Any = None) -> Any:
    """`(code - zero_point) * scale`, as float32 or float16."""
    if dtype not in (F32, F16):
        raise DTypeError(f"dequantize: dtype is {dtype!r}; expected float32 or float16")
    if isinstance(x, Traced) and x.dtype.kind == "f":
        return record(Cast(np.dtype(dtype)), x)  # a compiled function gets its quantized inputs as floats
    if not isinstance(x, QuantizedArray):
        raise DTypeError(f"dequantize: the input is {type(x).__name__}; expected a QuantizedArray")
    q = x.quantization
    program = _program(Dequantize, np.dtype(dtype), q.axis, q.block_size, narrow_bits(q))
    return program(x.values, q.scale, q.zero_point, out=out)


def requantize(
    x: Any,
    scale: Any = None,
    zero_point: Any = 0,
    dtype: Any = "int8",
    *,
    axis: int = 0,
    block_size: int = 0,
    out: Any = None,
) -> QuantizedArray:
    """`quantize(dequantize(x), ...)` in one call. Give a scale, a whole Quantization, or `out`."""
    if (scale is None) == (out is None) or not isinstance(out, QuantizedArray | None):
        raise DTypeError("requantize: expected either a scale, or a QuantizedArray as out")
    if not isinstance(x, QuantizedArray | Traced):
        raise DTypeError(f"requantize: the input is {type(x).__name__}; expected a QuantizedArray")
    if out is None and not isinstance(scale, Quantization):
        scale = Quantization(scale, zero_point, dtype, axis=axis, block_size=block_size)
    result: QuantizedArray = _same_values()(x, out=out or scale)
    return result


@cache
def _same_values() -> Compiled:
    return operator_for(lambda x: x)


def lookup(x: Any, table: Any, *, out: Any = None) -> Any:
    """`table[code]` for 8-bit codes and 256 entries of int8 or uint8. Negative codes count from the end.

    The result is a QuantizedArray if the table is one, and otherwise plain codes.
    """
    x, entries, target = (y.values if isinstance(y, QuantizedArray) else y for y in (x, table, out))
    entries = as_array(entries, "lookup: table")
    if entries.dtype not in BYTES:
        raise DTypeError(f"lookup: table has dtype {entries.dtype}; expected int8 or uint8")
    if entries.shape != (256,):
        raise ArgumentError(f"lookup: table has shape {entries.shape}; expected (256,)")
    codes = _program(Lookup, entries.tobytes(), entries.dtype)(x, out=target)
    if out is None and isinstance(table, QuantizedArray):
        return QuantizedArray(codes, table.quantization)
    return codes if out is None else out
