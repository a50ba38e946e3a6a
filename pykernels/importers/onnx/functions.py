"""The function bodies in which ONNX spells out many of its operators."""

from collections.abc import Sequence

from onnx import FunctionProto, helper
from onnx.shape_inference import InferenceError

from pykernels.importers.deferral import NotYet, dtype_of
from pykernels.importers.onnx.node import OnnxNode
from pykernels.ir import Value


def _type_of(value: Value | None) -> bytes:
    if value is None:
        return b""
    shape = value.spec.shape if value.spec else None if value.rank is None else [None] * value.rank
    code = helper.np_dtype_to_tensor_dtype(dtype_of(value))
    return helper.make_tensor_type_proto(code, shape).SerializeToString()


def _nearest(versions: Sequence[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))


def body_of(node: OnnxNode, inputs: Sequence[Value | None]) -> FunctionProto | None:
    if node.signature is None:
        return None
    schema = node.signature.schema
    if versions := schema.function_opset_versions:  # type: ignore[attr-defined]
        body = schema.get_function_with_opset_version(_nearest(versions, node.opset))  # type: ignore[attr-defined]
    elif versions := schema.context_dependent_function_opset_versions:  # type: ignore[attr-defined]
        types = [*map(_type_of, inputs), *[b""] * (len(node.proto.input) - len(inputs))]
        try:
            body = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
                _nearest(versions, node.opset), node.proto.SerializeToString(), types
            )
        except (RuntimeError, InferenceError):
            body = b""
        if not body and any(value and not value.spec for value in inputs):
            raise NotYet
    else:
        return None
    return FunctionProto.FromString(body) if body else None
