"""Quantized operators."""

from pykernels.ops.quantized import calls
from pykernels.ops.quantized.array import QuantizedArray
from pykernels.ops.quantized.dynamic.functions import dynamic_quantize
from pykernels.ops.quantized.formats import Quantization
from pykernels.ops.quantized.functions import dequantize, lookup, quantize, requantize

__all__ = [
    "Quantization",
    "QuantizedArray",
    "dequantize",
    "dynamic_quantize",
    "lookup",
    "quantize",
    "requantize",
]

calls.take_over_calls(Quantization, QuantizedArray)
