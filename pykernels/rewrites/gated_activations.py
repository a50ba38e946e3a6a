"""Recovers hardsigmoid, hardswish, silu and mish from their spelled-out forms."""

from math import isclose, isfinite
from typing import NamedTuple

import numpy as np

from pykernels.graph.ir import Node, Value, apply
from pykernels.graph.rewriting import Editor, Stage, rewrite
from pykernels.ops.elementwise.binary import Binary
from pykernels.ops.epilogue import Epilogue
from pykernels.ops.unary_op import Unary
from pykernels.rewrites.affine_maps import as_scalar_affine

TOLERANCE = 1e-6  # files hold a sixth to about seven digits


class Ramp(NamedTuple):
    """gain * clip(x * slope + offset, 0, 1)."""

    x: Value
    slope: float
    offset: float
    gain: float


def _argument(value: Value | None, function: str) -> Value | None:
    """x, if `value` is function(x)."""
    is_match = value and isinstance(value.op, Unary) and value.op.function == function
    return value.producer.inputs[0] if value and value.producer and is_match else None


def _unscaled(value: Value) -> tuple[Value, float]:
    affine = as_scalar_affine(value)
    return affine[:2] if affine and not affine[2] else (value, 1)


def _as_ramp(value: Value) -> Ramp | None:
    value, gain = _unscaled(value)
    if not isinstance(op := value.op, Unary):
        return None
    if x := _argument(value, "hardsigmoid"):
        return Ramp(x, op.params[0], op.params[1], gain)
    affine = as_scalar_affine(_argument(value, "clamp"))
    if not affine or op.params[0] != 0 or not (isfinite(top := op.params[1]) and top > 0):
        return None
    return Ramp(affine[0], affine[1] / top, affine[2] / top, gain * top)


def _times(y: Value, factor: float) -> Value:
    return (
        y
        if isclose(factor, 1, rel_tol=np.finfo(np.float32).eps)
        else apply(Unary("affine", (factor, -0.0)), y)
    )


def _factors(editor: Editor, node: Node) -> list[tuple[Value, Value]]:
    """The orders of a product's two factors in which the second, the gate, has no other use."""
    assert isinstance(node.op, Binary)
    a, b = node.inputs
    if node.op.function != "multiply" or node.op.epilogue != Epilogue() or not (a and b):
        return []
    return [(x, gate) for x, gate in ((a, b), (b, a)) if editor.is_private(gate)]


@rewrite(Stage.RECOVER, Unary, Binary)
def recover_hardsigmoid(editor: Editor, node: Node) -> Value | None:
    """clip(x + 3, 0, 6) / 6, or clip(x * slope + offset, 0, 1)."""
    y = node.outputs[0]
    ramp = None if _argument(_unscaled(y)[0], "hardsigmoid") else _as_ramp(y)
    if not ramp or not isclose(ramp.gain, 1, rel_tol=TOLERANCE):
        return None
    return apply(Unary("hardsigmoid", (ramp.slope, ramp.offset)), ramp.x)


@rewrite(Stage.RECOVER, Binary)
def recover_hardswish(editor: Editor, node: Node) -> Value | None:
    """x * clip(x + 3, 0, 6), with the division by 6 anywhere."""
    for factor, gate in _factors(editor, node):
        if (ramp := _as_ramp(gate)) is None:
            continue
        x, gain = (factor, 1) if factor is ramp.x else _unscaled(factor)
        if x is ramp.x and np.allclose((ramp.slope, ramp.offset), (1 / 6, 0.5), TOLERANCE, 0):
            return _times(apply(Unary("hardswish"), x), gain * ramp.gain)
    return None


@rewrite(Stage.RECOVER, Unary, Binary)
def merge_hardswish_scales(editor: Editor, node: Node) -> Value | None:
    """Cancels the 6 that is left over when a file divides last."""
    scaled, outer = _unscaled(node.outputs[0])
    y, inner = _unscaled(scaled)
    return _times(y, outer * inner) if y is not scaled and _argument(y, "hardswish") else None


@rewrite(Stage.RECOVER, Binary)
def recover_silu(editor: Editor, node: Node) -> Value | None:
    """x * sigmoid(x)."""
    matches = [x for x, gate in _factors(editor, node) if _argument(gate, "sigmoid") is x]
    return apply(Unary("silu"), matches[0]) if matches else None


@rewrite(Stage.RECOVER, Binary)
def recover_mish(editor: Editor, node: Node) -> Value | None:
    """x * tanh(softplus(x))."""
    matches = [x for x, gate in _factors(editor, node) if _argument(_argument(gate, "tanh"), "softplus") is x]
    return apply(Unary("mish"), matches[0]) if matches else None
