"""Runs a node that has no native form through onnx's reference evaluator."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from onnx import ValueInfoProto, helper

from pykernels.errors import ArgumentError, UnsupportedError
from pykernels.graph.importing import Untranslated
from pykernels.graph.ir import Node, Value
from pykernels.graph.op import Spec, ValueNeeded
from pykernels.importers.onnx.node import OnnxNode, captured_names
from pykernels.importers.onnx.tensors import is_plain
from pykernels.native.memory import Array, check_fits

# The shapes of these operators' outputs follow from their inputs' contents.
DATA_DEPENDENT = ("ImageDecoder", "Loop", "Unique")
RANDOM = ("Bernoulli", "Dropout", "Multinomial", "Random")
MAX_PARAMETER_SIZE = 8


@dataclass(frozen=True, eq=False)
class Evaluated(Untranslated):
    evaluator: Any = None
    can_run = True

    @property
    def foldable(self) -> bool:  # type: ignore[override]
        return not self.operator.startswith(RANDOM)

    def infer(self, *inputs: Spec | None) -> list[Spec]:
        """By a trial. A few whole numbers may be sizes or axes, so the trial needs their true values."""
        is_constant = all(x is None or x.data is not None for x in inputs)
        if self.operator in DATA_DEPENDENT and not is_constant:
            raise ValueNeeded(Spec((), np.dtype(bool)))  # no input will do: the node itself must run
        trial = [x and self._sample(x, position) for position, x in enumerate(inputs)]
        results = self.reference(*trial)
        return [Spec(y.shape, y.dtype, y if is_constant and self.foldable else None) for y in results]

    @staticmethod
    def _sample(x: Spec, position: int) -> Array:
        is_few = x.ndim <= 1 and prod(x.shape) <= MAX_PARAMETER_SIZE
        if x.data is not None or (is_few and (x.dtype.kind == "i" or position > 0)):
            return x.value()
        check_fits(prod(x.shape) * x.dtype.itemsize, "its input")
        return np.zeros(x.shape, x.dtype)

    def reference(self, *inputs: Array | None) -> list[Array]:
        # Copies, as some of the evaluator's operators write to their inputs.
        arrays = [x.copy() for x in inputs if x is not None]
        try:
            with np.errstate(all="ignore"):
                results = self.evaluator.run(None, dict(zip(self.evaluator.input_names, arrays, strict=True)))
        except NotImplementedError as error:
            raise UnsupportedError(f"onnx's reference evaluator cannot run it: {error}") from error
        except Exception as error:
            raise ArgumentError(f"onnx's reference evaluator failed: {error.__cause__ or error}") from error
        if not all(isinstance(y, np.ndarray | np.generic) and is_plain(y.dtype) for y in results):
            raise UnsupportedError("its result is not a tensor of numbers")
        return [np.asarray(y) for y in results]


def _evaluator(node: OnnxNode, captured: list[str]) -> Any:
    from onnx.reference import ReferenceEvaluator  # slow to import

    proto = type(node.proto)()
    proto.CopyFrom(node.proto)
    proto.domain = node.operator.rpartition(".")[0]
    proto.input[:] = [name and f"input {i}" for i, name in enumerate(proto.input)]
    proto.output[:] = [f"output {i}" for i in range(node.output_count)]
    inputs, outputs = (
        [ValueInfoProto(name=name) for name in names if name]
        for names in ([*proto.input, *captured], proto.output)
    )
    return ReferenceEvaluator(helper.make_graph([proto], "node", inputs, outputs), dict(node.scope.opsets))


def fall_back(node: OnnxNode, inputs: Sequence[Value | None], reason: str) -> list[Value]:
    captured = captured_names(node.proto)
    inputs = [*inputs, *map(node.scope.lookup, captured)]
    op = Untranslated(node.operator, reason, node.output_count)
    schema = node.signature.schema if node.signature else None
    if schema and all(any(kind.startswith("tensor(") for kind in y.types) for y in schema.outputs):
        try:
            evaluator = _evaluator(node, captured)
        except Exception as error:
            op = Untranslated(node.operator, f"{reason}, and onnx cannot evaluate it ({error})", op.count)
        else:
            op = Evaluated(node.operator, reason, op.count, evaluator)
    return Node(op, inputs).outputs
