"""Branches and loops. Where it can, planning picks the branch and unrolls the loop."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count as counting
from typing import Any

import numpy as np

from pykernels.errors import ArgumentError, Error, UnsupportedError
from pykernels.importers.building import index_axis, stack
from pykernels.importers.deferral import Deferred, dtype_of, number_of, reporting_nonsense, shape_of
from pykernels.importers.onnx.node import OnnxNode, rule
from pykernels.importers.onnx.tensors import numpy_type
from pykernels.ir import (
    Graph,
    InputValuesNeeded,
    Node,
    Spec,
    Value,
    ValueNeeded,
    axis_within,
    constant,
    specialize,
)
from pykernels.native.memory import Array
from pykernels.plan import identity, sizes_in
from pykernels.program import Announced, GraphProgram, Untranslated, nested_nodes, never_native

MAX_STEPS = 10_000


@dataclass(frozen=True, eq=False)
class Unrolled(Deferred):
    """If shapes in its subgraphs depend on computed data, it is a stage of its own, which `run` computes."""

    run: Callable[..., Sequence[Array]] = list
    can_run = True

    def reference(self, *inputs: Array) -> list[Array]:
        with reporting_nonsense():
            return list(self.run(*inputs))


@dataclass(frozen=True, eq=False)
class OpenLoop(Untranslated):
    """Python repeats the plan of the body, until that says to stop."""

    subgraphs: tuple[Graph, ...] = ()
    run: Callable[..., Sequence[Array]] = list
    expect: Callable[[Sequence[Spec | None]], Any] = list  # tells the body of its inputs
    can_run = True

    @property
    def foldable(self) -> bool:  # type: ignore[override]
        return all(node.op.foldable for node in nested_nodes(self.subgraphs[0]))

    def infer(self, *inputs: Spec | None) -> list[Spec]:
        self.expect(inputs)
        if not self.foldable or any(x and x.data is None for x in inputs):
            raise ValueNeeded.of_running()
        return [Spec.of(y) for y in self.reference(*(x and x.data for x in inputs))]

    def reference(self, *inputs: Array | None) -> list[Array]:
        with reporting_nonsense():
            return list(self.run(*inputs))

    def example(self, trips: Array | None, goes_on: Array, *arrays: Array) -> list[Array]:
        """One step, as made-up data might never let it end."""
        return self.reference(np.array(1), np.array(True), *arrays)


def check_steps(count: int) -> int:
    if not 1 <= count <= MAX_STEPS:
        raise UnsupportedError(f"it takes {count} steps; 1 to {MAX_STEPS} can be unrolled")
    return count


def _call(graph: Graph, inputs: Sequence[Value]) -> list[Value]:
    return graph.instantiate(dict(zip(graph.inputs, inputs, strict=True)))


class Runner:
    """A subgraph as a function of arrays."""

    def __init__(self, node: OnnxNode, graph: Graph) -> None:
        self._graph, self._options = graph, replace(node.scope.options, kernel=None, algorithm=None)
        self._open_sizes: dict[tuple[int, int], Hashable] = {}

    def expect(self, inputs: Sequence[Spec | None]) -> None:
        """The sizes that are open around the subgraph are left open within it."""
        for position, x in enumerate(inputs):
            for axis, size in enumerate(x.shape if x else ()):
                if sizes_in(size):
                    self._open_sizes[position, axis] = identity(size)

    @cached_property
    def _program(self) -> GraphProgram:
        program = GraphProgram(self._graph, self._options, Announced(never_native(self._graph)))
        program.open_sizes = self._open_sizes
        return program

    def __call__(self, *arrays: Any) -> Sequence[Array]:
        return self._program.results(arrays)


def _no_steps(
    body: Graph, inputs: Sequence[Any], declared: Sequence[int], axes: Sequence[int]
) -> list[Array]:
    """The scan outputs of a body that never ran, along `axes`. `declared` are its outputs' ONNX types."""
    with suppress(Error, InputValuesNeeded):
        outputs = specialize(body, [Spec(x.shape, x.dtype) for x in inputs]).outputs
        specs = [y.spec for y in outputs[len(outputs) - len(axes) :] if y.spec]
        return [np.moveaxis(np.empty((0, *y.shape), y.dtype), 0, a) for y, a in zip(specs, axes, strict=True)]
    return [np.empty(0, numpy_type(code)) for code in declared[len(declared) - len(axes) :]]


def _output_types(node: OnnxNode) -> list[int]:
    return [info.type.tensor_type.elem_type for info in node["body"].output]


def _check_outputs(graph: Graph, count: int) -> None:
    if len(graph.outputs) != count:
        raise ArgumentError(f"its subgraph has {len(graph.outputs)} outputs; expected {count}")


@rule("If")
def _if(node: OnnxNode, condition: Value) -> list[Value]:
    if condition.data is not None:
        node.ignore("then_branch", "else_branch")
        return node.scope.inline(node["then_branch" if number_of(condition) else "else_branch"])
    first, first_reads = node.scope.separate(node["then_branch"])
    second, second_reads = node.scope.separate(node["else_branch"])
    count, cut = len(node.proto.output), len(first_reads)
    for graph in (first, second):
        _check_outputs(graph, count)

    run_first, run_second = Runner(node, first), Runner(node, second)

    def choose(condition: Value, *reads: Value) -> list[Value]:
        run_first.expect([x.spec for x in reads[:cut]])
        run_second.expect([x.spec for x in reads[cut:]])
        return _call(first, reads[:cut]) if number_of(condition) else _call(second, reads[cut:])

    def run(condition: Array, *reads: Array) -> Sequence[Array]:
        return run_first(*reads[:cut]) if condition.item() else run_second(*reads[cut:])

    op = Unrolled("If", choose, count, (first, second), run)
    outputs = Node(op, [condition, *first_reads, *second_reads]).outputs
    for value, a, b in zip(outputs, first.outputs, second.outputs, strict=True):
        value.dtype, value.rank = a.dtype, a.rank if a.rank == b.rank else None
    return outputs


@rule("Scan")
def _scan(node: OnnxNode, *inputs: Value) -> list[Value]:
    if node.opset < 9:
        node.ignore(*node.attributes.given)
        op = Untranslated("Scan", "its form of opset 8 is not supported", node.output_count)
        return Node(op, inputs).outputs
    states, count = len(inputs) - node["num_scan_inputs"], len(node.proto.output)
    body, reads = node.scope.separate(node["body"], [Value(dtype=x.dtype) for x in inputs])
    _check_outputs(body, count)
    scanned, gathered = node["num_scan_inputs"], count - states
    axes, backwards = (node.get(f"scan_input_{name}", [0] * scanned) for name in ("axes", "directions"))
    y_axes, y_backwards = (node.get(f"scan_output_{name}", [0] * gathered) for name in ("axes", "directions"))
    inputs_fit = states >= 0 and len(axes) == len(backwards) == scanned > 0
    if not (inputs_fit and len(y_axes) == len(y_backwards) == gathered):
        raise ArgumentError("its attributes do not match its numbers of inputs and outputs")

    declared, end = _output_types(node), len(inputs)

    def unroll(*values: Value) -> list[Value]:
        state, sequences, reads = values[:states], values[states:end], values[end:]
        places = [axis_within(axis, len(shape_of(x))) for axis, x in zip(axes, sequences, strict=True)]
        length, *others = (shape_of(x)[axis] for x, axis in zip(sequences, places, strict=True))
        if set(others) - {length}:
            raise ArgumentError(f"its sequences have lengths {[length, *others]}; expected equal ones")
        if not length:
            shapes = (x.shape[:axis] + x.shape[axis + 1 :] for x, axis in zip(sequences, places, strict=True))
            firsts = map(Spec, shapes, map(dtype_of, sequences))
            specs = [*(x.spec for x in state), *firsts, *(x.spec for x in reads)]
            return [*state, *map(constant, _no_steps(body, specs, declared, y_axes))]
        steps = []
        for t in range(check_steps(length)):
            items = [
                index_axis(x, axis, -1 - t if back else t)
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
    # The body gets its step number and its condition as scalars, unless it declares them as vectors.
    step_shape, flag_shape = ((1,) if x.type.tensor_type.shape.dim else () for x in node["body"].input[:2])
    first, always = np.zeros(step_shape, np.int64), constant(np.full(flag_shape, True))
    arguments = [Value("", first.dtype, first.ndim), always, *(Value(dtype=x.dtype) for x in inputs)]
    body, reads = node.scope.separate(node["body"], arguments)
    states, count = len(inputs), max(len(node.proto.output), len(inputs))
    _check_outputs(body, 1 + count)
    run_body, declared, axes = Runner(node, body), _output_types(node), [0] * (count - states)

    def run(trips: Array | None, goes_on: Array, *arrays: Array) -> list[Array]:
        state, reads, steps = arrays[:states], arrays[states:], []
        for t in counting() if trips is None else range(trips.item()):
            if not goes_on.item():
                break
            goes_on, *results = run_body(np.full_like(first, t), always.data, *state, *reads)
            state = tuple(results[:states])
            steps.append(results[states:])
        if not steps:
            return [*state, *_no_steps(body, [first, always.data, *arrays], declared, axes)]
        return [*state, *map(np.stack, zip(*steps, strict=True))]

    def unroll(trips: Value, condition: Value, *values: Value) -> list[Value]:
        state, reads, steps = list(values[:states]), values[states:], []
        run_body.expect([None, None, *(x.spec for x in values)])
        length = int(number_of(trips)) if number_of(condition) else 0
        if length <= 0:
            specs = [first, always.data, *(x.spec for x in values)]
            return [*state, *map(constant, _no_steps(body, specs, declared, axes))]
        for t in range(check_steps(length)):
            _, *results = _call(body, [constant(np.full_like(first, t)), always, *state, *reads])
            state = results[:states]
            steps.append(results[states:])
        return [*state, *map(stack, zip(*steps, strict=True))]

    # ONNX Runtime heeds the body's condition even if the node is given none.
    goes_on = body.outputs[0].data
    if trips and goes_on is not None and goes_on.all():
        op: Unrolled | OpenLoop = Unrolled("Loop", unroll, count, (body,), run)
    else:
        op = OpenLoop(
            "Loop", "its number of steps depends on computed data", count, (body,), run, run_body.expect
        )
    return Node(op, [trips, condition or always, *inputs, *reads]).outputs
