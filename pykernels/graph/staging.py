"""Runs a graph in stages, where a shape depends on computed data, as it does after a suppression of boxes."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from pykernels.errors import Error
from pykernels.graph.importing import Untranslated
from pykernels.graph.ir import Graph, Node, Value, ancestors
from pykernels.graph.op import Spec, run_reference
from pykernels.graph.options import Options
from pykernels.graph.program import Program, find_override
from pykernels.graph.report import Report
from pykernels.graph.shapes import MAX_VALUE_SIZE, ComputedShape, blame
from pykernels.native.memory import Array


class GraphProgram(Program):
    """One optimized graph for all input shapes."""

    def __init__(self, graph: Graph, options: Options) -> None:
        super().__init__(options)
        self._graph = graph
        self._stages: Stages | None = None

    def graph_for(self, specs: Sequence[Spec]) -> Graph:
        return self._graph

    def schedule(self, specs: Sequence[Spec], *args: Any, **kwargs: Any) -> Any:
        """An input whose contents decided a shape while it was small leads to stages once it is large."""
        small = [x if prod(x.shape) <= MAX_VALUE_SIZE else Spec(x.shape, x.dtype) for x in specs]
        return super().schedule(small, *args, **kwargs)

    def _call_generally(self, inputs: Sequence[Any], out: Any) -> Any:
        if self._stages is None or out is not None or find_override("call", *inputs):
            try:
                return super()._call_generally(inputs, out)
            except ComputedShape as need:
                if out is not None or find_override("call", *inputs):
                    raise
                self._stages = Stages(self._graph, need, self.options)
        arrays = self.arrays_from(inputs)
        self.graph_for([Spec(x.shape, x.dtype) for x in arrays])
        return self._package(self._stages.run(arrays))

    def explain(self, *inputs: Any, **options: Any) -> Report:
        """Of a graph that runs in stages, the first stage."""
        try:
            return super().explain(*inputs, **options)
        except ComputedShape as need:
            samples = [self._sample(position, x) for position, x in enumerate(inputs)]
            report = Stages(self._graph, need, self.options).head.explain(*samples, **options)
            return replace(report, cpu=f"up to {need.node.label}, which decides later shapes: {report.cpu}")

    def _sample(self, position: int, x: Any) -> Array:
        is_shape = isinstance(x, tuple | list) and all(isinstance(size, int) for size in x)
        return np.zeros(x, self.usual_dtype(position)) if is_shape else self._array_from(position, x)

    def results(self, arrays: Sequence[Array]) -> Sequence[Array]:
        results: Any = self(*arrays) if self._graph.outputs else ()
        return results if type(results) is tuple else [results]


class Stages:
    """The head computes all that one node reads. The tail is planned once that is known."""

    def __init__(self, graph: Graph, need: ComputedShape, options: Options) -> None:
        node = need.node
        before = set(ancestors(node.inputs))
        # A node that runs in Python anyway gives its shapes by running, between the two.
        self.middle: Node | None = node if isinstance(node.op, Untranslated) else None
        if not before and self.middle is None:
            raise need
        read = [*graph.outputs, *(x for later in graph.nodes() if later not in before for x in later.inputs)]
        self.inputs = graph.inputs
        self.computed = list(dict.fromkeys(x for x in read if x and x.producer in before))
        self.carried = [*self.inputs, *self.computed, *(node.outputs if self.middle else ())]
        stand_ins = {value: Value(value.name) for value in self.carried}
        self.head = GraphProgram(Graph(self.inputs, self.computed), options)
        unforced = replace(options, kernel=None, algorithm=None)  # a forced choice must find a node
        self.tail = GraphProgram(Graph(list(stand_ins.values()), graph.instantiate(stand_ins)), unforced)

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        known = dict(zip([*self.inputs, *self.computed], [*arrays, *self.head.results(arrays)], strict=True))
        if node := self.middle:
            operands = [known.get(x, x.data) if x else None for x in node.inputs]
            try:
                known.update(zip(node.outputs, run_reference(node.op, operands), strict=True))
            except Error as error:
                raise blame(node, error) from None
        return list(self.tail.results([known[value] for value in self.carried]))
