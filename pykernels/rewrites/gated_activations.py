"""Recovers hardsigmoid, hardswish, silu and mish from their spelled-out forms."""

from collections.abc import Iterator
from itertools import product
from math import inf, isclose
from typing import NamedTuple

from pykernels.ir import Editor, Node, Stage, Value, apply, rewrite
from pykernels.ops.elementwise.binary import Binary
from pykernels.ops.unary.op import Unary
from pykernels.rewrites.exactness import feeds_step, is_inexact, may_approximate
from pykernels.rewrites.patterns import Affine, affine_forms, as_affine, either_way, operands


class Ramp(NamedTuple):
    """gain * clip(x * slope + offset, 0, 1)."""

    x: Value
    slope: float
    offset: float
    gain: float


def _ramps(value: Value) -> Iterator[Ramp]:
    """The ways to read `value` as a ramp."""
    for clipped, gain, shift in affine_forms(value):
        if shift or not isinstance(op := clipped.op, Unary) or not operands(clipped, op.function):
            continue
        if op.function == "hardsigmoid":
            yield Ramp(operands(clipped, "hardsigmoid")[0], op.params[0], op.params[1], gain)
        elif op.function == "clamp" and (line := as_affine(operands(clipped, "clamp")[0])):
            bottom, top = op.params
            if bottom == 0 < top < inf:
                yield Ramp(line.x, line.scale / top, line.shift / top, gain * top)


def _gated(editor: Editor, node: Node) -> list[tuple[Value, Value]]:
    """The orders of a product's two factors in which the second, the gate, has no other use."""
    return [(x, gate) for x, gate in either_way(node.outputs[0], "multiply") if editor.is_private(gate)]


def _is_close(a: float, b: float) -> bool:
    """Files hold a sixth to about seven digits."""
    return isclose(a, b, rel_tol=1e-6)


def _is_gate(ramp: Ramp, slope: float) -> bool:
    return _is_close(ramp.slope, slope) and _is_close(ramp.offset, 0.5)


@rewrite(Stage.RECOVER, Unary, Binary)
def recover_hardsigmoid(editor: Editor, node: Node) -> Value | None:
    """clip(x + 3, 0, 6) / 6, or clip(x * slope + offset, 0, 1)."""
    ramp = None if operands(node.outputs[0], "hardsigmoid") else next(_ramps(node.outputs[0]), None)
    if not ramp or not _is_close(ramp.gain, 1):
        return None
    # Other ramps, such as clip(x, 0, 41) / 41, only scale a value, which may be exact.
    is_gate = _is_gate(ramp, 1 / 6) or _is_gate(ramp, 0.2)
    if not is_inexact(ramp.x) and (not is_gate or feeds_step(editor, node.outputs[0])):
        return None
    return apply(Unary("hardsigmoid", (ramp.slope, ramp.offset)), ramp.x)


@rewrite(Stage.RECOVER, Binary)
def recover_hardswish(editor: Editor, node: Node) -> Value | None:
    """x * clip(x + 3, 0, 6), with the division by 6 anywhere."""
    for factor, gate in _gated(editor, node):
        for ramp, (x, scale, shift) in product(_ramps(gate), affine_forms(factor)):
            if (
                x is ramp.x
                and not shift
                and _is_gate(ramp, 1 / 6)
                and may_approximate(editor, x, node.outputs[0])
            ):
                y, gain = apply(Unary("hardswish"), x), scale * ramp.gain
                return y if _is_close(gain, 1) else Affine(y, gain).apply()
    return None


@rewrite(Stage.RECOVER, Binary)
def recover_silu(editor: Editor, node: Node) -> Value | None:
    """x * sigmoid(x)."""
    for x, gate in _gated(editor, node):
        if operands(gate, "sigmoid") == [x]:
            return apply(Unary("silu"), x)
    return None


@rewrite(Stage.RECOVER, Binary)
def recover_mish(editor: Editor, node: Node) -> Value | None:
    """x * tanh(softplus(x))."""
    for x, gate in _gated(editor, node):
        if any(operands(inner, "softplus") == [x] for inner in operands(gate, "tanh")):
            return apply(Unary("mish"), x)
    return None
