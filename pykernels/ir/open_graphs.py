"""Graphs whose operators hold sizes that follow from the inputs' shapes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import is_dataclass
from numbers import Number
from typing import Any

import numpy as np

from pykernels.ir.graph import Graph, constant
from pykernels.ir.op import Op
from pykernels.ir.open_numbers import OpenNumber
from pykernels.ir.size_tensors import FromSizes
from pykernels.plan import Size, Symbols, current_symbols, pinned, settled, sizes_in, substituted, typical


def with_sizes(function: Callable[[Any], Any], x: Any) -> Any:
    """An operator or an attribute with each size replaced. It is `x` itself if none changes."""
    if type(x) in (Size, OpenNumber):
        return function(x)
    if isinstance(x, tuple | list):
        items = [with_sizes(function, item) for item in x]
        if any(new is not old for new, old in zip(items, x, strict=True)):
            return tuple.__new__(type(x), items) if isinstance(x, tuple) else items
    elif isinstance(x, Op) or is_dataclass(type(x)):
        old = [*getattr(x, "__dict__", {}).values()]
        if (new := with_sizes(function, old)) is not old:
            vars(x := copy(x)).update(zip(list(vars(x)), new, strict=True))
    return x


def _is_transparent(x: Any) -> bool:
    """Whether `with_sizes` sees all that it holds."""
    if isinstance(x, tuple | list):
        return all(map(_is_transparent, x))
    if isinstance(x, Op) or is_dataclass(type(x)):
        return not hasattr(x, "__slots__") and _is_transparent([*vars(x).values()])
    return x is None or isinstance(x, Number | Size | str | bytes | np.dtype | np.ndarray)


class OpenGraph:
    """A graph, and the guards on its inputs' sizes under which it is right."""

    graph: Graph

    def __init__(self) -> None:
        self.symbols = Symbols()
        self.is_open = False  # whether any operator holds a size
        self._pins: list[tuple[int, int]] = []

    def __del__(self) -> None:
        self.symbols.forget()

    @contextmanager
    def building(self, numbers: Sequence[int]) -> Iterator[list[int]]:
        """Gives a size for each number. Those that anything keeps afterwards are plain numbers to it."""
        with self.symbols.in_use() as symbols:
            try:
                yield [symbols.input(number, 0) for number in numbers]
                ops = [node.op for node in self.graph.nodes()] if numbers else []
                self.is_open = with_sizes(type, ops) is not ops
                # A plugin's operator may keep a size where it could not be found and replaced.
                if not all(type(op).__module__.startswith("pykernels.") or _is_transparent(op) for op in ops):
                    pinned(symbols.inputs)
                self._pins = [(i, size.value) for i, size in enumerate(symbols.inputs) if size.is_pinned]
            finally:
                symbols.close()

    def drop_guards(self) -> None:
        self.symbols.forget()
        self._pins = []

    def serves(self, numbers: Sequence[int]) -> bool:
        known: dict[int, Any] = {}
        return all(numbers[i] == value for i, value in self._pins) and all(
            guard.relation(*substituted((guard.left, guard.right), numbers, known))
            for guard in self.symbols.guards.values()
        )

    def require(self, sizes: Sequence[int]) -> None:
        """Passes its guards on to whatever is being built for these sizes, which it serves."""
        if not sizes_in(sizes) or not (symbols := current_symbols.get()):
            return
        known: dict[int, Any] = {}
        for guard in self.symbols.guards.values():
            with symbols.on_behalf_of(guard.origin):
                guard.relation(*substituted((guard.left, guard.right), sizes, known))

    def graph_at(self, sizes: Sequence[int], varying: Sequence[bool] | None = None) -> Graph:
        """For sizes that it serves. Those that are not `varying` are pinned, if an operator holds them."""
        self.require(sizes)
        if not self.is_open:
            return self.graph
        known: dict[int, Any] = {}
        given = [size if not varying or varying[i] else typical(size) for i, size in enumerate(sizes)]

        def replaced(size: Size) -> Any:
            return settled(substituted(size, given, known))

        graph = self.graph.copy()
        for node in (nodes := graph.nodes()):
            node.op = with_sizes(replaced, node.op)
        pinned([size for i, size in enumerate(sizes) if i in known and given[i] is not size])
        numbers = {
            node.outputs[0]: constant(node.op.reference())
            for node in nodes
            if isinstance(node.op, FromSizes) and not sizes_in(node.op.arguments)
        }
        return Graph(graph.inputs, graph.instantiate(numbers)) if numbers else graph
