"""Products of one input with several weights, such as attention's projections, become one product."""

from collections.abc import Sequence

import numpy as np

from pykernels.graph.ir import Node, Value, apply, constant
from pykernels.graph.rewriting import Editor, Stage, rewrite
from pykernels.native.memory import Array
from pykernels.ops.elementwise.binary import Binary
from pykernels.ops.elementwise.ternary import MultiplyAdd
from pykernels.ops.epilogue import Epilogue
from pykernels.ops.linear.op import Dense
from pykernels.ops.movement.views import Split
from pykernels.ops.unary_op import Unary

# Above this, each product is long enough alone, and joining them would only double the weights in memory.
MAX_JOINED_BYTES = 64 << 20


def is_finished(editor: Editor, node: Node) -> bool:
    """Whether nothing that reads the node's output could still fuse into it."""
    y = node.outputs[0]
    return not (editor.is_private(y) and isinstance(editor.readers(y)[0].op, Unary | Binary | MultiplyAdd))


def share_out(joined: Value, siblings: Sequence[Node], widths: Sequence[int]) -> dict[Node, Value]:
    """Gives each sibling its columns of the joined product."""
    parts = Node(Split(-1, tuple(widths)), [joined]).outputs
    for part, sibling in zip(parts, siblings, strict=True):
        part.dtype, part.rank = sibling.outputs[0].dtype, sibling.outputs[0].rank
    return dict(zip(siblings, parts, strict=True))


def _parameters(node: Node) -> tuple[Array, Array] | None:
    """The constant weight and bias of a Dense that does nothing else."""
    if type(node.op) is not Dense or node.op.epilogue != Epilogue():
        return None
    _, weight, bias, residual = node.inputs
    if residual or weight is None or weight.data is None or weight.rank != 2:
        return None
    offsets = bias.data if bias else np.zeros(len(weight.data), weight.data.dtype)
    is_valid = offsets is not None and (offsets.shape, offsets.dtype) == (weight.data.shape[:1], weight.dtype)
    return (weight.data, offsets) if offsets is not None and is_valid else None


@rewrite(Stage.FUSE, Dense, priority=-10)
def join_projections(editor: Editor, node: Node) -> dict[Node, Value] | None:
    x = node.inputs[0]
    assert x
    found = {
        reader: pair
        for reader in editor.readers(x)
        if reader.inputs[0] is x and (pair := _parameters(reader))
    }
    if len(found) < 2 or node not in found or not all(is_finished(editor, sibling) for sibling in found):
        return None
    weights, biases = zip(*found.values(), strict=True)
    if len({(w.shape[1], w.dtype) for w in weights}) > 1 or sum(w.nbytes for w in weights) > MAX_JOINED_BYTES:
        return None
    joined = apply(Dense(), x, constant(np.concatenate(weights)), constant(np.concatenate(biases)), None)
    return share_out(joined, list(found), [len(weight) for weight in weights])
