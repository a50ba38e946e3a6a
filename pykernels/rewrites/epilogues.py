"""Moves residual adds and activations into the operators that produce their inputs."""

from dataclasses import replace

import numpy as np

from pykernels.ir import Editor, Node, Stage, Value, apply, rewrite
from pykernels.ops.elementwise.binary import Binary
from pykernels.ops.gemm.op import Weighted
from pykernels.ops.unary.epilogue import Epilogue, WithEpilogue
from pykernels.ops.unary.op import Unary
from pykernels.rewrites.exactness import may_reorder


@rewrite(Stage.FUSE, Unary)
def fuse_activation(editor: Editor, node: Node) -> Value | None:
    unary, source = node.op, node.inputs[0]
    assert isinstance(unary, Unary)
    if not (
        source and source.producer and isinstance(op := source.op, WithEpilogue) and editor.is_private(source)
    ):
        return None
    if not isinstance(op, Weighted) and source.dtype not in (np.float16, np.float32):
        return None  # kernels take an epilogue's numbers as float32
    skips_rounding = source.dtype == np.float16 and op.epilogue.activation
    if skips_rounding and not may_reorder(editor, source, node.outputs[0]):
        return None
    epilogue = op.epilogue.then(unary, clamp_only=not op.takes_activation)
    return epilogue and apply(op.with_epilogue(epilogue), *source.producer.inputs)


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
        would_broadcast = residual and residual.spec and main.spec and residual.spec.shape != main.spec.shape
        if is_plain and residual and residual.data is None and not would_broadcast:
            return apply(op.with_epilogue(add.epilogue), *operands, residual)
    return None


# Rewrites that need shapes bring new pairs of nodes together.
fuse_exposed_activation = replace(
    fuse_activation, name="fuse_exposed_activation", stage=Stage.SHAPED, any_device=True
)
fuse_exposed_residual = replace(
    fuse_residual, name="fuse_exposed_residual", stage=Stage.SHAPED, any_device=True
)
