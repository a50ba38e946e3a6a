"""Finds where a graph must stop, because a later shape depends on computed data."""

from collections import defaultdict, deque
from collections.abc import Container, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from math import prod
from typing import Any, NamedTuple

import numpy as np

from pykernels.errors import Error
from pykernels.ir import (
    ComputedShape,
    ContentsNeeded,
    Graph,
    Node,
    OpenSpec,
    Spec,
    Specializer,
    Value,
    ancestors,
    holds_sizes,
    is_known,
    spec_of_numbers,
    value_of,
)
from pykernels.native.memory import Array
from pykernels.plan import Size, Symbols, value_now

EXAMPLE_SIZES = 64, 2, 1  # a large one first, so that a traced function can index it


class Cut(NamedTuple):
    """The nodes of one stage."""

    nodes: list[Node]
    reads: list[Value]
    writes: list[Value]
    deciding: set[Value]  # those whose contents decide its shapes
    runs_alone: bool = False  # it is one node, which gives its shapes by running


class Cutter:
    """Gives each node its shapes just once, as soon as it can have them. When no node is left that can, all
    that the others wait for makes one stage.

    With `symbols`, every size that a stage computes is a new one.
    """

    def __init__(self, graph: Graph, specs: Sequence[Spec], symbols: Symbols | None = None) -> None:
        self.graph, self._symbols, self._is_open = graph, symbols or Symbols(), symbols is not None
        self._specializer = Specializer.of(graph, specs)
        self._settled = self._specializer.settled
        self._nodes, self._outputs = graph.nodes(), set(graph.outputs)
        self._readers: defaultdict[Value, list[Node]] = defaultdict(list)
        self._missing = dict.fromkeys(self._nodes, 0)  # how many of its inputs have no shape yet
        for node in self._nodes:
            for x in node.inputs:
                if x and x.producer:
                    self._readers[x].append(node)
                    self._missing[node] += 1
        self._ready = deque(node for node in self._nodes if not self._missing[node])
        self._needs: defaultdict[Node, list[Value]] = defaultdict(list)
        self._placed: set[Node] = set()

    def spec(self, value: Value) -> Spec:
        spec = self._settled.get(value, value).spec
        assert spec
        return spec

    def is_whole(self, cut: Cut) -> bool:
        return len(cut.nodes) == len(self._nodes)

    def open_sizes(self, value: Value) -> dict[int, Hashable]:
        """Their names, by axis. The axes -1, -2 and so on stand for the elements."""
        sizes: dict[int, Any] = dict(enumerate((spec := self.spec(value)).shape))
        with self._symbols.in_use():
            if type(spec) is OpenSpec and holds_sizes(spec):
                sizes |= {-1 - i: x for i, x in enumerate(spec.numbers().flat)}
        return {axis: size.name for axis, size in sizes.items() if type(size) is Size}

    def cuts(self, arrays: Mapping[Value, Array]) -> Iterator[Cut]:
        """`arrays` holds the graph's inputs, and the caller adds what each stage writes. The last writes the
        graph's outputs, except for those that another has made."""
        made: set[Value] = set()
        while True:
            waiting, alone = self._settle_ready(arrays)
            if not waiting and not alone:
                break
            wanted: list[Value | None] = [x for node in waiting for x in self._needs[node]]
            wanted += [x for node in alone for x in node.inputs]
            if nodes := ancestors(wanted, self._placed):
                yield (cut := self._cut(self._with_shape_readers(nodes), set(wanted)))
                made.update(cut.writes)
            for node in alone:
                self._placed.add(node)
                yield Cut([node], self._reads([node]), node.outputs, set(), runs_alone=True)
                for y in node.outputs:
                    shape = tuple(map(self._computed_size, arrays[y].shape))
                    self._settled[y] = Value().settle(Spec(shape, arrays[y].dtype))
                self._release(node)
                made.update(node.outputs)
            self._ready += waiting
        if rest := [y for y in dict.fromkeys(self.graph.outputs) if y not in made]:
            nodes = ancestors(rest, self._placed)
            yield Cut(nodes, self._reads(nodes, rest), rest, self._deciding(nodes))

    def _settle_ready(self, arrays: Mapping[Value, Array]) -> tuple[list[Node], list[Node]]:
        """Gives the nodes that wait for contents, and those that must run to have shapes."""
        waiting, alone = [], []
        with self._symbols.in_use():
            while self._ready:
                node = self._ready.popleft()
                try:
                    self._specializer.settle_node(node)
                except ContentsNeeded as need:
                    needs = self._specializer.inputs_needed(need)
                    self._needs[node] += needs
                    if needs and all(x in arrays for x in needs):
                        for x in needs:
                            self._learn(x, arrays[x])
                        self._ready.append(node)
                    elif needs:
                        waiting.append(node)
                    elif getattr(node.op, "can_run", False):
                        alone.append(node)
                    else:
                        raise ComputedShape.at(node) from None
                else:
                    self._release(node)
        return waiting, alone

    def _release(self, node: Node) -> None:
        for reader in (reader for y in node.outputs for reader in self._readers[y]):
            self._missing[reader] -= 1
            if not self._missing[reader]:
                self._ready.append(reader)

    def _learn(self, value: Value, array: Array) -> None:
        spec = Spec.of(array)
        if value.producer and holds_sizes(spec):
            spec = spec_of_numbers(map(self._computed_size, array.ravel().tolist()), array.shape, array.dtype)
        self._settled[value] = value_of(spec)

    def _computed_size(self, size: int) -> int:
        """Sizes of 0 and 1 get plans of their own. What follows from one is opened when it changes."""
        return self._symbols.input(size, 2) if self._is_open and size > 1 else size

    def _with_shape_readers(self, nodes: list[Node]) -> list[Node]:
        """A tensor need not leave its stage just for its shape to be read."""

        def reads_only_shape(node: Node, x: Value) -> bool:
            is_settled = all(y in self._settled for y in node.outputs)
            return is_settled and node.inputs == [x] and all(is_known(self.spec(y)) for y in node.outputs)

        inside, added = set(nodes), []
        for x in (x for node in nodes for x in node.outputs if not is_known(self.spec(x))):
            outside = [node for node in self._readers[x] if node not in inside]
            if all(reads_only_shape(node, x) for node in outside):
                added += outside
        return nodes + added

    def _cut(self, nodes: list[Node], wanted: Container[Value | None]) -> Cut:
        self._placed.update(nodes)
        inside, writes = set(nodes), dict[Value, None]()
        for node in nodes:
            for y in node.outputs:
                if y in self._outputs or not self._placed.issuperset(self._readers[y]):
                    writes[y] = None
            # A view of what later stages can read anyway would cost a copy here. They make it again.
            if source := self._viewed(node):
                (y,) = node.outputs
                is_there = source in writes or source.producer not in inside
                if is_there and y in writes and y not in wanted and y not in self._outputs:
                    del writes[y]
                    self._placed.remove(node)
        return Cut(nodes, self._reads(nodes), [*writes], self._deciding(nodes))

    def _viewed(self, node: Node) -> Value | None:
        """The one input that it only rearranges or repeats."""
        if node.op.selects_from != 1 or len(node.inputs) != 1 or node.op.output_count != 1:
            return None
        source, y = node.inputs[0], node.outputs[0]
        return source if source and size_now(self.spec(y)) >= size_now(self.spec(source)) else None

    def _deciding(self, nodes: Sequence[Node]) -> set[Value]:
        return {x for node in nodes for x in self._needs.get(node, ())}

    @staticmethod
    def _reads(nodes: Sequence[Node], outputs: Sequence[Value] = ()) -> list[Value]:
        inside, read = set(nodes), [*(x for node in nodes for x in node.inputs), *outputs]
        return [x for x in dict.fromkeys(read) if x and x.data is None and x.producer not in inside]


def example_outputs(graph: Graph, specs: Sequence[Spec]) -> list[Spec]:
    """Their types and ranks, with sizes that a run might compute."""
    for guess in EXAMPLE_SIZES[:-1]:
        with suppress(Error):
            return _outputs_for(graph, specs, guess)
    return _outputs_for(graph, specs, EXAMPLE_SIZES[-1])


def _outputs_for(graph: Graph, specs: Sequence[Spec], guess: int) -> list[Spec]:
    cutter = Cutter(graph, specs)

    def filled(value: Value, number: int) -> Array:
        shape, dtype, data = cutter.spec(value)
        return np.broadcast_to(np.array(number, dtype), shape) if data is None else data

    arrays = {x: filled(x, guess) for x in graph.inputs}
    for cut in cutter.cuts(arrays):
        if cut.runs_alone:
            op, inputs = cut.nodes[0].op, [filled(x, 1) if x else None for x in cut.nodes[0].inputs]
            arrays.update(zip(cut.writes, getattr(op, "example", op.reference)(*inputs), strict=True))
        else:
            arrays |= {y: filled(y, guess) for y in cut.writes}
    return [Spec(*cutter.spec(y)[:2]) for y in graph.outputs]


def size_now(x: Spec) -> int:
    """How many elements it has in this call."""
    return prod(map(value_now, x.shape))
