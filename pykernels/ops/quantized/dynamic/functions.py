"""The public dynamic quantizer."""

from typing import Any

from pykernels.errors import DTypeError
from pykernels.graph.traced_programs import operator_cache
from pykernels.ops.quantized.dynamic.activations import DynamicQuantize
from pykernels.ops.quantized.formats import parse_code_type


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
