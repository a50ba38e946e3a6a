"""What operators on codes have in common."""

from dataclasses import dataclass

from pykernels.graph.arrays import F32
from pykernels.graph.ir import Value, apply
from pykernels.graph.op import Op, Spec
from pykernels.ops.quantized.coding import Coding


@dataclass(frozen=True)
class CodeOperator(Op):
    """Quantize(op(Dequantize(x), ...)) in integer arithmetic. `op` is a float operator with no epilogue."""

    op: Op
    sources: tuple[Coding, ...]
    target: Coding

    @property
    def label(self) -> str:
        return f"quantized {self.op.label}"

    def applies(self, *inputs: Spec) -> bool:
        """Whether the integer form suits these shapes and scales."""
        raise NotImplementedError

    def infer(self, *inputs: Spec) -> Spec:
        return Spec(self.op.infer(*(Spec(x.shape, F32) for x in inputs)).shape, self.target.dtype)

    def expand(self, *inputs: Value) -> Value | None:
        specs = [x.spec for x in inputs if x.spec]
        if 0 in self.infer(*specs).shape or self.applies(*specs):
            return None
        floats = (source.dequantized(x) for source, x in zip(self.sources, inputs, strict=True))
        return self.target.quantized(apply(self.op, *floats))
