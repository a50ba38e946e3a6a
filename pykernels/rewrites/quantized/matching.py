"""Reads the conversions around a float operator."""

from typing import NamedTuple

import numpy as np

from pykernels.ir import F32, Editor, Node, Op, Value
from pykernels.native.memory import Array
from pykernels.ops.unary.epilogue import Epilogue, WithEpilogue
from pykernels.ops.unary.op import Unary
from pykernels.quantization import BYTES, Coding, Conversion, Dequantize, Quantize


class Converted(NamedTuple):
    """A Quantize or Dequantize node whose parameters are constants."""

    op: Conversion
    x: Value
    scale: Array
    zero_point: Array  # of the codes' type

    @property
    def is_per_tensor(self) -> bool:
        return self.scale.size == 1 == self.zero_point.size

    @property
    def coding(self) -> Coding | None:
        """None unless it has one ordinary scale, on 8-bit codes."""
        if not self.is_per_tensor or self.zero_point.dtype not in BYTES or self.op.bits not in (None, 8):
            return None
        scale, limits = self.scale.item(), np.finfo(F32)
        is_ordinary = float(limits.tiny) <= scale <= float(limits.max)
        return Coding.of(scale, self.zero_point.item(), self.zero_point.dtype) if is_ordinary else None


def converted(value: Value | None, kind: type[Conversion]) -> Converted | None:
    if not (value and value.producer and isinstance(op := value.op, kind)):
        return None
    x, scale, zero_point = value.producer.inputs
    assert x and scale
    dtype = op.dtype if kind is Quantize else (zero_point or x).dtype
    if dtype is None or scale.data is None or scale.data.dtype.kind != "f":
        return None
    zeros = np.zeros((), dtype) if zero_point is None else zero_point.data
    return Converted(op, x, scale.data, zeros) if zeros is not None and zeros.dtype == dtype else None


def source_of(value: Value | None) -> tuple[Value, Coding] | None:
    """The codes behind an f32 value, and their coding."""
    found = converted(value, Dequantize)
    return (found.x, coding) if found and found.op.dtype == F32 and (coding := found.coding) else None


def target_of(editor: Editor, quantize: Node) -> tuple[Node, Op, Coding] | None:
    """The node that a Quantize alone reads, its operator, and the target. Clamps move into the target."""
    found = converted(quantize.outputs[0], Quantize)
    if not (found and (target := found.coding)):
        return None
    value: Value | None = found.x
    while value and (node := value.producer) and editor.is_private(value):
        op = node.op
        if isinstance(op, Unary) and op.function == "clamp":
            value, target = node.inputs[0], target.clamped(*op.params)
        elif not isinstance(op, WithEpilogue):
            return node, op, target
        elif op.epilogue.activation:
            return None
        else:
            return node, op.with_epilogue(Epilogue()), target.clamped(*op.epilogue[:2])
    return None
