"""Rules, and what they are given.

A rule is `translate(node, *inputs)`. It builds graph nodes with `apply`, and returns one value or several.
An omitted input is None, or is not passed if it comes last. It reads shapes and contents with the
functions of `importers.deferral`, and raises UnsupportedError for a form that it does not cover.
An attribute that it overlooks refuses the node (`importers.attributes`), and so does a result's wrong type.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol

from pykernels.importers.attributes import Attributes, HasAttributes
from pykernels.importers.building import Table
from pykernels.ir import Graph, Options, Value

if TYPE_CHECKING:  # plugins import this module without the onnx extra
    from onnx import GraphProto, NodeProto

    from pykernels.importers.onnx.signatures import Signature


# Outside the default domain, an operator's name is like "com.microsoft.Gelu".
RULES, DEFINITIONS = Table(), Table()
rule, defines = RULES.adding, DEFINITIONS.adding


class Surroundings(Protocol):
    """The graph that a node lies in."""

    opsets: Mapping[str, int]

    @property
    def options(self) -> Options: ...

    def lookup(self, name: str) -> Value: ...

    def build(self, node: "OnnxNode", inputs: Sequence[Value | None]) -> list[Value]: ...

    def inline(self, graph: "GraphProto", inputs: Sequence[Value] = ()) -> list[Value]: ...

    def separate(self, graph: "GraphProto", inputs: Sequence[Value] = ()) -> tuple[Graph, list[Value]]: ...


@dataclass(eq=False, slots=True)
class OnnxNode(HasAttributes):
    """`node["axis"]` is an attribute, or its default in this opset. Strings are str, lists are tuples,
    and tensors are arrays."""

    operator: str
    name: str
    opset: int
    attributes: Attributes
    output_count: int  # up to the last one that is used; a rule may return more
    proto: "NodeProto"
    signature: "Signature | None"  # None outside ONNX's own domains
    scope: Surroundings

    def changed(self, **values: Any) -> "OnnxNode":
        """With other attributes, for a rule that hands it to another. What that one reads counts here too."""
        return replace(self, attributes=replace(self.attributes, given={**self.attributes.given, **values}))


def captured_names(proto: "NodeProto") -> list[str]:
    """The outer tensors that a node's subgraphs read."""
    names: list[str] = []
    for graph in [attribute.g for attribute in proto.attribute if attribute.type == attribute.GRAPH]:
        own = {"", *(info.name for info in graph.input), *(tensor.name for tensor in graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        read = [name for inner in graph.node for name in (*inner.input, *captured_names(inner))]
        names += [name for name in (*read, *(info.name for info in graph.output)) if name not in own]
    return list(dict.fromkeys(names))
