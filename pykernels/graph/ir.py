"""Values, nodes and graphs. A graph is whatever its outputs depend on."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pykernels.graph.op import Op, Spec
from pykernels.native.memory import Array, DType
from pykernels.plan.tensor import Tensor


class Value:
    """A graph input, a constant, or a node's output.

    `spec` is set for constants, and for every value of a graph that has been given input shapes. Before
    that, `dtype` and `rank` say what is known for all shapes, and may be None.
    """

    __slots__ = ("_tensor", "dtype", "name", "producer", "rank", "spec")

    def __init__(self, name: str = "", dtype: DType | None = None, rank: int | None = None) -> None:
        self.name, self.dtype, self.rank = name, dtype, rank
        self.producer: Node | None = None
        self.spec: Spec | None = None
        self._tensor: Tensor | None = None

    def settle(self, spec: Spec) -> "Value":
        self.spec, self.dtype, self.rank = spec, spec.dtype, len(spec.shape)
        return self

    @property
    def data(self) -> Array | None:
        """A constant's contents, which nobody may change."""
        return self.spec.data if self.spec else None

    @property
    def op(self) -> Op | None:
        return self.producer.op if self.producer else None

    @property
    def tensor(self) -> Tensor:
        """A constant as plans see it. It is made once, so that they share what is packed from it."""
        if self._tensor is None:
            assert self.data is not None
            self._tensor = Tensor.constant(self.data)
        return self._tensor


def constant(data: Any, name: str = "") -> Value:
    array = np.asarray(data)
    return Value(name).settle(Spec.of(array if array.flags.aligned else array.copy()))


class Node:
    __slots__ = ("inputs", "name", "op", "outputs", "rewrites")

    def __init__(self, op: Op, inputs: Iterable[Value | None], name: str = "") -> None:
        self.op, self.inputs, self.name = op, list(inputs), name
        self.outputs = [Value() for _ in range(op.output_count)]
        self.rewrites: tuple[str, ...] = ()  # the names of those that made it
        for value in self.outputs:
            value.producer = self

    @property
    def input_specs(self) -> list[Spec | None]:
        return [value.spec if value else None for value in self.inputs]

    @property
    def label(self) -> str:
        return f"{self.op.label} node {self.name!r}" if self.name else self.op.label

    def copy(self, inputs: Iterable[Value | None]) -> "Node":
        node = Node(self.op, inputs, self.name)
        node.rewrites = self.rewrites
        for new, old in zip(node.outputs, self.outputs, strict=True):
            new.name, new.dtype, new.rank = old.name, old.dtype, old.rank
        return node


def apply(op: Op, *inputs: Value | None) -> Value:
    """Makes a node, and returns its first output."""
    return Node(op, inputs).outputs[0]


def ancestors(values: Sequence[Value | None], known: Any = ()) -> list[Node]:
    """The nodes that `values` depend on, in an order that can run. The walk stops at `known` nodes.

    A node's first input is computed last, so that a chain of layers stays together.
    """
    ordered: list[Node] = []
    seen: set[Node] = set()
    stack = [(value.producer, False) for value in reversed(values) if value and value.producer]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            ordered.append(node)
        elif node not in seen and node not in known:
            seen.add(node)
            stack.append((node, True))
            stack += [(value.producer, False) for value in node.inputs if value and value.producer]
    return ordered


class Graph:
    def __init__(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
        self.inputs, self.outputs = list(inputs), list(outputs)

    def nodes(self) -> list[Node]:
        return ancestors(self.outputs)

    def instantiate(self, bindings: Mapping[Value, Value]) -> list[Value]:
        """Copies the nodes, with `bindings` in place of some values. Returns the copy's outputs."""
        mapped = dict(bindings)
        for node in self.nodes():
            copy = node.copy(value and mapped.get(value, value) for value in node.inputs)
            for old, new in zip(node.outputs, copy.outputs, strict=True):
                mapped.setdefault(old, new)
        return [mapped.get(value, value) for value in self.outputs]

    def copy(self) -> "Graph":
        """New nodes on the same inputs and constants."""
        return Graph(self.inputs, self.instantiate({}))
