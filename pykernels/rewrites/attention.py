"""Finds attention in its spelled-out forms."""

from dataclasses import dataclass

import numpy as np

from pykernels.errors import Error
from pykernels.graph.ir import Node, Value, apply, constant
from pykernels.graph.op import Op
from pykernels.graph.rewriting import Editor, Stage, rewrite
from pykernels.ops.elementwise.binary import Binary
from pykernels.ops.elementwise.ternary import Where
from pykernels.ops.epilogue import Epilogue
from pykernels.ops.linear.matmul_op import MatMul
from pykernels.ops.movement.views import Transpose
from pykernels.ops.normalization.softmax_op import Softmax
from pykernels.ops.reduction.op import Reduce
from pykernels.ops.transformer.attention_op import Attention
from pykernels.ops.unary_op import Unary
from pykernels.rewrites.spelling import affine_forms, either_way, inputs_of, operands, scalar_beside

HIDES_ANY_SCORE = -1e30


def _swap_last_axes(x: Value, rank: int) -> Value:
    return apply(Transpose((*range(rank - 2), rank - 1, rank - 2)), x)


@dataclass(frozen=True)
class LikelyAttention(Op):
    """Attention, unless the shapes turn out to broadcast in a way that only the spelled-out form allows."""

    scale: float
    guarded: bool
    fill: float | None  # what replaces the scores where the mask is false; None if the mask is added

    def expand(self, q: Value, k: Value, v: Value, mask: Value | None) -> Value:
        assert q.spec
        assert k.spec
        assert v.spec
        op = Attention(self.scale, guarded=self.guarded)
        try:
            op.infer(q.spec, k.spec, v.spec, mask.spec if mask else None)
        except Error:
            return self._spelled_out(q, k, v, mask)
        has_same_heads = q.spec.shape[:-2] == k.spec.shape[:-2] or k.spec.shape[-3] == 1
        if not has_same_heads or 0 in k.spec.shape:
            return self._spelled_out(q, k, v, mask)
        y = apply(op, q, k, v, mask)
        if mask is None or self.fill in (None, -np.inf):
            return y
        if mask.data is not None and np.atleast_1d(mask.data).any(-1).all():
            return y
        # A finite fill makes a query that sees no key weigh all of them alike.
        sees_a_key = apply(Reduce("any", (-1,), keepdims=True), mask) if mask.rank else mask
        return apply(Where(), sees_a_key, y, apply(Reduce("mean", (-2,), keepdims=True), v))

    def _spelled_out(self, q: Value, k: Value, v: Value, mask: Value | None) -> Value:
        def number(value: float) -> Value:
            return constant(np.array(value, q.dtype))

        scores = apply(MatMul(), q, _swap_last_axes(k, k.rank or 0))
        scores = apply(Unary("affine", (self.scale, 0.0)), scores)
        if self.fill is not None:
            scores = apply(Where(), mask, scores, number(self.fill))
        elif mask:
            scores = apply(Binary("add"), scores, mask)
        weights = apply(Softmax(-1), scores)
        if self.guarded:
            weights = apply(Where(), apply(Unary("isnan"), weights), number(0), weights)
        return apply(MatMul(), weights, v)


def _factors(value: Value) -> list[Value]:
    return inputs_of(value) if isinstance(op := value.op, MatMul) and op.epilogue == Epilogue() else []


def _unscaled(value: Value) -> tuple[Value, float]:
    *_, form = (form for form in affine_forms(value) if not form.shift and form.scale > 0)
    return form.x, form.scale


def _finds_blind_queries(test: Value, weights: Value) -> bool:
    if operands(test, "isnan") == [weights]:
        return True
    for peak, limit in either_way(test, "equal"):
        op, scores = peak.op, inputs_of(weights)[:1]
        if isinstance(op, Reduce) and (op.function, op.axes, op.keepdims) == ("max", (-1,), True) and scores:
            masks = [term for term in operands(scores[0], "add") if not _factors(_unscaled(term)[0])]
            is_mask = inputs_of(peak)[0] in (*scores, *masks)
            return is_mask and scalar_beside(limit, peak) == -np.inf
    return False


def _without_guard(value: Value) -> Value:
    """The weights, less a step that gives zeros to a query that sees no key."""
    if isinstance(value.op, Where):
        test, zero, weights = inputs_of(value)
        if scalar_beside(zero, weights) == 0 and _finds_blind_queries(test, weights):
            return weights
    return value


def _maskings(value: Value) -> list[tuple[Value, Value | None, float | None]]:
    """The ways to read `value` as scores, a mask and a fill, as LikelyAttention takes them."""
    if not isinstance(value.op, Where):
        return [(scores, mask, None) for scores, mask in [(value, None), *either_way(value, "add")]]
    condition, *sides = inputs_of(value)
    for scores, other in (sides, sides[::-1]):
        if (fill := scalar_beside(other, scores) or 0) <= HIDES_ANY_SCORE:
            return [
                (scores, condition if scores is sides[0] else apply(Unary("logical_not"), condition), fill)
            ]
    return []


@rewrite(Stage.RECOVER, MatMul)
def recover_attention(editor: Editor, node: Node) -> Value | None:
    y = node.outputs[0]
    if y.dtype == np.float64 or not (factors := _factors(y)) or not editor.is_private(factors[0]):
        return None
    weights, v = _without_guard(factors[0]), factors[1]
    op = weights.op
    if not isinstance(op, Softmax) or op.log or op.axis not in (-1, (weights.rank or 0) - 1):
        return None
    for scaled, mask, fill in _maskings(inputs_of(weights)[0]):
        scores, scale = _unscaled(scaled)
        if (pair := _factors(scores)) and (rank := pair[1].rank or 0) >= 2:
            (q, q_scale), (keys, k_scale) = map(_unscaled, pair)
            attention = LikelyAttention(scale * q_scale * k_scale, weights is not factors[0], fill)
            return apply(attention, q, _swap_last_axes(keys, rank), v, mask)
    return None
