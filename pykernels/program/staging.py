"""Runs a graph in stages, where a shape depends on computed data, as it does after a suppression of boxes."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from pykernels.errors import Error
from pykernels.ir import (
    MAX_VALUE_SIZE,
    ComputedShape,
    Graph,
    Node,
    OpenSpec,
    Options,
    Spec,
    Traced,
    Value,
    ancestors,
    blame,
    run_reference,
    specialize,
)
from pykernels.lowering import Builder
from pykernels.native.cpu import Cpu
from pykernels.native.memory import Array
from pykernels.native.threads import get_threads
from pykernels.plan import Schedule, Shape, dense_strides, sizes_in
from pykernels.program.operands import packaged
from pykernels.program.program import Program
from pykernels.program.python_steps import Announced, Obstacle, slow_records
from pykernels.program.report import Report
from pykernels.quantization import QuantizedArray


class GraphProgram(Program):
    """One optimized graph for all input shapes."""

    def __init__(self, graph: Graph, options: Options, announced: Announced | None = None) -> None:
        super().__init__(options)
        self._graph, self._announced = graph, announced or Announced()
        self._stages: Stages | None = None
        self._tried: dict[Hashable, tuple[Builder, Schedule]] = {}  # the first call may reuse a trial

    def graph_for(self, specs: Sequence[Spec]) -> Graph:
        return self._graph

    def schedule(
        self,
        specs: Sequence[Spec],
        strides: Sequence[Shape],
        cpu: Cpu | None = None,
        options: Options | None = None,
    ) -> tuple[Builder, Schedule]:
        is_open = sizes_in([*strides, *(x.shape for x in specs)]) or OpenSpec in map(type, specs)
        if (
            cpu is None
            and options is None
            and not is_open
            and (tried := self._tried.pop(_layout(specs, strides), None))
        ):
            return tried
        # An input whose contents decided a shape while it was small leads to stages once it is large.
        small = [
            x if x.data is None or prod(x.shape) <= MAX_VALUE_SIZE else Spec(x.shape, x.dtype) for x in specs
        ]
        builder, schedule = super().schedule(small, strides, cpu, options)
        if cpu is None and options is None:
            self._announced.warn(slow_records(builder.records))
        return builder, schedule

    def try_planning(self, specs: Sequence[Spec], guess: int) -> list[Obstacle]:
        """The Python steps of all stages, if any contents that decide a shape or a branch equal `guess`."""
        specs = [_guessed(x, guess) for x in specs]
        strides = [dense_strides(x.shape, x.dtype.itemsize) for x in specs]
        try:
            builder, schedule = self.schedule(specs, strides, options=replace(self.options, strict=False))
        except ComputedShape as need:
            found: list[Obstacle] = []
            with suppress(Error):  # the guess may not suit what follows
                stages = Stages(self, need)
                found += stages.head.try_planning(specs, guess)
                if stages.middle is None:
                    computed = specialize(stages.head._graph, specs).outputs
                    found += stages.tail.try_planning([*specs, *(y.spec for y in computed if y.spec)], guess)
            return found
        if not self._value_inputs:
            self._tried = {_layout(specs, strides): (builder, schedule)}
        return slow_records(builder.records)

    def _call_generally(self, inputs: Sequence[Any], out: Any) -> Any:
        if (
            self._stages is None
            or out is not None
            or any(isinstance(x, Traced | QuantizedArray) for x in inputs)
        ):
            try:
                return super()._call_generally(inputs, out)
            except ComputedShape as need:
                if out is not None or any(isinstance(x, Traced | QuantizedArray) for x in inputs):
                    raise
                self._stages = Stages(self, need)
        arrays = self.arrays_from(inputs)
        self.graph_for([Spec(x.shape, x.dtype) for x in arrays])
        return packaged(self._stages.run(arrays))

    def explain(self, *inputs: Any, **options: Any) -> Report:
        """Of a graph that runs in stages, the first stage."""
        try:
            return super().explain(*inputs, **options)
        except ComputedShape as need:
            samples = [self._sample(position, x) for position, x in enumerate(inputs)]
            report = Stages(self, need).head.explain(*samples, **options)
            return replace(report, cpu=f"up to {need.node.label}, which decides later shapes: {report.cpu}")

    def _sample(self, position: int, x: Any) -> Array:
        is_shape = isinstance(x, tuple | list) and all(isinstance(size, int) for size in x)
        return np.zeros(x, self.usual_dtype(position)) if is_shape else self._array_from(position, x)

    def results(self, arrays: Sequence[Array]) -> Sequence[Array]:
        results: Any = self(*arrays) if self._graph.outputs else ()
        return results if type(results) is tuple else [results]


def _layout(specs: Sequence[Spec], strides: Sequence[Shape]) -> Hashable:
    return get_threads(), *(x[:2] for x in specs), *map(tuple, strides)


def _guessed(x: Spec, guess: int) -> Spec:
    is_open = x.data is None and prod(x.shape) <= MAX_VALUE_SIZE
    return Spec.of(np.full(x.shape, guess, x.dtype)) if is_open else x


class Stages:
    """The head computes all that one node reads. The tail is planned once that is known."""

    def __init__(self, whole: GraphProgram, need: ComputedShape) -> None:
        graph, options, node = whole._graph, whole.options, need.node
        before = set(ancestors(node.inputs))
        # A Python step gives its shapes by running, between the two. So does a branch or loop with stages.
        runs_alone = getattr(node.op, "can_run", False) and (node.op.why_not_native or not before)
        self.middle: Node | None = node if runs_alone else None
        if not before and self.middle is None:
            raise need
        read = [*graph.outputs, *(x for later in graph.nodes() if later not in before for x in later.inputs)]
        self.inputs = graph.inputs
        self.computed = list(dict.fromkeys(x for x in read if x and x.producer in before))
        self.carried = [*self.inputs, *self.computed, *(node.outputs if self.middle else ())]
        stand_ins = {value: Value(value.name) for value in self.carried}
        self.head = GraphProgram(Graph(self.inputs, self.computed), options, whole._announced)
        unforced = replace(options, kernel=None, algorithm=None)  # a forced choice must find a node
        rest = Graph(list(stand_ins.values()), graph.instantiate(stand_ins))
        self.tail = GraphProgram(rest, unforced, whole._announced)

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        known = dict(zip([*self.inputs, *self.computed], [*arrays, *self.head.results(arrays)], strict=True))
        if node := self.middle:
            operands = [known.get(x, x.data) if x else None for x in node.inputs]
            try:
                known.update(zip(node.outputs, run_reference(node.op, operands), strict=True))
            except Error as error:
                raise blame(node, error) from None
        return list(self.tail.results([known[value] for value in self.carried]))
