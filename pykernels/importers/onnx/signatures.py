"""What ONNX's schemas say about each operator, and nodes' attributes checked against that."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import onnx
from onnx import AttributeProto, defs, helper

from pykernels.errors import ModelError, UnsupportedError
from pykernels.importers.onnx.tensors import numpy_type, read_sparse_tensor, read_tensor
from pykernels.ir import Value
from pykernels.native.memory import DType
from pykernels.program import Source

OLDEST_OPSET = 7


class Signature(NamedTuple):
    schema: defs.OpSchema
    is_obsolete: bool  # it changed again by the oldest opset that rules know
    attribute_types: dict[str, int]
    defaults: dict[str, Any]
    required_attributes: frozenset[str]
    required_inputs: list[int]
    output_types: list[int | DType | None]  # the position of an input of the same type, or the type

    @property
    def default_protos(self) -> list[AttributeProto]:
        return [self.schema.attributes[name].default_value for name in self.defaults]

    def check(self, attributes: Sequence[AttributeProto], inputs: Sequence[Value | None]) -> None:
        if self.is_obsolete:
            raise UnsupportedError(f"its form before opset {OLDEST_OPSET} is not supported")
        required = self.required_inputs
        if len(inputs) > self.schema.max_input or any(i >= len(inputs) or not inputs[i] for i in required):
            names = ", ".join(parameter.name for parameter in self.schema.inputs)
            raise ModelError(f"it has {sum(map(bool, inputs))} input(s); expected ({names})")
        if missing := self.required_attributes.difference(attribute.name for attribute in attributes):
            raise ModelError(f"its attribute {min(missing)!r} is missing")
        for attribute in attributes:
            if (expected := self.attribute_types.get(attribute.name)) is None:
                raise UnsupportedError(f"its attribute {attribute.name!r} is unknown in this opset")
            if attribute.type != expected:
                kind = AttributeProto.AttributeType.Name(expected).lower()
                raise ModelError(f"its attribute {attribute.name!r} is of the wrong type; expected {kind}")


def _output_type(schema: defs.OpSchema, output: Any) -> int | DType | None:
    symbols = [parameter.type_str for parameter in schema.inputs]
    if len(output.types) == 1 and (only := next(iter(output.types))).startswith("tensor("):
        return numpy_type(onnx.TensorProto.DataType.Value(only.removeprefix("tensor(")[:-1].upper()))
    return symbols.index(output.type_str) if output.type_str in symbols and output.is_homogeneous else None


@lru_cache(maxsize=1024)
def find_signature(domain: str, op_type: str, opset: int) -> Signature | None:
    opset = min(max(opset, 0), 2**31 - 1)
    if not defs.has(op_type, opset, domain):
        return None
    schema = defs.get_schema(op_type, opset, domain)
    attributes = schema.attributes
    return Signature(
        schema,
        not domain and defs.get_schema(op_type, max(opset, OLDEST_OPSET)).since_version > opset,
        {name: int(attribute.type) for name, attribute in attributes.items()},  # type: ignore[call-overload]
        {
            name: attribute_value(attribute.default_value, Source(b""))
            for name, attribute in attributes.items()
            if attribute.default_value.type
        },
        frozenset(name for name, attribute in attributes.items() if attribute.required),
        [i for i, x in enumerate(schema.inputs[: schema.min_input]) if x.option != type(x.option).Optional],
        [_output_type(schema, output) for output in schema.outputs],
    )


def attribute_value(attribute: AttributeProto, source: Source) -> Any:
    match attribute.type:
        case AttributeProto.INT:
            return attribute.i
        case AttributeProto.INTS:
            return tuple(attribute.ints)
        case AttributeProto.STRING:
            return attribute.s.decode(errors="replace")
        case AttributeProto.STRINGS:
            return tuple(text.decode(errors="replace") for text in attribute.strings)
        case AttributeProto.TENSOR:
            return read_tensor(attribute.t, source)
        case AttributeProto.SPARSE_TENSOR:
            return read_sparse_tensor(attribute.sparse_tensor, source)
    value = helper.get_attribute_value(attribute)
    return tuple(value) if isinstance(value, list) else value
