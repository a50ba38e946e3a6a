"""Models loaded from files."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pykernels.errors import ArgumentError, DTypeError, ModelError
from pykernels.graph.arrays import F32
from pykernels.graph.importing import Imported, Importer, ImportRule, Source
from pykernels.graph.ir import Graph
from pykernels.graph.op import Spec
from pykernels.graph.options import Options
from pykernels.graph.program import Program
from pykernels.graph.report import Report
from pykernels.graph.rewriting import optimize
from pykernels.native.cpu import Cpu
from pykernels.native.memory import Array, DType
from pykernels.registry.plugins import get_registry


class Model(Program):
    """`model(x, ...)` takes inputs in the file's order; `model.run` takes them by name."""

    def __init__(self, imported: Imported, options: Options) -> None:
        super().__init__(options)
        self.inputs, self.outputs = imported.inputs, imported.outputs
        self._graph = optimize(imported.graph, self.registry.items("rewrites"), options)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        names = [info.name for info in self.inputs]
        if not isinstance(inputs, Mapping):
            raise DTypeError(f"run takes a dict with the keys {names}, not {type(inputs).__name__}")
        if inputs.keys() != set(names):
            raise ArgumentError(f"the inputs given are {list(inputs)}; the model takes {names}")
        results = self(*[inputs[name] for name in names])
        return {
            info.name: y
            for info, y in zip(self.outputs, results if type(results) is tuple else [results], strict=True)
        }

    def explain(self, *inputs: Any, cpu: Cpu | None = None) -> Report:
        """Without inputs, explains the file's own shapes, with 1 for each open size."""
        shapes = [
            tuple(size if isinstance(size, int) else 1 for size in info.shape or ()) for info in self.inputs
        ]
        return super().explain(*(inputs or shapes), cpu=cpu)

    def usual_dtype(self, position: int) -> DType:
        return (self.inputs[position].dtype if position < len(self.inputs) else None) or F32

    def input_dtype(self, position: int, given: DType) -> DType:
        wanted = self.usual_dtype(position)
        if position < len(self.inputs) and not np.can_cast(given, wanted, "same_kind"):
            raise DTypeError(f"input {self.inputs[position].name!r} has dtype {given}; expected {wanted}")
        return wanted

    def graph_for(self, specs: Sequence[Spec]) -> Graph:
        if len(specs) != len(self.inputs):
            raise ArgumentError(
                f"{len(specs)} inputs were given; the model takes {[info.name for info in self.inputs]}"
            )
        for info, spec in zip(self.inputs, specs, strict=True):
            if info.shape is not None and (
                len(info.shape) != spec.ndim
                or any(
                    isinstance(size, int) and size != given
                    for size, given in zip(info.shape, spec.shape, strict=True)
                )
            ):
                raise ArgumentError(f"input {info.name!r} has shape {spec.shape}; expected {info.shape}")
        return self._graph


def _read_source(model: Any) -> Source:
    if isinstance(model, bytes | bytearray | memoryview):
        return Source(bytes(model), None)
    if not isinstance(model, str | os.PathLike):
        raise DTypeError(f"load takes a path or bytes, not {type(model).__name__}")
    try:
        return Source(Path(model).read_bytes(), Path(model))
    except OSError as error:
        raise ModelError(f"cannot read {str(model)!r}: {error.strerror}") from error


def load(model: str | os.PathLike[str] | bytes, **options: Any) -> Model:
    """Loads a model from a path or from bytes.

    Options: `threads`, `max_isa`, `precision`, `device`, `strict`, `kernel` and `algorithm`.
    """
    source, parsed = _read_source(model), Options.parse(options)
    items = get_registry().items("importers")
    importers = [item for item in items if isinstance(item, Importer)]
    for importer in importers:
        if importer.recognizes(source.content):
            rules = {
                rule.operator: rule
                for rule in items
                if isinstance(rule, ImportRule) and rule.format == importer.name
            }
            return Model(importer.read(source, rules, parsed), parsed)
    formats = ", ".join(importer.name for importer in importers)
    raise ModelError(f"{str(source.path or 'the data')!r} is not a model in a known format ({formats})")
