"""The rewrite engine. A rewrite looks at one node, and may offer other values for its outputs."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from pykernels.graph.ir import Graph, Node, Value, ancestors
from pykernels.graph.op import Op, as_list
from pykernels.graph.options import Options
from pykernels.graph.shapes import infer


class Stage(IntEnum):
    """Stages run in order, each until nothing changes."""

    SIMPLIFY = 0  # folds constants and drops no-ops; it also runs beside the next three
    RECOVER = 1  # finds operators in their spelled-out forms
    QUANTIZE = 2
    FUSE = 3
    SHAPED = 4  # runs for each new input shape, when every value has its spec
    LAYOUT = 5  # likewise, and last: chooses layouts for whole regions


@dataclass(frozen=True)
class Rewrite:
    name: str
    stage: Stage
    roots: tuple[type[Op], ...]
    function: Callable[["Editor", Any], Value | Sequence[Value] | dict[Node, Value] | None]
    priority: int = 0  # where two match a node, the higher wins, then the first by name


def rewrite(
    stage: Stage, *roots: type[Op], priority: int = 0
) -> Callable[[Callable[["Editor", Any], Any]], Rewrite]:
    """Makes a Rewrite of `function(editor, node)`, which is tried on nodes of the `roots` types.

    The function builds its replacement with `apply` and `constant`, and changes no existing node.
    It may replace several nodes, by returning a dict.
    """
    return lambda function: Rewrite(function.__name__, stage, roots, function, priority)


class Editor:
    """A graph under rewriting, and who reads each of its values."""

    def __init__(self, graph: Graph, options: Options) -> None:
        self.graph, self.options = graph, options
        self._readers: defaultdict[Value, list[Node]] = defaultdict(list)
        self._live: set[Node] = set()
        self._link(graph.nodes())

    def readers(self, value: Value) -> Sequence[Node]:
        return self._readers[value]

    def is_private(self, value: Value) -> bool:
        """Whether just one node reads `value`, once, so that fusing it away repeats no work."""
        return len(self._readers[value]) == 1 and value not in self.graph.outputs

    def run(self, rules: Iterable[Rewrite]) -> None:
        ranked = sorted(rules, key=lambda rule: (rule.stage, -rule.priority, rule.name))
        by_type: dict[type[Op], list[Rewrite]] = {}
        changed = bool(ranked)
        while changed:
            changed = False
            for node in self.graph.nodes():
                kind = type(node.op)
                if kind not in by_type:
                    by_type[kind] = [rule for rule in ranked if issubclass(kind, rule.roots)]
                for rule in by_type[kind] if node in self._live else ():
                    if (result := rule.function(self, node)) is not None:
                        for old, values in (result if isinstance(result, dict) else {node: result}).items():
                            self._replace(old, as_list(values), rule)
                        changed = True
                        break

    def _link(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            self._live.add(node)
            for value in filter(None, node.inputs):
                self._readers[value].append(node)

    def _replace(self, node: Node, values: list[Value], rule: Rewrite) -> None:
        added = ancestors(values, self._live)
        for old, new in zip(node.outputs, values, strict=True):
            readers = self._readers.pop(old, [])
            for reader in readers:
                reader.inputs = [new if value is old else value for value in reader.inputs]
            self._readers[new] += readers
            if old in self.graph.outputs:
                self.graph.outputs = [new if value is old else value for value in self.graph.outputs]
            if new.producer in added:
                new.name, new.dtype, new.rank = old.name, old.dtype, old.rank
        self._link(added)
        removed = self._unlink(node)
        history = tuple(
            dict.fromkeys([*(name for gone in reversed(removed) for name in gone.rewrites), rule.name])
        )
        for fresh in added:
            fresh.name = fresh.name or next((gone.name for gone in reversed(removed) if gone.name), "")
            fresh.rewrites = history
            if rule.stage >= Stage.SHAPED:
                for value, spec in zip(fresh.outputs, infer(fresh, fresh.input_specs), strict=True):
                    value.settle(spec)

    def _unlink(self, root: Node) -> list[Node]:
        """Removes `root`, and whatever only it needed."""
        removed, stack = [], [root]
        while stack:
            node = stack.pop()
            if node in self._live and not any(
                self._readers[value] or value in self.graph.outputs for value in node.outputs
            ):
                self._live.remove(node)
                removed.append(node)
                for value in filter(None, node.inputs):
                    self._readers[value].remove(node)
                    stack += [value.producer] if value.producer else []
        return removed


def optimize(graph: Graph, rules: Sequence[Rewrite], options: Options) -> Graph:
    """A copy of `graph` after every stage that does not depend on shapes."""
    editor = Editor(graph.copy(), options)
    for stage in (Stage.RECOVER, Stage.QUANTIZE, Stage.FUSE):
        editor.run(rule for rule in rules if rule.stage in (Stage.SIMPLIFY, stage))
    return editor.graph


def optimize_shaped(graph: Graph, rules: Sequence[Rewrite], options: Options) -> None:
    editor = Editor(graph, options)
    for stage in (Stage.SHAPED, Stage.LAYOUT):
        editor.run(rule for rule in rules if rule.stage is stage)
