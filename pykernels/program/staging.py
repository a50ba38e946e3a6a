"""Runs a graph in stages, where a shape depends on computed data, as it does after a suppression of boxes."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from math import prod
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from pykernels.errors import Error
from pykernels.ir import (
    MAX_OPEN_VALUES,
    MAX_VALUE_SIZE,
    ComputedShape,
    Graph,
    InputValuesNeeded,
    Node,
    OpenSpec,
    Options,
    Spec,
    Traced,
    Value,
    apply,
    as_list,
    blame,
    holds_sizes,
    run_reference,
    specialize,
)
from pykernels.lowering import Builder, UnusedChoice
from pykernels.native.cpu import Cpu
from pykernels.native.memory import Array
from pykernels.native.threads import get_threads
from pykernels.plan import Schedule, Shape, Symbols, Workspaces, dense_strides, sizes_in
from pykernels.program.cuts import Cut, Cutter, size_now
from pykernels.program.families import give_up, open_inputs
from pykernels.program.handover import FromEarlierStage, Layout, ToLaterStage
from pykernels.program.operands import packaged, plain_out, unboxed
from pykernels.program.outputs import checked_targets, is_direct
from pykernels.program.planner import remember
from pykernels.program.program import Program
from pykernels.program.python_steps import Announced, Obstacle, slow_records
from pykernels.program.report import Report, joined_reports, python_report


class Part(NamedTuple):
    """What one stage of a call did."""

    runner: "Program | PythonStage"
    arrays: Sequence[Array]


class StagedProgram(Program):
    """A program whose graph may turn out to need stages."""

    def __init__(self, options: Options, workspaces: Workspaces | None = None) -> None:
        super().__init__(options, workspaces)
        self._announced = Announced()
        self._stages: dict[Graph, Stages] = {}
        self._stages_by_shapes: dict[Hashable, Stages] = {}  # a trace may give a new graph at every request
        self._is_staged = False  # also if only a variant is

    def schedule(
        self,
        specs: Sequence[Spec],
        strides: Sequence[Shape],
        cpu: Cpu | None = None,
        options: Options | None = None,
    ) -> tuple[Builder, Schedule]:
        # An input whose contents decided a shape while it was small may lead to stages once it has grown.
        if grown := {
            i for i in self._value_inputs if i < len(specs) and size_now(specs[i]) > MAX_OPEN_VALUES
        }:
            bare = [Spec(x.shape, x.dtype) for x in specs]
            known = [x if i in self._value_inputs - grown else bare[i] for i, x in enumerate(specs)]
            with suppress(InputValuesNeeded):
                specialize(self.graph_for(bare), known)
        return super().schedule(specs, strides, cpu, options)

    def _call_generally(self, inputs: Sequence[Any], out: Any) -> Any:
        if not self._is_staged or _are_traced(inputs):
            try:
                return super()._call_generally(inputs, out)
            except ComputedShape:
                if _are_traced(inputs):
                    raise
                self._is_staged = True
        program = self._variant(inputs, out)
        arrays = program.arrays_from(inputs)
        results = program.results_for([Spec(x.shape, x.dtype) for x in arrays])
        return packaged(program._run_in_stages(arrays, plain_out(out, results)), results, out)

    def _variant(self, inputs: Sequence[Any], out: Any) -> "StagedProgram":
        program = self.variant_for(inputs, out)
        assert isinstance(program, StagedProgram)
        return program

    def _run_in_stages(
        self, arrays: Sequence[Array], out: Any = None, parts: list[Part] | None = None
    ) -> list[Array]:
        shapes, results = tuple([(x.shape, x.dtype) for x in arrays]), None
        if (stages := self._stages_by_shapes.get(shapes)) is None:
            graph = self.graph_for([Spec(*x) for x in shapes])
            if (stages := self._stages.get(graph)) is None:
                stages, results = Stages.found(self, graph, arrays)
                remember(self._stages, graph, stages)
            remember(self._stages_by_shapes, shapes, stages)
        if results is None or parts is not None:
            return stages.run(arrays, out, parts)
        return results if out is None else _delivered(results, out)

    def parts(self, arrays: Sequence[Array]) -> list[Part]:
        """The plans and Python stages of a call, in order. Only a graph with stages is run to find them."""
        if not self._stages:
            with suppress(ComputedShape):
                self.plan_for(arrays)
                return [Part(self, arrays)]
        parts: list[Part] = []
        self._run_in_stages(arrays, None, parts)
        return parts

    def bind(self, *inputs: Any, out: Any = None) -> Callable[[], Any]:
        """With stages, and no `out`, each run gives new arrays, as their shapes may differ."""
        try:
            return super().bind(*inputs, out=out)
        except ComputedShape:
            return lambda: self.apply(inputs, out)

    def explain(self, *inputs: Any, cpu: Cpu | None = None, out: Any = None) -> Report:
        """A graph with stages does run, to find their sizes. A bare shape is then filled with ones."""
        program = self._variant(inputs, out)
        if not program._stages:
            with suppress(ComputedShape):
                return super().explain(*inputs, cpu=cpu, out=out)
        parts: list[Part] = []
        program._run_in_stages([program._sample(*pair) for pair in enumerate(inputs)], None, parts)
        return joined_reports([runner.explain(*arrays, cpu=cpu) for runner, arrays in parts])

    def _sample(self, position: int, x: Any) -> Array:
        is_shape = isinstance(x, tuple | list) and all(isinstance(size, Integral) for size in x)
        return np.ones(x, self.usual_dtype(position)) if is_shape else self._array_from(position, unboxed(x))


class GraphProgram(StagedProgram):
    """One optimized graph for all input shapes."""

    def __init__(
        self,
        graph: Graph,
        options: Options,
        announced: Announced | None = None,
        workspaces: Workspaces | None = None,
    ) -> None:
        super().__init__(options, workspaces)
        self._graph, self._announced = graph, announced or self._announced
        self.open_sizes: dict[tuple[int, int], Hashable] = {}  # their names, by input and axis
        self._tried: dict[Hashable, tuple[Builder, Schedule]] = {}  # the first call may reuse a trial

    def graph_for(self, specs: Sequence[Spec]) -> Graph:
        return self._graph

    def declares_open(self, position: int, axis: int) -> bool:
        return (position, axis) in self.open_sizes

    def size_name(self, position: int, axis: int) -> Hashable:
        return self.open_sizes.get((position, axis)) or super().size_name(position, axis)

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
        builder, schedule = super().schedule(specs, strides, cpu, options)
        if cpu is None and options is None:
            self._announced.warn(slow_records(builder.records))
        return builder, schedule

    def try_planning(self, specs: Sequence[Spec], guess: int) -> list[Obstacle]:
        """The Python steps of all stages, if any contents that decide a shape or a branch equal `guess`."""
        specs = [_guessed(x, guess) for x in specs]
        strides = [dense_strides(x.shape, x.dtype.itemsize) for x in specs]
        try:
            builder, schedule = self.schedule(specs, strides, options=replace(self.options, strict=False))
        except ComputedShape:
            return list(self._try_stages(specs, guess))
        if not self._value_inputs:
            self._tried = {_layout(specs, strides): (builder, schedule)}
        return slow_records(builder.records)

    def _try_stages(self, specs: Sequence[Spec], guess: int) -> Iterator[Obstacle]:
        cutter = Cutter(self._graph, [Spec(x.shape, x.dtype) for x in specs])
        known = dict(zip(self._graph.inputs, specs, strict=True))
        arrays = {value: x.data for value, x in known.items() if x.data is not None}
        with suppress(Error):  # the guess may not suit what follows
            for cut in cutter.cuts(arrays):
                if cut.runs_alone or cutter.is_whole(cut):
                    return
                yield from Stage(self, cut, cutter, {}).try_planning([known[x] for x in cut.reads], guess)
                known |= {y: _guessed(cutter.spec(y), guess) for y in cut.writes}
                arrays |= {y: data for y in cut.writes if (data := known[y].data) is not None}

    def results(self, arrays: Sequence[Array]) -> Sequence[Array]:
        return as_list(self.apply(tuple(arrays))) if self._graph.outputs else ()


class Stage(GraphProgram):
    """Part of a graph. It leaves open just those sizes that may differ in the whole."""

    def __init__(
        self, whole: StagedProgram, cut: Cut, cutter: Cutter, layouts: Mapping[Value, Layout]
    ) -> None:
        inputs = [Value(x.name) for x in cut.reads]
        values = {
            x: apply(FromEarlierStage(layouts[x]), given) if x in layouts else given
            for x, given in zip(cut.reads, inputs, strict=True)
        }
        for node in cut.nodes:
            copy = node.copy(x and values.get(x, x) for x in node.inputs)
            values.update(zip(node.outputs, copy.outputs, strict=True))
        outputs = [
            apply(ToLaterStage(layouts[y]), values[y]) if y in layouts else values.get(y, y)
            for y in cut.writes
        ]
        super().__init__(Graph(inputs, outputs), whole.options, whole._announced, whole._workspaces)
        self.registry = whole.registry
        self.unused_choice: str | None = None
        self.open_sizes = {
            (i, axis): name for i, x in enumerate(cut.reads) for axis, name in cutter.open_sizes(x).items()
        }
        self._value_inputs = frozenset(i for i, x in enumerate(cut.reads) if x in cut.deciding)

    def schedule(
        self,
        specs: Sequence[Spec],
        strides: Sequence[Shape],
        cpu: Cpu | None = None,
        options: Options | None = None,
    ) -> tuple[Builder, Schedule]:
        try:
            return super().schedule(specs, strides, cpu, options)
        except UnusedChoice as error:  # it is enough that another stage uses it
            self.unused_choice = str(error)
            unforced = replace(options or self.options, kernel=None, algorithm=None)
            return super().schedule(specs, strides, cpu, unforced)


class PythonStage:
    """A node that gives its shapes by running. So does a branch or a loop that has stages within it."""

    def __init__(self, whole: StagedProgram, cut: Cut, layouts: Mapping[Value, Layout]) -> None:
        self.node: Node = cut.nodes[0]
        self._reads, self._options = cut.reads, whole.options
        self._layouts = {x: layouts[x] for x in cut.reads if x in layouts}

    def results(self, arrays: Sequence[Array]) -> list[Array]:
        known = dict(zip(self._reads, arrays, strict=True))
        known |= {x: layout.restored(known[x]) for x, layout in self._layouts.items()}
        operands = [known.get(x, x.data) if x else None for x in self.node.inputs]
        try:
            results = run_reference(self.node.op, operands)
        except Error as error:
            raise blame(self.node, error) from None
        given = [x for x in operands if x is not None]
        return [y if y.flags.writeable and is_direct(y, given, results) else y.copy() for y in results]

    def explain(self, *arrays: Array, cpu: Cpu | None = None) -> Report:
        name = (cpu or self._options.cpu()).name
        return python_report(self.node, arrays, self.results(arrays), name)


class Stages:
    """A graph's stages, in order. Each is given only what it reads."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._stages: list[tuple[Stage | PythonStage, list[Value], list[Value]]] = []
        self._last_reader: dict[Value, Stage | PythonStage | None] = {}

    @classmethod
    def found(
        cls, whole: StagedProgram, graph: Graph, arrays: Sequence[Array]
    ) -> tuple["Stages", list[Array]]:
        """They are found by running them, which also gives the results."""
        symbols = Symbols()
        try:
            with symbols.in_use():
                settings = {i for i in whole._value_inputs if holds_sizes(Spec.of(arrays[i]))}
                specs = open_inputs(
                    symbols,
                    arrays,
                    settings,
                    lambda _, position, axis: whole.declares_open(position, axis),
                    whole.size_name,
                ).specs
                cutter = Cutter(graph, specs, symbols)
            return (stages := cls(graph)), stages._find(whole, cutter, arrays)
        except Warning:
            raise
        except Exception as error:  # unless some code takes no open size, it is raised again
            give_up(error)
            cutter = Cutter(graph, [Spec(x.shape, x.dtype) for x in arrays])
            return (stages := cls(graph)), stages._find(whole, cutter, arrays)
        finally:
            symbols.forget()

    def _find(self, whole: StagedProgram, cutter: Cutter, arrays: Sequence[Array]) -> list[Array]:
        known, layouts = dict(zip(self._graph.inputs, arrays, strict=True)), dict[Value, Layout]()
        outputs = set(self._graph.outputs)
        for cut in cutter.cuts(known):
            if cut.runs_alone:
                stage: Stage | PythonStage = PythonStage(whole, cut, layouts)
            elif cutter.is_whole(cut) and isinstance(whole, Stage):
                raise ComputedShape.at(cut.nodes[-1])
            else:
                inner = (y for y in cut.writes if y not in outputs and whole.options.device == "cpu")
                layouts |= {y: Layout() for y in inner if _may_be_transposed(cutter.spec(y))}
                stage = Stage(whole, cut, cutter, layouts)
            self._stages.append((stage, cut.reads, cut.writes))
            self._last_reader |= dict.fromkeys(cut.reads, stage)
            known.update(zip(cut.writes, stage.results([known[x] for x in cut.reads]), strict=True))
        self._last_reader |= dict.fromkeys(outputs)
        self._check_forced_choices()
        return self._results(known)

    def _check_forced_choices(self) -> None:
        reasons = [stage.unused_choice for stage, *_ in self._stages if isinstance(stage, Stage)]
        if reasons and all(reasons):
            raise UnusedChoice(max(filter(None, reasons), key=len))

    def run(self, arrays: Sequence[Array], out: Any, parts: list[Part] | None) -> list[Array]:
        known = dict(zip(self._graph.inputs, arrays, strict=True))
        for stage, reads, writes in self._stages:
            given = [known.pop(x) if self._last_reader[x] is stage else known[x] for x in reads]
            if out is not None and isinstance(stage, Stage) and writes == self._graph.outputs:
                return as_list(stage.apply(tuple(given), out))
            known.update(zip(writes, stage.results(given), strict=True))
            if parts is not None:
                # A branch that was not taken at first may have cut a stage again.
                parts += (
                    stage.parts(given) if isinstance(stage, Stage) and stage._stages else [Part(stage, given)]
                )
        return self._results(known) if out is None else _delivered(self._results(known), out)

    def _results(self, known: Mapping[Value, Array]) -> list[Array]:
        outputs = self._graph.outputs
        return [known[y] if outputs.index(y) == i else known[y].copy() for i, y in enumerate(outputs)]


def _delivered(results: Sequence[Array], out: Any) -> list[Array]:
    targets = checked_targets(out, [(y.shape, y.dtype) for y in results])
    for target, y in zip(targets, results, strict=True):
        target[...] = y
    return targets


def _are_traced(inputs: Sequence[Any]) -> bool:
    return any(isinstance(unboxed(x), Traced) for x in inputs)


def _may_be_transposed(x: Spec) -> bool:
    """A small tensor stays in C order, as planning may read it."""
    return x.ndim > 1 and size_now(x) > MAX_VALUE_SIZE


def _layout(specs: Sequence[Spec], strides: Sequence[Shape]) -> Hashable:
    return get_threads(), *(x[:2] for x in specs), *map(tuple, strides)


def _guessed(x: Spec, guess: int) -> Spec:
    is_open = x.data is None and prod(x.shape) <= MAX_VALUE_SIZE
    return Spec.of(np.full(x.shape, guess, x.dtype)) if is_open else x
