"""Reads an ONNX file."""

from collections.abc import Mapping

import onnx
from google.protobuf.message import DecodeError

from pykernels.errors import ModelError
from pykernels.graph.importing import Imported, ImportRule, Source
from pykernels.graph.ir import Graph, Value
from pykernels.graph.options import Options
from pykernels.importers.onnx import rules
from pykernels.importers.onnx.tensors import describe
from pykernels.importers.onnx.translation import File, Scope, opsets_of


def read(source: Source, plugin_rules: Mapping[str, ImportRule], options: Options) -> Imported:
    try:
        model = onnx.ModelProto.FromString(source.content)
    except (DecodeError, ValueError) as error:
        raise ModelError(f"the ONNX file is truncated or damaged: {error}") from error
    graph = model.graph
    if not graph.output or not model.opset_import:
        missing = "opsets" if graph.output else "outputs"
        raise ModelError(f"the ONNX file is truncated or damaged: it has no {missing}")
    all_rules = rules.BUILT_IN | {name: rule.translate for name, rule in plugin_rules.items()}
    scope = Scope(File(source, options, all_rules, model.functions), opsets_of(model.opset_import))
    scope.add_initializers(graph)
    inputs = [describe(info) for info in graph.input if info.name not in scope.values]
    outputs = [describe(info) for info in graph.output]
    arguments = [
        Value(info.name, info.dtype, None if info.shape is None else len(info.shape)) for info in inputs
    ]
    for value in arguments:
        scope.define(value.name, value)
    results = scope.translate(graph.node, [info.name for info in outputs])
    return Imported(Graph(arguments, results), inputs, outputs, scope.values)
