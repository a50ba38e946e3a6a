"""Arithmetic with scalars becomes affine maps, which merge with each other and fuse into their producers."""

import math

from pykernels.ir import Editor, Node, Stage, Value, apply, rewrite
from pykernels.ops.elementwise.binary import Binary
from pykernels.ops.unary.op import Unary
from pykernels.rewrites.exactness import is_power_of_two, may_reorder
from pykernels.rewrites.patterns import Affine, as_affine


def _apply(form: Affine) -> Value:
    return apply(Unary("affine", (form.scale, form.shift)), form.x)


@rewrite(Stage.SIMPLIFY, Binary)
def scalar_to_affine(editor: Editor, node: Node) -> Value | None:
    assert isinstance(node.op, Binary)
    y = node.outputs[0]
    if (form := as_affine(y)) is None or not math.isfinite(form.scale + form.shift):
        return None
    is_exact = node.op.function != "divide" or is_power_of_two(form.scale)
    return _apply(form) if is_exact or may_reorder(editor, form.x, y) else None


@rewrite(Stage.SIMPLIFY, Unary)
def merge_affine_maps(editor: Editor, node: Node) -> Value | None:
    y = node.outputs[0]
    outer = as_affine(y)
    if not (outer and isinstance(outer.x.op, Unary) and (inner := as_affine(outer.x))):
        return None
    merged = outer.after(inner)
    if merged and editor.is_private(outer.x) and may_reorder(editor, inner.x, y):
        return _apply(merged)
    return None
