"""The operators whose outputs are some of their inputs' values, so that they can run on codes as they are."""

from pykernels.graph.ir import Node
from pykernels.ops.elementwise.binary import Binary
from pykernels.ops.epilogue import Epilogue
from pykernels.ops.movement.assembly import Concatenate, Tile
from pykernels.ops.movement.indexing import Indexed
from pykernels.ops.movement.padding import Pad
from pykernels.ops.movement.shuffles import Shuffle
from pykernels.ops.movement.views import Broadcast, Reshape, Slice, Split, Transpose
from pykernels.ops.pooling.op import Pool
from pykernels.ops.reduction.op import Reduce
from pykernels.ops.resize.op import Resize

REORDERING = (Transpose, Reshape, Shuffle, Concatenate)  # they keep every value, once
MOVING = (*REORDERING, Slice, Split, Broadcast, Tile, Indexed)


def selected_inputs(node: Node) -> int:
    """How many of the first inputs a node only selects from. It may add zeros, which all codes hold."""
    op = node.op
    if isinstance(op, Binary):
        return 2 * (op.function in ("minimum", "maximum") and op.epilogue == Epilogue())
    selects = (
        isinstance(op, MOVING)
        or (isinstance(op, Pad) and op.value == 0)
        or (isinstance(op, Pool) and op.mode == "max")
        or (isinstance(op, Reduce) and op.function in ("min", "max"))
        or (isinstance(op, Resize) and op.sampling.mode == "nearest" and op.regions is None)
    )
    return len(node.inputs) if isinstance(op, Concatenate) else int(selects)
