"""Makes linear layers of matrix products, so that they get all that layers do."""

from pykernels.ir import Editor, Node, Stage, Value, apply, constant, rewrite
from pykernels.ops.linear.matmul_op import MatMul
from pykernels.ops.linear.op import Linear


@rewrite(Stage.SIMPLIFY, MatMul)
def matmul_as_linear(editor: Editor, node: Node) -> Value | None:
    op, (a, b) = node.op, node.inputs
    assert isinstance(op, MatMul)
    if b is None or b.data is None or b.data.ndim != 2 or b.data.dtype.kind != "f":
        return None
    return apply(Linear(epilogue=op.epilogue), a, constant(b.data.T, b.name), None, None)
