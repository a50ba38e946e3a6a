"""The public conversions between floats and codes."""

from typing import Any

import numpy as np

from pykernels.errors import ArgumentError, DTypeError, UnsupportedError
from pykernels.ir import F16, F32, F64, Op, Spec, Traced, as_array, converted, kind_of_result, record
from pykernels.lowering import Cast
from pykernels.ops.elementwise.codes import Lookup
from pykernels.program import Compiled, operator_cache, operator_for
from pykernels.quantization import (
    BYTES,
    Dequantize,
    DynamicQuantize,
    Quantization,
    Quantize,
    QuantizedArray,
    as_quantization,
    check_codes,
    code_range,
    fit_quantization,
    parse_code_type,
    target_of,
)
from pykernels.registry import until_plugins_change


@operator_cache
def _program(kind: type[Op], *attributes: Any) -> Op:
    return kind(*attributes)


def quantize(
    x: Any,
    scale: Any = None,
    zero_point: Any = None,
    dtype: Any = None,
    *,
    axis: int | None = None,
    block_size: int = 0,
    symmetric: bool = False,
    out: Any = None,
) -> QuantizedArray:
    """`clip(rint(x / scale) + zero_point)`. `scale` may be a whole Quantization. The default type is int8.

    Without a scale, the range of `x` decides: as a whole, for each index of `axis`, or for each block along
    it. `symmetric` then puts zero in the middle of the codes. A QuantizedArray as `out` brings its own
    quantization.
    """
    if isinstance(x, QuantizedArray):
        raise DTypeError("quantize: the input is already quantized; use requantize")
    if not isinstance(x, Traced):
        x = as_array(x, "quantize: the input")
        is_single = x.dtype is F32 or np.can_cast(x.dtype, F32) or (scale is None and out is None)
        x = converted(x, F16 if x.dtype == F16 else F32 if is_single else F64)
    if scale is not None or out is not None:
        if symmetric:
            raise ArgumentError("quantize: symmetric is for choosing a scale, and one was given")
        axis = axis if axis is not None else -1 if block_size else 0
        scale = scale if out is None else _of_out("quantize", scale, out)
        q = as_quantization(scale, zero_point, dtype, axis, block_size)
    elif zero_point is not None:
        raise ArgumentError("quantize: a zero point was given without a scale")
    elif isinstance(x, Traced):
        raise UnsupportedError("quantize: a traced value has no range; pass a scale")
    else:
        q = fit_quantization(x, "int8" if dtype is None else dtype, axis, block_size, symmetric)
    place = out if type(out) is QuantizedArray else None
    codes = _program(Quantize, q.dtype, *q.layout).apply((x, q.scale, q.zero_point), place and place.values)
    return place or QuantizedArray.of_result(codes, q)


def _of_out(what: str, scale: Any, out: Any) -> Quantization:
    if scale is not None or not isinstance(out, QuantizedArray | Quantization):
        raise DTypeError(
            f"{what}: out must be a QuantizedArray or a Quantization, and takes the place of a scale"
        )
    return out if isinstance(out, Quantization) else out.quantization


def dequantize(x: Any, dtype: Any = F32, *, out: Any = None) -> Any:
    """`(code - zero_point) * scale`, as float32 or float16."""
    if isinstance(dtype, np.ndarray) or dtype not in (F32, F16):
        raise DTypeError(f"dequantize: dtype is {dtype!r}; expected float32 or float16")
    if isinstance(x, Traced) and x.dtype.kind == "f":
        return record(Cast(np.dtype(dtype)), x)  # a compiled function gets its quantized inputs as floats
    if not isinstance(x, QuantizedArray):
        raise DTypeError(f"dequantize: the input is {type(x).__name__}; expected a QuantizedArray")
    q = x.quantization
    return _program(Dequantize, np.dtype(dtype), *q.layout).apply((x.values, q.scale, q.zero_point), out)


def requantize(
    x: Any,
    scale: Any = None,
    zero_point: Any = None,
    dtype: Any = None,
    *,
    axis: int = 0,
    block_size: int = 0,
    out: Any = None,
) -> QuantizedArray:
    """`quantize(dequantize(x), ...)` in one call. Give a scale, a whole Quantization, or `out`."""
    if not isinstance(x, QuantizedArray | Traced):
        raise DTypeError(f"requantize: the input is {type(x).__name__}; expected a QuantizedArray")
    if scale is None and out is None:
        raise DTypeError("requantize: expected either a scale or out")
    scale = scale if out is None else _of_out("requantize", scale, out)
    q = as_quantization(scale, zero_point, dtype, axis, block_size)
    result: QuantizedArray = _same_values().apply((x,), out or q)
    return result


@until_plugins_change
def _same_values() -> Compiled:
    return operator_for(lambda x: x)


def lookup(x: Any, table: Any, *, out: Any = None) -> Any:
    """`table[code]` for 8-bit codes and 256 entries of int8 or uint8. Negative codes count from the end.

    The result is a QuantizedArray if the table or `out` says what its codes mean, and otherwise plain codes.
    """
    meaning = target_of(out) or target_of(table)
    entries = as_array(table.values if isinstance(table, QuantizedArray) else table, "lookup: table")
    if entries.dtype not in BYTES:
        raise DTypeError(f"lookup: table has dtype {entries.dtype}; expected int8 or uint8")
    if entries.shape != (256,):
        raise ArgumentError(f"lookup: table has shape {entries.shape}; expected (256,)")
    if isinstance(table, QuantizedArray) and (table.scale.ndim or table.quantization != meaning):
        raise ArgumentError(f"lookup: table has {table.quantization}; expected one scale, the same as out's")
    if meaning and meaning.bits < 8:
        check_codes(entries, *code_range(meaning.dtype, meaning.bits), "lookup: an entry")
    place = out.values if isinstance(out, QuantizedArray) else None if isinstance(out, Quantization) else out
    codes = _program(Lookup, entries.tobytes(), entries.dtype).apply((_codes_of(x),), place)
    return out if place is not None else QuantizedArray(codes, meaning) if meaning else codes


def _codes_of(x: Any) -> Any:
    """A compiled function gets its quantized inputs as floats, whose codes lie one node back."""
    if isinstance(x, Traced) and x.value.producer and isinstance(x.value.op, Dequantize):
        codes = x.value.producer.inputs[0]
        assert codes
        assert codes.dtype
        return kind_of_result([x])(codes, codes.spec or Spec(x.spec.shape, codes.dtype))
    return x.values if isinstance(x, QuantizedArray) else x


@operator_cache
def _by_rows(dtype: Any) -> DynamicQuantize:
    codes, bits = parse_code_type(dtype)
    if bits != 8:
        raise DTypeError(f"dynamic_quantize: dtype is {dtype!r}; expected int8 or uint8")
    return DynamicQuantize(-1, codes)


def dynamic_quantize(x: Any, dtype: Any = "int8", *, out: Any = None) -> Any:
    """Quantizes each row, along the last axis, by its own range. Gives (codes, scale, zero_point).

    The last two are [..., 1], so that `(codes - zero_point) * scale` is about `x`. A row that holds NaN or
    infinity gets a scale of NaN.
    """
    return _by_rows(dtype)(x, out=out)
