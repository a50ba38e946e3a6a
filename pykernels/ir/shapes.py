"""Gives a graph its input shapes: checks every node, and computes away what is then known."""

from collections.abc import Container, Iterable, Sequence
from math import prod
from typing import Any

import numpy as np

from pykernels.errors import ArgumentError, Error, OutOfMemoryError, UnsupportedError
from pykernels.ir.graph import Graph, Node, Value, ancestors
from pykernels.ir.op import Spec, ValueNeeded, as_list, run_reference
from pykernels.ir.size_tensors import OpenSpec, fold_open, open_attributes, value_of
from pykernels.native.memory import Array, check_fits
from pykernels.plan import note_origin, sizes_in, typical

MAX_RANK = 32  # NumPy broadcasts no more
MAX_ELEMENTS = 2**59  # so that offsets in bytes fit 64 bits
# Planning computes a shape from the contents of inputs only if that is this little work.
MAX_VALUE_SIZE, MAX_VALUE_NODES = 256, 24
MAX_OPEN_VALUES = 8  # of one input whose contents decide shapes


class InputValuesNeeded(Exception):
    """Shapes depend on the contents of the graph inputs at `positions`."""

    def __init__(self, positions: set[int]) -> None:
        self.positions = positions


class ComputedShape(UnsupportedError):
    """No plan can reach past a node, as its output shapes depend on data that only a run computes."""

    @classmethod
    def at(cls, node: Node) -> "ComputedShape":
        return cls(f"{node.label}: its output shape depends on computed data")


class ContentsNeeded(Exception):
    """A node has no shapes until these values, which are of the specialized graph, are known."""

    node: Node  # of the outermost graph

    def __init__(self, values: list[Value]) -> None:
        self.values = values


def holds_sizes(x: Spec | Array) -> bool:
    """Whether a plan can leave its contents open."""
    return x.dtype.kind == "i" and x.dtype.itemsize >= 4 and prod(typical(x.shape)) <= MAX_OPEN_VALUES


def blame(node: Node, error: Error) -> Error:
    return type(error)(f"{node.label}: {error}")


def infer(node: Node, specs: Sequence[Spec | None]) -> list[Spec]:
    try:
        results = as_list(node.op.infer(*specs))
        for shape, _, _ in results:
            if len(shape) > MAX_RANK:
                raise ArgumentError(f"its result has rank {len(shape)}; expected at most {MAX_RANK}")
            if prod(filter(None, shape)) >= MAX_ELEMENTS:
                raise OutOfMemoryError(f"its result of shape {shape} is too large to address")
        return results
    except Error as error:
        raise blame(node, error) from None


def _expand(node: Node, inputs: Sequence[Value | None]) -> Any:
    try:
        return node.op.expand(*inputs)
    except Error as error:
        raise blame(node, error) from None


def fold(node: Node, inputs: Sequence[Spec | None], outputs: Sequence[Spec]) -> list[Array]:
    """Computes a node whose inputs are all constant."""
    try:
        check_fits(sum(prod(spec.shape) * spec.dtype.itemsize for spec in outputs), "its result")
        results = run_reference(node.op, [spec and spec.data for spec in inputs])
    except Error as error:
        raise blame(node, error) from None
    with np.errstate(all="ignore"):
        return [result.astype(spec.dtype, copy=False) for result, spec in zip(results, outputs, strict=True)]


def is_known(spec: Spec | None) -> bool:
    return spec is None or spec.data is not None or type(spec) is OpenSpec


def _computed(node: Node, inputs: Sequence[Spec | None], outputs: Sequence[Spec]) -> list[Spec] | None:
    if OpenSpec in map(type, inputs) or sizes_in([y.shape for y in outputs]) or open_attributes(node.op):
        return fold_open(node.op, inputs, outputs)
    return [*map(Spec.of, fold(node, inputs, outputs))]


class Specializer:
    """Copies nodes, with a `spec` on every value. `settled` maps old values to new."""

    def __init__(self, settled: dict[Value, Value]) -> None:
        self.settled = settled
        self._done: set[Node] = set()

    @classmethod
    def of(cls, graph: Graph, specs: Sequence[Spec]) -> "Specializer":
        given = [value_of(x) if type(x) is OpenSpec else Value().settle(x) for x in specs]
        return cls(dict(zip(graph.inputs, given, strict=True)))

    def settle(self, values: Sequence[Value], origin: Node | None = None) -> list[Value]:
        """`origin` is the node that `values` are the expansion of."""
        for node in ancestors(values, self._done):
            if origin:
                node.name, node.rewrites = node.name or origin.name, node.rewrites or origin.rewrites
            self.settle_node(node)
        return [self.settled.get(value, value) for value in values]

    def settle_node(self, node: Node) -> None:
        note_origin(node)
        try:
            self.settled.update(zip(node.outputs, self._settled_outputs(node), strict=True))
        except ContentsNeeded as need:
            need.node = node
            raise

    def inputs_needed(self, need: ContentsNeeded) -> list[Value]:
        """Those of the node's own inputs from whose contents planning can work out what it needs."""
        inputs = {x: self.settled.get(x, x) for x in need.node.inputs if x}
        sources = _cheap_sources(need.values, {x.producer for x in inputs.values()})
        found = {x: y for x, y in inputs.items() if y in sources and not is_known(y.spec)}
        if getattr(need.node.op, "can_run", False) and not set(need.values) <= set(found.values()):
            # What a subgraph computes from data is better left to stages within it.
            return [*found] if _are_settings(found.values(), need.values) else []
        return [*found]

    def _settled_outputs(self, node: Node) -> list[Value]:
        inputs = [value and self.settled.get(value, value) for value in node.inputs]
        specs = [value.spec if value else None for value in inputs]
        try:
            if (expansion := _expand(node, inputs)) is not None:
                return self.settle(as_list(expansion), node)
            results = infer(node, specs)
        except ValueNeeded as need:
            raise ContentsNeeded([value for value in inputs if value and value.spec is need.spec]) from None
        if not all(map(is_known, results)) and node.op.foldable and all(map(is_known, specs)):
            results = _computed(node, specs, results) or results
        if all(map(is_known, results)):
            values = [*map(value_of, results)]
            self._done.update(value.producer for value in values if value.producer)
            return values
        self._done.add(copy := node.copy(inputs))
        return [value.settle(spec) for value, spec in zip(copy.outputs, results, strict=True)]


def _cheap_sources(values: Sequence[Value], known: Container[Node | None] = ()) -> set[Value]:
    """All the values that these are computed from; or none, if that is too much work for planning."""
    nodes = ancestors(values, known)
    sources = {*values, *(value for node in nodes for value in node.inputs if value)}
    is_cheap = len(nodes) <= MAX_VALUE_NODES and all(prod(x.shape) <= MAX_VALUE_SIZE for x in sources)
    return sources if is_cheap else set()


def _are_settings(sources: Iterable[Value], needed: Iterable[Value]) -> bool:
    """Whether their contents change about as seldom as what is computed from them."""
    kinds = {y.spec.dtype.kind for y in needed if y.spec}
    return all(
        holds_sizes(x) or (kinds <= {x.dtype.kind} and prod(typical(x.shape)) <= MAX_OPEN_VALUES)
        for x in (value.spec for value in sources)
        if x
    )


def specialize(graph: Graph, specs: Sequence[Spec]) -> Graph:
    """A copy of `graph` for these inputs. May raise InputValuesNeeded or ComputedShape."""
    inputs = [Value(value.name).settle(spec) for value, spec in zip(graph.inputs, specs, strict=True)]
    given = [value_of(spec) if type(spec) is OpenSpec else x for x, spec in zip(inputs, specs, strict=True)]
    specializer = Specializer(dict(zip(graph.inputs, given, strict=True)))
    try:
        return Graph(inputs, specializer.settle(graph.outputs))
    except ContentsNeeded as need:
        sources = _cheap_sources(need.values)
        positions = {i for i, value in enumerate(inputs) if value in sources and value.data is None}
        # Other data would join the plan's key, though many contents give the same shapes. A stage is cheaper.
        needed = specializer.inputs_needed(need)
        computed = [specializer.settled[x] for x in needed if x.producer]
        if positions and needed and (not computed or _are_settings((inputs[i] for i in positions), computed)):
            raise InputValuesNeeded(positions) from None
        raise ComputedShape.at(need.node) from None
