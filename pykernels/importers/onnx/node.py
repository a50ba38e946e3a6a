"""Rules, and what they are given.

A rule is `translate(node, *inputs)`. It builds graph nodes with `apply`, and returns one value or several.
An omitted input is None, or is not passed if it comes last. It reads shapes and contents with the
functions of `importers.deferral`, and raises UnsupportedError for a form that it does not cover.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from pykernels.errors import ModelError
from pykernels.graph.ir import Value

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
class OnnxNode:
    """`node["axis"]` is an attribute, or its default in this opset. Strings are str, lists are tuples,
    and tensors are arrays."""

    operator: str
    name: str
    opset: int
    attributes: dict[str, Any]
    output_count: int  # up to the last one that is used; a rule may return more
    proto: "NodeProto"
    signature: "Signature | None"  # None outside ONNX's own domains
    scope: "Scope"

    def __getitem__(self, name: str) -> Any:
        if name not in self.attributes:
            raise ModelError(f"the attribute {name!r} is missing")
        return self.attributes[name]

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)


def captured_names(proto: "NodeProto") -> list[str]:
    """The outer tensors that a node's subgraphs read."""
    names: list[str] = []
    for graph in [attribute.g for attribute in proto.attribute if attribute.type == attribute.GRAPH]:
        own = {"", *(info.name for info in graph.input), *(tensor.name for tensor in graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        read = [name for inner in graph.node for name in (*inner.input, *captured_names(inner))]
        names += [name for name in (*read, *(info.name for info in graph.output)) if name not in own]
    return list(dict.fromkeys(names))
