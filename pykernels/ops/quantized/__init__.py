"""Quantized operators."""

from pykernels.ops.quantized.array import QuantizedArray
from pykernels.ops.quantized.formats import Quantization
from pykernels.ops.quantized.functions import dequantize, quantize

__all__ = ["Quantization", "QuantizedArray", "dequantize", "quantize"]
