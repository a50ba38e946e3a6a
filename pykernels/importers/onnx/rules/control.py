"""Branches and loops. Planning picks the branch and unrolls the loop, so neither exists when a plan runs."""

from collections.abc import Sequence

import numpy as np

from pykernels.errors import ArgumentError, UnsupportedError
from pykernels.graph.importing import Untranslated
from pykernels.graph.ir import Graph, Node, Value, apply, constant
from pykernels.importers.building import ALL, index
from pykernels.importers.deferral import Deferred, number_of, shape_of
from pykernels.importers.onnx.node import OnnxNode, rule
from pykernels.ops.checks import axis_within
from pykernels.ops.movement.assembly import Concatenate

MAX_STEPS = 10_000


def check_steps(count: int) -> int:
    if not 1 <= count <= MAX_STEPS:
        raise UnsupportedError(f"it takes {count} steps; 1 to {MAX_STEPS} can be unrolled")
    return count


def _call(graph: Graph, inputs: Sequence[Value]) -> list[Value]:
    return graph.instantiate(dict(zip(graph.inputs, inputs, strict=True)))


def stack(parts: Sequence[Value], axis: int = 0) -> Value:
    place = (*[ALL] * axis, None) if axis >= 0 else (..., None, *[ALL] * (-1 - axis))
    return apply(Concatenate(axis), *(index(part, *place) for part in parts))


def _check_outputs(graph: Graph, count: int) -> None:
    if len(graph.outputs) != count:
        raise ArgumentError(f"its subgraph has {len(graph.outputs)} outputs; expected {count}")


@rule("If")
def _if(node: OnnxNode, condition: Value) -> list[Value]:
    if condition.data is not None:
        node.ignore("then_branch", "else_branch")
        return node.scope.inline(node["then_branch" if number_of(condition) else "else_branch"])
    (first, first_reads), (second, second_reads) = (
        node.scope.separate(node[name]) for name in ("then_branch", "else_branch")
    )
    count, cut = len(node.proto.output), len(first_reads)
    for graph in (first, second):
        _check_outputs(graph, count)

    def choose(condition: Value, *reads: Value) -> list[Value]:
        return _call(first, reads[:cut]) if number_of(condition) else _call(second, reads[cut:])

    op = Deferred("If", choose, count, (first, second))
    outputs = Node(op, [condition, *first_reads, *second_reads]).outputs
    for value, a, b in zip(outputs, first.outputs, second.outputs, strict=True):
        value.dtype, value.rank = a.dtype, a.rank if a.rank == b.rank else None
    return outputs


@rule("Scan")
def _scan(node: OnnxNode, *inputs: Value) -> list[Value]:
    if node.opset < 9:
        node.ignore(*node.attributes.given)
        return Node(
            Untranslated("Scan", "its form of opset 8 is not supported", node.output_count), inputs
        ).outputs
    states, count = len(inputs) - node["num_scan_inputs"], len(node.proto.output)
    body, reads = node.scope.separate(node["body"], [Value(dtype=x.dtype) for x in inputs])
    _check_outputs(body, count)
    scanned, gathered = node["num_scan_inputs"], count - states
    axes, backwards = (node.get(f"scan_input_{name}", [0] * scanned) for name in ("axes", "directions"))
    y_axes, y_backwards = (node.get(f"scan_output_{name}", [0] * gathered) for name in ("axes", "directions"))
    if not (
        states >= 0
        and len(axes) == len(backwards) == scanned > 0 <= gathered == len(y_axes) == len(y_backwards)
    ):
        raise ArgumentError("its attributes do not match its numbers of inputs and outputs")

    def unroll(*values: Value) -> list[Value]:
        state, sequences, reads = (
            values[:states],
            values[states : states + scanned],
            values[states + scanned :],
        )
        places = [axis_within(axis, len(shape_of(x))) for axis, x in zip(axes, sequences, strict=True)]
        steps = []
        for t in range(check_steps(shape_of(sequences[0])[places[0]])):
            items = [
                index(x, *[ALL] * axis, -1 - t if back else t)
                for x, axis, back in zip(sequences, places, backwards, strict=True)
            ]
            results = _call(body, [*state, *items, *reads])
            state = tuple(results[:states])
            steps.append(results[states:])
        columns = zip(zip(*steps, strict=True), y_axes, y_backwards, strict=True)
        return [*state, *(stack(parts[::-1] if back else parts, axis) for parts, axis, back in columns)]

    return Node(Deferred("Scan", unroll, count, (body,)), [*inputs, *reads]).outputs


@rule("Loop")
def _loop(
    node: OnnxNode, trips: Value | None = None, condition: Value | None = None, *inputs: Value
) -> list[Value]:
    always = constant(True)
    arguments = [Value(dtype=np.dtype(np.int64), rank=0), always, *(Value(dtype=x.dtype) for x in inputs)]
    body, reads = node.scope.separate(node["body"], arguments)
    states, count = len(inputs), len(node.proto.output)
    _check_outputs(body, 1 + max(count, states))
    goes_on = body.outputs[0].data
    if trips is None or (condition and (goes_on is None or not goes_on.all())):
        raise UnsupportedError("its number of steps depends on computed data")

    def unroll(trips: Value, condition: Value, *values: Value) -> list[Value]:
        state, reads, steps = list(values[:states]), values[states:], []
        length = max(int(number_of(trips)), 0) if number_of(condition) else 0
        for t in range(length and check_steps(length)):
            _, *results = _call(body, [constant(np.int64(t)), always, *state, *reads])
            state = results[:states]
            steps.append(results[states:])
        if count > states:
            check_steps(length)
        return [*state, *map(stack, zip(*steps, strict=True))][:count]

    return Node(
        Deferred("Loop", unroll, count, (body,)), [trips, condition or always, *inputs, *reads]
    ).outputs
