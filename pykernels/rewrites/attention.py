"""Finds attention in its spelled-out forms."""

from dataclasses import dataclass

import numpy as np

from pykernels.errors import Error
from pykernels.ir import Editor, Node, Op, Stage, Value, apply, constant, rewrite
from pykernels.ops.elementwise.binary import Binary
from pykernels.ops.elementwise.ternary import Where
from pykernels.ops.linear.matmul_op import MatMul
from pykernels.ops.movement.views import Transpose
from pykernels.ops.normalization.softmax_op import Softmax
from pykernels.ops.reduction.op import Reduce
from pykernels.ops.transformer.attention_op import HIDES, Attention
from pykernels.ops.unary.op import Unary
from pykernels.rewrites.patterns import affine_forms, either_way, inputs_of, is_plain, operands, scalar_beside


def _swap_last_axes(x: Value, rank: int) -> Value:
    return apply(Transpose((*range(rank - 2), rank - 1, rank - 2)), x)


@dataclass(frozen=True)
class LikelyAttention(Op):
    """Attention, unless the shapes turn out to broadcast in a way that only the spelled-out form allows."""

    op: Attention
    axis: int  # of the softmax; it is the last, unless a mask of unknown rank adds axes

    def expand(self, q: Value, k: Value, v: Value, mask: Value | None) -> Value:
        assert q.spec and k.spec and v.spec
        op, zero = self.op, constant(np.zeros((), q.spec.dtype))
        try:
            op.infer(q.spec, k.spec, v.spec, mask.spec if mask else None)
            if q.shape[:-2] == k.shape[:-2] or k.shape[-3] == 1:
                return apply(op, q, k, v, mask)
        except Error:
            pass
        scores = apply(MatMul(), q, _swap_last_axes(k, k.spec.ndim))
        scores = apply(Unary("affine", (op.scale or 1.0, 0.0)), scores)
        if mask and op.only_adds:
            scores = apply(Binary("add"), scores, mask)
        elif mask:
            scores = apply(Where(), apply(Binary("equal"), mask, zero), scores, mask)
        weights = apply(Softmax(self.axis), scores)
        if op.clears_nan:
            weights = apply(Where(), apply(Unary("isnan"), weights), zero, weights)
        elif op.guarded:
            peak = apply(Reduce("max", (-1,), keepdims=True), scores)
            is_blind = apply(Binary("equal"), peak, constant(np.array(-np.inf, q.spec.dtype)))
            weights = apply(Where(), is_blind, zero, weights)
        return apply(MatMul(), weights, v)


def _factors(value: Value) -> list[Value]:
    return inputs_of(value) if isinstance(value.op, MatMul) and is_plain(value) else []


def _unscaled(value: Value) -> tuple[Value, float]:
    *_, form = (form for form in affine_forms(value) if not form.shift and form.scale > 0)
    return form.x, form.scale


def _scalar_beside_rows(value: Value, rows: Value) -> float | None:
    """A mask whose rank is not yet known hides that of the scores, but they have one axis at least."""
    return scalar_beside(value, rows if rows.rank else Value(rank=1))


def _finds_blind_queries(test: Value, weights: Value) -> bool:
    if operands(test, "isnan") == [weights]:
        return True
    for peak, limit in either_way(test, "equal"):
        op, scores = peak.op, inputs_of(weights)[:1]
        if isinstance(op, Reduce) and (op.function, op.axes, op.keepdims) == ("max", (-1,), True) and scores:
            masks = [term for term in operands(scores[0], "add") if not _factors(_unscaled(term)[0])]
            is_mask = inputs_of(peak)[0] in (*scores, *masks)
            return is_mask and _scalar_beside_rows(limit, peak) == -np.inf
    return False


def _without_guard(value: Value) -> Value:
    """The weights, less a step that gives zeros to a query that sees no key."""
    if isinstance(value.op, Where):
        test, zero, weights = inputs_of(value)
        if _scalar_beside_rows(zero, weights) == 0 and _finds_blind_queries(test, weights):
            return weights
    return value


def _maskings(value: Value) -> list[tuple[Value, Value | None]]:
    """The ways to read `value` as scores and a mask. That of a Where replaces the scores that it hides."""
    if not isinstance(value.op, Where):
        return [(value, None), *either_way(value, "add")]
    condition, *sides = inputs_of(value)
    for scores, fill in (sides, sides[::-1]):
        if fill.data is not None and (scalar_beside(fill, scores) or 0) <= float(HIDES):
            zero = constant(np.zeros((), fill.data.dtype))
            mask = apply(Where(), condition, *(zero if side is scores else fill for side in sides))
            return [(scores, mask)]
    return []


@rewrite(Stage.RECOVER, MatMul)
def recover_attention(editor: Editor, node: Node) -> Value | None:
    y = node.outputs[0]
    if y.dtype == np.float64 or not (factors := _factors(y)) or not editor.is_private(factors[0]):
        return None
    weights, v = _without_guard(factors[0]), factors[1]
    if not isinstance(op := weights.op, Softmax) or op.log:
        return None
    (masked,), guarded = inputs_of(weights), weights is not factors[0]
    only_adds = not isinstance(masked.op, Where)
    clears_nan = guarded and bool(operands(inputs_of(factors[0])[0], "isnan"))
    for scaled, mask in _maskings(masked):
        scores, scale = _unscaled(scaled)
        if not (pair := _factors(scores)) or (rank := pair[1].rank or 0) < 2:
            continue
        if op.axis in (-1, (weights.rank or rank) - 1):
            (q, q_scale), (keys, k_scale) = map(_unscaled, pair)
            scale *= q_scale * k_scale
            attention = Attention(scale, guarded=guarded, only_adds=only_adds, clears_nan=clears_nan)
            return apply(LikelyAttention(attention, op.axis), q, _swap_last_axes(keys, rank), v, mask)
    return None
