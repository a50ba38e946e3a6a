"""Gives a graph its input shapes: checks every node, and computes away what is then known."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from pykernels.errors import Error, UnsupportedError
from pykernels.graph.ir import Graph, Node, Value, ancestors, constant
from pykernels.graph.op import Spec, ValueNeeded, as_list, run_reference
from pykernels.native.memory import Array, check_fits

MAX_VALUE_INPUT_SIZE = 4096


class InputValuesNeeded(Exception):
    """Shapes depend on the contents of the graph inputs at `positions`."""

    def __init__(self, positions: set[int]) -> None:
        self.positions = positions


class ShapeFollowsData(Exception):
    """An operator's output shapes are known only once it has run."""


def blame(node: Node, error: Error) -> Error:
    return type(error)(f"{node.label}: {error}")


def infer(node: Node, specs: Sequence[Spec | None]) -> list[Spec]:
    try:
        return as_list(node.op.infer(*specs))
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


class Specializer:
    """Copies nodes, with a `spec` on every value. `settled` maps old values to new."""

    def __init__(self, settled: dict[Value, Value]) -> None:
        self.settled = settled
        self._done: set[Node] = set()

    def settle(self, values: Sequence[Value]) -> list[Value]:
        for node in ancestors(values, self._done):
            self.settled.update(zip(node.outputs, self._settle_node(node), strict=True))
        return [self.settled.get(value, value) for value in values]

    def _settle_node(self, node: Node) -> list[Value]:
        inputs = [value and self.settled.get(value, value) for value in node.inputs]
        specs = [value.spec if value else None for value in inputs]
        try:
            if (expansion := _expand(node, inputs)) is not None:
                return self.settle(as_list(expansion))
            results = infer(node, specs)
        except ValueNeeded as need:
            raise _NodeNeedsValue(
                node, next(value for value in inputs if value and value.spec is need.spec)
            ) from None
        if all(spec.data is not None for spec in results):
            return [constant(spec.data) for spec in results]
        if node.op.foldable and all(spec is None or spec.data is not None for spec in specs):
            return [constant(array) for array in fold(node, specs, results)]
        self._done.add(copy := node.copy(inputs))
        return [value.settle(spec) for value, spec in zip(copy.outputs, results, strict=True)]


class _NodeNeedsValue(Exception):
    def __init__(self, node: Node, value: Value) -> None:
        self.node, self.value = node, value


def specialize(graph: Graph, specs: Sequence[Spec]) -> Graph:
    """A copy of `graph` for these inputs. May raise InputValuesNeeded."""
    inputs = [Value(value.name).settle(spec) for value, spec in zip(graph.inputs, specs, strict=True)]
    try:
        return Graph(inputs, Specializer(dict(zip(graph.inputs, inputs, strict=True))).settle(graph.outputs))
    except _NodeNeedsValue as need:
        sources = {need.value, *(value for node in ancestors([need.value]) for value in node.inputs)}
        positions = {i for i, value in enumerate(inputs) if value in sources and value.data is None}
        if not positions or any(prod(specs[i].shape) > MAX_VALUE_INPUT_SIZE for i in positions):
            raise UnsupportedError(
                f"{need.node.label}: its output shape depends on computed data; shapes may depend only on "
                f"other shapes, and on inputs of at most {MAX_VALUE_INPUT_SIZE} elements"
            ) from None
        raise InputValuesNeeded(positions) from None
