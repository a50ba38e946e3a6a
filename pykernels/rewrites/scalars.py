"""Arithmetic with scalars becomes affine maps, which merge with each other and fuse into their producers."""

import math

from pykernels.graph.ir import Node, Value, apply
from pykernels.graph.rewriting import Editor, Stage, rewrite
from pykernels.ops.elementwise.binary import Binary
from pykernels.ops.linear.matmul_op import MatMul
from pykernels.ops.unary_op import Unary
from pykernels.ops.weighted import Weighted
from pykernels.rewrites.spelling import Affine, as_affine, inputs_of

MAX_DISTANCE = 12
MAX_MERGED = 2.0**20  # beyond this, a shift rounds its input, and (x + c) - c may be meant to


def _is_inexact(value: Value) -> bool:
    """Whether it follows a sum of products, so that its last bit already depends on the kernel.

    Elsewhere rounding must stay as written: floor(size / 49) is not floor(size * (1 / 49)).
    """
    for _ in range(MAX_DISTANCE):
        if isinstance(value.op, Weighted | MatMul):
            return True
        if not (earlier := [x for x in inputs_of(value) if x.data is None]):
            return False
        value = earlier[0]
    return False


def _apply(form: Affine) -> Value:
    return apply(Unary("affine", (form.scale, form.shift)), form.x)


@rewrite(Stage.SIMPLIFY, Binary)
def scalar_to_affine(editor: Editor, node: Node) -> Value | None:
    assert isinstance(node.op, Binary)
    if (form := as_affine(node.outputs[0])) is None or not math.isfinite(form.scale + form.shift):
        return None
    is_exact = node.op.function != "divide" or abs(math.frexp(form.scale)[0]) == 0.5
    return _apply(form) if is_exact or _is_inexact(form.x) else None


@rewrite(Stage.SIMPLIFY, Unary)
def merge_affine_maps(editor: Editor, node: Node) -> Value | None:
    outer = as_affine(node.outputs[0])
    if not (outer and isinstance(outer.x.op, Unary) and (inner := as_affine(outer.x))):
        return None
    merged = outer.after(inner)
    is_tame = max(map(abs, (*inner[1:], *outer[1:]))) < MAX_MERGED and abs(merged.scale) > 1 / MAX_MERGED
    return _apply(merged) if is_tame and editor.is_private(outer.x) and _is_inexact(inner.x) else None
