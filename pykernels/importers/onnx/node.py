"""Rules, and what they are given.

A rule is `translate(node, *inputs)`. It builds graph nodes with `apply`, and returns one value or several.
An omitted input is None, or is not passed if it comes last. It reads shapes and contents with the
functions of `importers.deferral`, and raises UnsupportedError for a form that it does not cover.
An attribute that it overlooks refuses the node (`importers.attributes`), and so does a result's wrong type.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from pykernels.graph.ir import Value
from pykernels.importers.attributes import Attributes, HasAttributes

if TYPE_CHECKING:  # plugins import this module without the onnx extra
    from onnx import NodeProto

    from pykernels.importers.onnx.signatures import Signature
    from pykernels.importers.onnx.translation import Scope

Rule = Callable[..., Value | Sequence[Value]]
AnyRule = TypeVar("AnyRule", bound=Rule)

RULES: dict[str, Rule] = {}


def rule(*operators: str) -> Callable[[AnyRule], AnyRule]:
    """Adds a built-in rule. Outside the default domain, a name is like "com.microsoft.Gelu"."""

    def add(function: AnyRule) -> AnyRule:
        RULES.update(dict.fromkeys(operators, function))
        return function

    return add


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
    scope: "Scope"


def captured_names(proto: "NodeProto") -> list[str]:
    """The outer tensors that a node's subgraphs read."""
    names: list[str] = []
    for graph in [attribute.g for attribute in proto.attribute if attribute.type == attribute.GRAPH]:
        own = {"", *(info.name for info in graph.input), *(tensor.name for tensor in graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        read = [name for inner in graph.node for name in (*inner.input, *captured_names(inner))]
        names += [name for name in (*read, *(info.name for info in graph.output)) if name not in own]
    return list(dict.fromkeys(names))
