"""Walks a TFLite graph, and applies each operator's rule. Importing a module adds its rules to the table."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from pykernels.errors import Error, ModelError, UnsupportedError
from pykernels.importers.attributes import check_result_types
from pykernels.importers.building import Rule, describe_codes
from pykernels.importers.deferral import Deferred, NotYet, reporting_nonsense
from pykernels.importers.tflite import detection, elementwise, layers, movement, resize  # noqa: F401
from pykernels.importers.tflite.codes import coded
from pykernels.importers.tflite.file import OperatorRecord, Subgraph, TensorRecord, parse
from pykernels.importers.tflite.node import RULES, TfliteNode
from pykernels.importers.tflite.operands import Operands
from pykernels.importers.tflite.signatures import SIGNATURES
from pykernels.ir import Graph, Node, Options, Value, as_list, constant
from pykernels.program import Imported, ImportRule, Source, TensorInfo, Untranslated

MAX_NESTING = 4


@cache
def _parameters(rule: Rule) -> tuple[int, float]:
    """How many inputs a rule needs, and how many it can take."""
    _, *parameters = inspect.signature(rule).parameters.values()
    named = [parameter for parameter in parameters if parameter.kind is not parameter.VAR_POSITIONAL]
    required = sum(parameter.default is parameter.empty for parameter in named)
    return required, len(named) if named == parameters else np.inf


class Translation:
    def __init__(self, subgraphs: Sequence[Subgraph], rules: Mapping[str, Rule]) -> None:
        self.subgraphs, self.rules = subgraphs, rules

    def subgraph(self, graph: Subgraph, inputs: Mapping[int, Value], depth: int = 0) -> dict[int, Value]:
        """Every tensor's value, by index."""
        values = {i: constant(x.data, x.name) for i, x in enumerate(graph.tensors) if x.data is not None}
        values |= {i: _stand_in(x) for i, x in enumerate(graph.tensors) if x.obstacle}
        values.update(inputs)
        for operator in graph.operators:
            outputs = [graph.tensors[i] for i in operator.outputs]
            name = outputs[0].name if outputs else ""
            try:
                results = self._operator(graph, operator, values, depth)
            except UnsupportedError as error:
                stand_in = Untranslated(operator.name, str(error), len(outputs))
                known = [values[i] for i in operator.inputs if i in values and not graph.tensors[i].obstacle]
                results = Node(stand_in, known).outputs
            except Error as error:
                raise ModelError(f"{operator.name} node {name!r}: {error}") from None
            stack = [value.producer for value in results]
            while stack:
                if (node := stack.pop()) and not node.name:
                    node.name = name
                    stack += [value.producer for value in node.inputs if value]
            for index, tensor, value in zip(operator.outputs, outputs, results, strict=True):
                values[index] = value
                if not value.name and value.data is None:
                    value.name, value.dtype = tensor.name, tensor.dtype
                    value.rank = len(tensor.shape) or None  # an empty shape may also be an unknown one
        for index in graph.outputs:
            _lookup(graph, values, index)
        return values

    def _operator(
        self, graph: Subgraph, operator: OperatorRecord, values: dict[int, Value], depth: int
    ) -> Sequence[Value]:
        tensors = [None if i is None else graph.tensors[i] for i in operator.inputs]
        outputs = [graph.tensors[i] for i in operator.outputs]
        node = TfliteNode(operator.name, operator.options, tensors, outputs)
        is_composite = operator.name == "STABLEHLO_COMPOSITE"
        if operator.name not in self.rules and not is_composite:
            raise UnsupportedError("there is no rule for this operator")
        if obstacles := [x.obstacle for x in (*node.inputs, *node.outputs) if x and x.obstacle]:
            raise UnsupportedError(obstacles[0])
        if not node.outputs:
            raise ModelError("it has no output")
        inputs = [None if i is None else _lookup(graph, values, i) for i in operator.inputs]
        while inputs and inputs[-1] is None:
            inputs.pop()
        if is_composite:
            return self._composite(node, inputs, depth)
        return self._by_rule(node, inputs, operator.version)

    def _by_rule(self, node: TfliteNode, inputs: Sequence[Value | None], version: int) -> Sequence[Value]:
        rule = self.rules[node.operator]
        signature = SIGNATURES[node.operator] if rule is RULES.get(node.operator) else None
        if signature and version > signature.newest_version:
            raise UnsupportedError(f"its version is {version}; expected at most {signature.newest_version}")
        least, most = _parameters(rule)
        if not least <= len(inputs) <= most or None in (inputs if most == np.inf else inputs[:least]):
            raise ModelError(f"it has {sum(map(bool, inputs))} inputs; expected {least} to {most}")
        reading = Operands(node, signature)
        reading.check_types()
        node, operands = reading.node, [reading.value(i, x) for i, x in enumerate(inputs)]

        def build(*operands: Value | None) -> Sequence[Value]:
            given = replace(node, attributes=node.attributes.unread())
            with reporting_nonsense():
                results = _counted(node, as_list(rule(given, *operands)))
            given.attributes.check_handled()
            check_result_types(results, map(reading.seen_dtype, node.outputs))
            return results

        try:
            results = build(*operands)
        except NotYet:
            results = Node(Deferred(node.operator, build, len(node.outputs)), operands).outputs
        return results if reading.are_raw else list(map(coded, results, node.outputs))

    def _composite(self, node: TfliteNode, inputs: Sequence[Value | None], depth: int) -> Sequence[Value]:
        """Inlines the subgraph that defines it."""
        index = node["decomposition_subgraph_index"]
        if not 0 < index < len(self.subgraphs) or depth >= MAX_NESTING:
            raise ModelError(f"its subgraph {index} is missing, or nested over {MAX_NESTING} deep")
        body, given = self.subgraphs[index], list(filter(None, inputs))
        if len(given) != len(body.inputs):
            raise ModelError(f"it has {len(given)} inputs; expected {len(body.inputs)}")
        values = self.subgraph(body, dict(zip(body.inputs, given, strict=True)), depth + 1)
        return _counted(node, [values[index] for index in body.outputs])


def _stand_in(tensor: TensorRecord) -> Value:
    """For a tensor that cannot be imported. Only outputs that depend on it are refused."""
    value = Node(Untranslated("tensor", tensor.obstacle), [], tensor.name).outputs[0]
    value.name = tensor.name
    return value


def _counted(node: TfliteNode, results: Sequence[Value]) -> Sequence[Value]:
    if len(results) != len(node.outputs):
        raise ModelError(f"it has {len(node.outputs)} outputs; expected {len(results)}")
    return results


def _lookup(graph: Subgraph, values: Mapping[int, Value], index: int) -> Value:
    if index not in values:
        name = graph.tensors[index].name
        raise ModelError(
            f"tensor {name!r} is read before it is written: its data is missing, or it is in a cycle"
        )
    return values[index]


def _describe(tensor: TensorRecord) -> TensorInfo:
    codes = tensor.quantization
    info = describe_codes(codes.scale, codes.zero_point, codes.axis) if codes else None
    return TensorInfo(tensor.name, tensor.dtype, tensor.signature, info)


def read(source: Source, plugin_rules: Mapping[str, ImportRule], options: Options) -> Imported:
    subgraphs = parse(source.content)
    main, rules = subgraphs[0], RULES | {name: rule.translate for name, rule in plugin_rules.items()}
    if not main.outputs or len(set(main.inputs)) != len(main.inputs):
        raise ModelError(f"the TFLite graph has the inputs {main.inputs} and the outputs {main.outputs}")
    inputs = {i: main.tensors[i] for i in main.inputs if not main.tensors[i].obstacle}
    arguments = {i: Value(tensor.name, tensor.dtype, len(tensor.signature)) for i, tensor in inputs.items()}
    values = Translation(subgraphs, rules).subgraph(main, arguments)
    return Imported(
        Graph(list(arguments.values()), [values[i] for i in main.outputs]),
        [_describe(tensor) for tensor in inputs.values()],
        [_describe(main.tensors[i]) for i in main.outputs],
        {main.tensors[i].name: value for i, value in values.items()},
    )
