"""The base of the operators that hold weights."""

from copy import copy
from dataclasses import fields
from functools import cached_property
from typing import Any, Self

import numpy as np

from pykernels.errors import ArgumentError
from pykernels.ir import F16, F32, Options, Traced, as_weight, pickled, record
from pykernels.lowering import cast_traced
from pykernels.native.memory import DType
from pykernels.ops.gemm.op import Weighted
from pykernels.ops.gemm.weights import as_given, quantize_weight, record_codes
from pykernels.program import OPERATOR_WORKSPACES, TracedProgram, parse_options
from pykernels.quantization import QuantizedArray

HELD_ELSEWHERE = {"weight", "bias", "weights", "block_size", *(field.name for field in fields(Options))}


class Layer(TracedProgram):
    """Takes its own copy of the weights. It computes in f16 if they are f16 and f16 holds the input, and
    otherwise in f32.

    With quantized weights, the result is f16 if the input is.
    """

    _parameters: dict[str, Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        """Keeps the parameters for pickling. The weights are read back from the layer's own copy."""
        layer = super().__new__(cls)
        layer._parameters = {
            name: copy(value) if isinstance(value, list | np.ndarray) else value
            for name, value in kwargs.items()
            if name not in HELD_ELSEWHERE
        }
        return layer

    def __init__(
        self, op: Weighted, weight: Any, weight_axes: str, bias: Any, options: dict[str, Any]
    ) -> None:
        """`weight_axes` names the weight's axes, as in "O, I".

        Beside those of `pk.load`, the options are `weights` and `block_size`, which quantize the weight.
        """
        code_type, block_size = options.pop("weights", None), options.pop("block_size", None)
        super().__init__(parse_options(options), OPERATOR_WORKSPACES)
        name = type(self).__name__
        if not isinstance(weight, QuantizedArray):
            weight = as_weight(weight, f"{name}: weight")
        if weight.ndim != weight_axes.count(",") + 1:
            raise ArgumentError(f"{name}: weight has shape {weight.shape}; expected [{weight_axes}]")
        if code_type is not None or block_size is not None:
            weight = quantize_weight(name, weight, code_type, block_size)
        self.op, self.dtype = op, F16 if weight.dtype == F16 else F32
        self._is_quantized = isinstance(weight, QuantizedArray)
        self.weight = self._constant(weight, f"{name}: weight", self.dtype)
        self.bias = None if bias is None else self._constant(bias, f"{name}: bias", F32)
        if self.bias is not None and self.bias.spec.shape != weight.shape[:1]:
            raise ArgumentError(f"{name}: bias has shape {self.bias.spec.shape}; expected {weight.shape[:1]}")

    def __reduce__(self) -> tuple[Any, ...]:
        weight, bias = as_given(self.weight), None if self.bias is None else as_given(self.bias)
        return pickled(type(self).__name__, weight, bias, options=self.options, **self._parameters)

    def _constant(self, data: Any, what: str, dtype: DType) -> Traced:
        """Codes stay codes, behind a conversion that the rewrites fuse."""
        if not isinstance(data, QuantizedArray):
            return Traced.constant(data, what, dtype)
        return record_codes(data, dtype)

    def input_dtype(self, position: int, given: DType) -> DType:
        is_half = given == F16 if self._is_quantized else self.dtype == F16 and np.can_cast(given, F16)
        return F16 if is_half else F32

    @cached_property
    def _wide_weight(self) -> Traced:
        """Made once, so that plans share what is packed from it."""
        return self.weight if self.dtype == F32 else Traced.constant(self.weight.spec.data, dtype=F32)

    def record(self, *inputs: Any) -> Any:
        if len(inputs) != 1:
            raise ArgumentError(f"{type(self).__name__}: {len(inputs)} inputs were given; expected 1")
        dtype = self.input_dtype(0, inputs[0].dtype)
        weight = self.weight if dtype == F16 else self._wide_weight
        bias = None if self.bias is None else cast_traced(self.bias, weight.dtype)
        return cast_traced(record(self.op, cast_traced(inputs[0], weight.dtype), weight, bias, None), dtype)
