"""Quantized arrays, and the public conversions between them and floats."""

from pykernels.ops.conversion.functions import dequantize, dynamic_quantize, lookup, quantize, requantize
from pykernels.quantization import Quantization, QuantizedArray

__all__ = [
    "Quantization",
    "QuantizedArray",
    "dequantize",
    "dynamic_quantize",
    "lookup",
    "quantize",
    "requantize",
]
