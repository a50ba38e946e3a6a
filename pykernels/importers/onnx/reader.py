"""Walks an ONNX graph, and applies the rule of each node."""

from collections.abc import Mapping

import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from pykernels.errors import ModelError, UnsupportedError
from pykernels.graph.importing import Imported, ImportRule, Source, TensorInfo
from pykernels.graph.ir import Graph, Value, constant
from pykernels.graph.options import Options
from pykernels.importers.onnx.rules import RULES


def _describe(info: onnx.ValueInfoProto) -> TensorInfo:
    kind = info.type.tensor_type
    shape = tuple(dim.dim_value if dim.dim_value > 0 else dim.dim_param or None for dim in kind.shape.dim)
    dtype = helper.tensor_dtype_to_np_dtype(kind.elem_type) if kind.elem_type else None
    return TensorInfo(info.name, dtype, shape if kind.HasField("shape") else None)


def read(source: Source, plugin_rules: Mapping[str, ImportRule], options: Options) -> Imported:
    try:
        graph = onnx.load_model_from_string(source.content).graph
    except DecodeError as error:
        raise ModelError(f"the ONNX file is damaged: {error}") from error
    rules = RULES | {name: rule.translate for name, rule in plugin_rules.items()}
    if unknown := sorted({node.op_type for node in graph.node} - set(rules)):
        raise UnsupportedError(f"no rule for the ONNX operators {', '.join(unknown)}")
    values = {
        tensor.name: constant(numpy_helper.to_array(tensor), tensor.name) for tensor in graph.initializer
    }
    inputs = [_describe(info) for info in graph.input if info.name not in values]
    values |= {info.name: Value(info.name, info.dtype) for info in inputs}
    for node in graph.node:
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        value = rules[node.op_type](attributes, *(values[name] if name else None for name in node.input))
        assert value.producer
        value.name, value.producer.name = node.output[0], node.name or node.output[0]
        values[value.name] = value
    outputs = [_describe(info) for info in graph.output]
    return Imported(
        Graph([values[info.name] for info in inputs], [values[info.name] for info in outputs]),
        inputs,
        outputs,
        values,
    )
