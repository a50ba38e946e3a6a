"""The base of the operators that hold weights."""

from typing import Any, ClassVar

from pykernels.errors import ArgumentError
from pykernels.graph.arrays import F16, F32
from pykernels.graph.options import Options
from pykernels.graph.traced_programs import OPERATOR_WORKSPACES, TracedProgram
from pykernels.graph.tracing import Traced, record
from pykernels.native.memory import DType
from pykernels.ops.checks import flavor
from pykernels.ops.elementwise.cast import cast_traced
from pykernels.ops.quantized.array import QuantizedArray
from pykernels.ops.quantized.dynamic.weights import as_given, quantize_weight, record_codes
from pykernels.ops.sparse.weights import as_weight
from pykernels.ops.weighted import Weighted
from pykernels.registry.selection import shortlist


class Layer(TracedProgram):
    """Takes its own copy of the weights. It computes in f16 if they are f16, and otherwise in f32."""

    families: ClassVar[tuple[str, ...]] = ("gemm",)  # of the kernels that it may use

    def __init__(
        self, op: Weighted, weight: Any, weight_axes: str, bias: Any, options: dict[str, Any]
    ) -> None:
        """`weight_axes` names the weight's axes, as in "O, I".

        Beside those of `pk.load`, the options are `weights` and `block_size`, which quantize the weight.
        """
        code_type, block_size = options.pop("weights", None), options.pop("block_size", None)
        name, parsed = type(self).__name__, Options.parse(options)
        if not isinstance(weight, QuantizedArray):
            weight = as_weight(weight, f"{name}: weight")
        if weight.ndim != weight_axes.count(",") + 1:
            raise ArgumentError(f"{name}: weight has shape {weight.shape}; expected [{weight_axes}]")
        dtype = F16 if weight.dtype == F16 else F32
        if code_type is not None or block_size is not None:
            weight = quantize_weight(name, weight, code_type, block_size)
        self.__setstate__((op, dtype, weight, bias, parsed))

    def __getstate__(self) -> tuple[Any, ...]:
        """What it was made from, without its plans and packed weights."""
        bias = None if self.bias is None else as_given(self.bias)
        return self.op, self.dtype, as_given(self.weight), bias, self.options

    def __setstate__(self, state: tuple[Weighted, DType, Any, Any, Options]) -> None:
        self.op, self.dtype, weight, bias, options = state
        super().__init__(options, OPERATOR_WORKSPACES)
        name = type(self).__name__
        self.weight = self._constant(weight, f"{name}: weight")
        self.bias = None if bias is None else self._constant(bias, f"{name}: bias")
        if self.bias is not None and self.bias.spec.shape != weight.shape[:1]:
            raise ArgumentError(f"{name}: bias has shape {self.bias.spec.shape}; expected {weight.shape[:1]}")
        # The kernels that suit this hardware, and why the rest do not. Each shape picks among them.
        contracts = [f"{family}.{flavor(self.dtype)}" for family in self.families]
        self.candidates = {
            contract: shortlist(self.registry, contract, self.options.cpu()) for contract in contracts
        }

    def _constant(self, data: Any, what: str) -> Traced:
        """Codes stay codes, behind a conversion that the rewrites fuse."""
        if not isinstance(data, QuantizedArray):
            return Traced.constant(data, what, self.dtype)
        return record_codes(data, self.dtype)

    def input_dtype(self, position: int, given: DType) -> DType:
        return self.dtype

    def record(self, *inputs: Any) -> Any:
        if len(inputs) != 1:
            raise ArgumentError(f"{type(self).__name__}: {len(inputs)} inputs were given; expected 1")
        return record(self.op, cast_traced(inputs[0], self.dtype), self.weight, self.bias, None)
