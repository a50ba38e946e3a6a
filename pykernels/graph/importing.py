"""What importers and their rules are."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pykernels.graph.ir import Graph, Value
from pykernels.graph.options import Options
from pykernels.native.memory import DType


class TensorInfo(NamedTuple):
    """A model's input or output. An open size is a name or None; an unknown rank makes `shape` None."""

    name: str
    dtype: DType | None
    shape: tuple[int | str | None, ...] | None


class Imported(NamedTuple):
    graph: Graph
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    values: Mapping[str, Value]  # every tensor that has a name in the file


class Source(NamedTuple):
    content: bytes
    path: Path | None  # None for a model given as bytes


@dataclass(frozen=True)
class ImportRule:
    """Translates one operator of a file format. The format decides what `translate` takes."""

    format: str
    operator: str
    translate: Callable[..., Any]

    @property
    def name(self) -> str:
        return f"{self.format}/{self.operator}"


@dataclass(frozen=True)
class Importer:
    name: str
    recognizes: Callable[[bytes], bool]
    read: Callable[[Source, Mapping[str, ImportRule], Options], Imported]  # with plugins' rules by operator
