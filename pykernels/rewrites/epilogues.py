"""Moves residual adds and activations into the operators that produce their inputs."""

from pykernels.graph.ir import Node, Value, apply
from pykernels.graph.rewriting import Editor, Stage, rewrite
from pykernels.ops.elementwise.binary import Binary
from pykernels.ops.epilogue import Epilogue, WithEpilogue
from pykernels.ops.unary_op import Unary
from pykernels.ops.weighted import Weighted


@rewrite(Stage.FUSE, Unary)
def fuse_activation(editor: Editor, node: Node) -> Value | None:
    unary, source = node.op, node.inputs[0]
    assert isinstance(unary, Unary)
    if not (
        source and source.producer and isinstance(op := source.op, WithEpilogue) and editor.is_private(source)
    ):
        return None
    if op.epilogue.activation or (source.dtype is not None and source.dtype.kind != "f"):
        return None
    if unary.function == "clamp":
        low, high = (min(max(bound, unary.params[0]), unary.params[1]) for bound in op.epilogue[:2])
        return apply(op.with_epilogue(Epilogue(low, high)), *source.producer.inputs)
    if op.takes_activation:
        return apply(op.with_epilogue(op.epilogue._replace(activation=unary)), *source.producer.inputs)
    return None


@rewrite(Stage.FUSE, Binary)
def fuse_residual(editor: Editor, node: Node) -> Value | None:
    add = node.op
    assert isinstance(add, Binary)
    if add.function != "add":
        return None
    for main, residual in (node.inputs, node.inputs[::-1]):
        if not (main and main.producer and isinstance(op := main.op, Weighted) and editor.is_private(main)):
            continue
        *operands, earlier_residual = main.producer.inputs
        is_plain = op.takes_residual and op.epilogue == Epilogue() and earlier_residual is None
        if is_plain and residual and residual.data is None:
            return apply(op.with_epilogue(add.epilogue), *operands, residual)
    return None
