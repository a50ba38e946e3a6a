"""Where a rewrite may round differently from the graph as written.

floor(41 / 41) is 1, but floor(41 * (1 / 41)) is 0. So arithmetic is reordered only on values whose last bit
already depends on the kernel. Even those can be exact in places, as where a sigmoid saturates, so they are
also left alone ahead of a step function, which turns the last bit into a whole unit.
"""

import math

import numpy as np

from pykernels.ir import Editor, Node, Op, Value, are_round
from pykernels.lowering import Cast
from pykernels.native.memory import Array
from pykernels.ops.elementwise.binary import DEFINITIONS, Binary
from pykernels.ops.elementwise.fused import Fused
from pykernels.ops.elementwise.ternary import MultiplyAdd
from pykernels.ops.gemm.op import Weighted, WeightOnlyProduct
from pykernels.ops.linear.matmul_op import MatMul
from pykernels.ops.movement.shuffles import Shuffle
from pykernels.ops.movement.views import Slice, Split, Transpose
from pykernels.ops.normalization.norm_op import LayerNorm
from pykernels.ops.normalization.softmax_op import Softmax
from pykernels.ops.pooling.op import Pool
from pykernels.ops.reduction.op import Reduce
from pykernels.ops.resize.op import Resize
from pykernels.ops.unary.epilogue import WithEpilogue
from pykernels.ops.unary.op import Unary
from pykernels.quantization import Dequantize

MAX_VISITS = 32
ROUNDINGS = {"ceil", "floor", "round", "trunc", "floor_divide", "mod", "fmod"}
TESTS = {name for name, definition in DEFINITIONS.items() if definition.is_test}
STEP_FUNCTIONS = ROUNDINGS | TESTS | {"sign", "thresholded_relu"}
ARITHMETIC = ("add", "subtract", "multiply", "divide", "prelu")
COMBINING = (Binary, MatMul, MultiplyAdd, Weighted)
FOLLOWING_FIRST_INPUT = (LayerNorm, Pool, Reduce, Resize, Shuffle, Slice, Softmax, Split, Transpose, Unary)


def is_power_of_two(numbers: Array | float) -> bool:
    """Whether multiplying by each of them is exact."""
    return bool((abs(np.frexp(numbers)[0]) == 0.5).all())


def rounds_products(node: Node) -> bool:
    """Whether it is a layer with weights of many digits, as training leaves them."""
    if isinstance(node.op, WeightOnlyProduct):
        return True
    weight = node.inputs[1] if isinstance(node.op, Weighted) else None
    if weight and weight.producer and isinstance(weight.op, Dequantize):
        weight = weight.producer.inputs[1]  # the scale
    return weight is not None and weight.data is not None and not are_round(weight.data)


def parts_of(op: Op) -> list[Op]:
    """The operators that were fused into `op`, in the order in which they run."""
    if isinstance(op, Fused):
        return [part for link in op.links for part in parts_of(link.op)]
    return [op, *op.epilogue.unary_ops()] if isinstance(op, WithEpilogue) else [op]


def _is_step(op: Op) -> bool:
    if isinstance(op, Cast):
        return op.dtype.kind != "f"
    return isinstance(op, Unary | Binary) and op.function in STEP_FUNCTIONS


def _carries_error(op: Op) -> bool:
    """Whether an inexact input makes its result inexact. A clamp gives its bounds exactly."""
    if isinstance(op, Unary) and op.function == "clamp":
        return all(abs(bound) in (0, math.inf) for bound in op.params)
    if isinstance(op, Binary):
        return op.function in ARITHMETIC
    is_reshape = op.label == "Reshape"  # importers have their own, which wait for the input's shape
    return is_reshape or (isinstance(op, COMBINING + FOLLOWING_FIRST_INPUT) and not _is_step(op))


def is_inexact(value: Value) -> bool:
    """Whether it follows from a sum of rounded products."""
    nodes = [value.producer] if value.producer else []
    for node in nodes:
        if not all(map(_carries_error, parts_of(node.op))):
            continue
        if rounds_products(node):
            return True
        if len(nodes) < MAX_VISITS:
            sources = node.inputs if isinstance(node.op, COMBINING) else node.inputs[:1]
            nodes += [x.producer for x in sources if x and x.producer and x.producer not in nodes]
    return False


def feeds_step(editor: Editor, value: Value) -> bool:
    """Whether a step function sees it before any layer has rounded it."""
    if value.op and any(map(_is_step, parts_of(value.op))):
        return True
    nodes = list(editor.readers(value))
    for node in nodes:
        if rounds_products(node):
            continue
        if any(map(_is_step, parts_of(node.op))):
            return True
        for y in node.outputs:
            if len(nodes) < MAX_VISITS and (y.dtype is None or y.dtype.kind == "f"):
                nodes += [reader for reader in editor.readers(y) if reader not in nodes]
    return False


def may_reorder(editor: Editor, x: Value, y: Value) -> bool:
    """Whether the arithmetic that leads from `x` to `y` may be regrouped."""
    return is_inexact(x) and not feeds_step(editor, y)


def may_approximate(editor: Editor, x: Value, y: Value) -> bool:
    """Whether one kernel may stand for a function that rounds nearly every result, such as a softmax."""
    return not feeds_step(editor, y) or is_inexact(x)
