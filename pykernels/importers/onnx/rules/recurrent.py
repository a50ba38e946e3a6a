"""RNN, GRU and LSTM. The inputs of all steps are projected in one product; a cell does the rest."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from pykernels.errors import ArgumentError, UnsupportedError
from pykernels.importers.building import (
    ALL,
    binary,
    index,
    like,
    positions,
    reshape,
    stack,
    transpose,
    unary,
    where,
)
from pykernels.importers.deferral import Deferred, contents_of, dtype_of, shape_of
from pykernels.importers.onnx.node import OnnxNode, rule
from pykernels.importers.onnx.rules.activations import activation
from pykernels.ir import Graph, Node, Op, Value, apply, whole_number
from pykernels.ops.linear.op import Linear
from pykernels.ops.movement.views import Broadcast, Split
from pykernels.ops.recurrence.op import Recurrence
from pykernels.rewrites.dynamic import dynamic_form

Activation = Callable[[Value], Value]
add, multiply = partial(binary, "add"), partial(binary, "multiply")

USUAL_ACTIVATIONS = {"RNN": ("tanh",), "GRU": ("sigmoid", "tanh"), "LSTM": ("sigmoid", "tanh", "tanh")}
HAVE_DEFAULTS = ("elu", "hardsigmoid", "leakyrelu")  # in ONNX Runtime, others' omitted parameters are 0


def _activations(node: OnnxNode, directions: int) -> Iterator[Activation]:
    alphas, betas = iter(node.get("activation_alpha", ())), iter(node.get("activation_beta", ()))
    for name in node.get("activations") or USUAL_ACTIVATIONS[node.operator] * directions:
        defaults, function = activation(name)
        if name.lower() not in HAVE_DEFAULTS:
            defaults = (0.0,) * len(defaults)
        parameters = [next(given, usual) for given, usual in zip((alphas, betas), defaults, strict=False)]
        yield partial(lambda x, f, p: f(x, *p), f=function, p=parameters)


class Cell(NamedTuple):
    """One direction. `step` takes the projected input, the state, then `weights`, and gives the new state."""

    functions: list[Activation]
    clip: float | None
    variant: bool  # LSTM's input_forget, or GRU's linear_before_reset
    product: Op  # LSTM's, of the state and its weight

    def gate(self, which: int, x: Value) -> Value:
        return self.functions[which](x if self.clip is None else unary("clamp", x, -self.clip, self.clip))

    def rnn(self, x: Value, h: Value, weight: Value) -> list[Value]:
        return [self.gate(0, apply(Linear(), h, weight, None, x))]

    def gru(self, x: Value, h: Value, gates: Value, candidate: Value, bias: Value | None) -> list[Value]:
        size = shape_of(candidate)[0]
        x_gates, x_new = Node(Split(1, (2 * size, size)), [x]).outputs
        update, reset = Node(Split(1, 2), [self.gate(0, apply(Linear(), h, gates, None, x_gates))]).outputs
        if self.variant:
            new = add(x_new, multiply(reset, apply(Linear(), h, candidate, bias, None)))
        else:
            new = apply(Linear(), multiply(reset, h), candidate, bias, x_new)
        new = self.gate(1, new)
        return [add(new, multiply(update, binary("subtract", h, new)))]

    def lstm(self, x: Value, h: Value, c: Value, weight: Value, peepholes: Value | None) -> list[Value]:
        enter, leave, forget, new = Node(Split(1, 4), [apply(self.product, h, weight, None, x)]).outputs

        def peeking(which: int, total: Value, cell: Value) -> Value:
            return self.gate(0, add(total, multiply(index(peepholes, which), cell)) if peepholes else total)

        enter = peeking(0, enter, c)
        forget = unary("affine", enter, -1.0, 1.0) if self.variant else peeking(2, forget, c)
        c = add(multiply(forget, c), multiply(enter, self.gate(1, new)))
        return [multiply(peeking(1, leave, c), self.functions[2](c)), c]


def _run_cell(
    step: Callable[..., list[Value]],
    state_count: int,
    backwards: bool,
    x: Value,
    lengths: Value | None,
    *rest: Value | None,
) -> list[Value]:
    """The outputs of all steps, then the last state."""
    (count, batch, _), weights = shape_of(x), rest[state_count:]
    assert weights[0]
    shape = (batch, shape_of(weights[0])[-1])
    states = [given or apply(Broadcast(shape), like(x, 0)) for given in rest[:state_count]]
    if not count:
        return [apply(Broadcast((0, *shape)), like(x, 0)), *states]
    is_running = lengths and binary(
        "greater", reshape(lengths, batch, 1), positions(count, 0, 3, dtype_of(lengths))
    )
    sequences = list(filter(None, (x, is_running)))

    def cell(items: Sequence[Value], old: Sequence[Value], weights: Sequence[Value | None]) -> list[Value]:
        new = step(items[0], *old, *weights)
        return [where(items[1], *pair) for pair in zip(new, old, strict=True)] if lengths else new

    if count == 1:
        histories = [index(y, None) for y in cell([index(y, 0) for y in sequences], states, weights)]
    else:
        items, old = [Value() for _ in sequences], [Value() for _ in states]
        given = {w: Value().settle(w.spec) for w in weights if w and w.spec and w.data is None}
        new = cell(items, old, [w and given.get(w, w) for w in weights])
        op = Recurrence(Graph([*items, *old, *given.values()], new), len(sequences), backwards)
        histories = Node(op, [*sequences, *states, *given]).outputs
    y = where(is_running, histories[0], like(x, 0)) if is_running else histories[0]
    last = [index(history, 0 if backwards else -1) for history in histories]
    if is_running:  # a sequence of no steps ends in zeros, not in its first state
        last = [where(index(is_running, 0), state, like(x, 0)) for state in last]
    return [y, *last]


def _dense_layer(weights: Value, direction: int) -> tuple[Op, Value]:
    return Linear(), index(weights, direction)


@rule("RNN", "GRU", "LSTM")
def _recurrent(
    node: OnnxNode,
    x: Value,
    weight: Value,
    recurrence: Value,
    *optional: Value | None,
    layer: Callable[[Value, int], tuple[Op, Value]] = _dense_layer,
) -> list[Value]:
    bias, lengths, h, c, peepholes = (*optional, *[None] * 5)[:5]
    is_batch_first, size = node.get("layout"), node.get("hidden_size") or shape_of(recurrence)[-1]
    whole_number(size, "hidden_size", 1)
    directions = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[node["direction"]]
    functions, each = list(_activations(node, len(directions))), len(USUAL_ACTIVATIONS[node.operator])
    if len(functions) < each * len(directions):
        raise ArgumentError(f"it has {len(functions)} activations; expected {each * len(directions)}")
    variant = bool(node.get("input_forget") or node.get("linear_before_reset"))
    x, results = transpose(x, 1, 0, 2) if is_batch_first else x, []
    for d, backwards in enumerate(directions):
        (projection, x_weight), (product, h_weight) = layer(weight, d), layer(recurrence, d)
        cell = Cell(functions[d * each : (d + 1) * each], node.get("clip"), variant, product)
        states = [s and (index(s, ALL, d) if is_batch_first else index(s, d)) for s in (h, c)]
        x_bias, h_bias = Node(Split(0, 2), [index(bias, d)]).outputs if bias else (None, None)
        weights: list[Value | None] = [h_weight]
        if node.operator == "GRU":
            gates, candidate = Node(Split(0, (2 * size, size)), weights).outputs
            weights = [gates, candidate, h_bias and index(h_bias, slice(2 * size, None))]
            h_bias = h_bias and multiply(h_bias, like(recurrence, np.arange(3 * size) < 2 * size))
        elif node.operator == "LSTM":
            weights.append(peepholes and reshape(index(peepholes, d), 3, size))
        projected = apply(projection, x, x_weight, add(x_bias, h_bias) if x_bias and h_bias else None, None)
        states = states if node.operator == "LSTM" else states[:1]
        run = partial(_run_cell, getattr(cell, node.operator.lower()), len(states), backwards)
        op = Deferred(node.operator, run, 1 + len(states))
        results.append(Node(op, [projected, lengths, *states, *weights]).outputs)
    y, *last = zip(*results, strict=True)
    outputs = [stack(y, 1), *(stack(parts, 1 if is_batch_first else 0) for parts in last)]
    if is_batch_first:
        outputs[0] = transpose(outputs[0], 2, 0, 1, 3)
    for value, rank in zip(outputs, (4, 3, 3), strict=False):
        value.rank = rank
    return outputs


@rule("com.microsoft.DynamicQuantizeLSTM")
def _lstm_with_quantized_weights(node: OnnxNode, x: Value, *inputs: Value) -> list[Value]:
    """One range covers all the inputs, and one the whole batch's state at each step."""
    weight, recurrence, *optional = inputs[:-4]
    parameters = {weight: inputs[-4:-2], recurrence: inputs[-2:]}

    def layer(codes: Value, direction: int) -> tuple[Op, Value]:
        matrix, scale, zero_point = (contents_of(v)[direction] for v in (codes, *parameters[codes]))
        if form := dynamic_form(Linear(), matrix.T, scale, zero_point, per_tensor=True):
            return form
        raise UnsupportedError("its weights are not 8-bit, with a scale for each direction or gate")

    direction, size = node.get("direction", "forward"), node.get("hidden_size", shape_of(recurrence)[1])
    plain = replace(node.changed(direction=direction, hidden_size=size), operator="LSTM")
    return _recurrent(plain, x, weight, recurrence, *optional, layer=layer)
