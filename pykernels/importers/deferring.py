"""Lets an import rule ask for shapes and contents. If those are still open, it runs for each input shape."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pykernels.errors import Error, ModelError
from pykernels.graph.ir import Node, Value
from pykernels.graph.op import Op, as_list
from pykernels.native.memory import Array
from pykernels.plan.tensor import Shape


class NotYet(Exception):
    """A rule asked for what only input shapes settle."""


def contents_of(value: Value) -> Array:
    if value.spec is None:
        raise NotYet
    return value.spec.value()


def shape_of(value: Value) -> Shape:
    if value.spec is None:
        raise NotYet
    return value.spec.shape


def rank_of(value: Value) -> int:
    if value.rank is None:
        raise NotYet
    return value.rank


def integers_of(value: Value) -> Shape:
    contents = contents_of(value)
    if contents.dtype.kind not in "iu":
        raise ModelError(f"input {value.name!r} has dtype {contents.dtype}; expected integers")
    return tuple(contents.ravel().tolist())


def number_of(value: Value) -> Any:
    contents = contents_of(value)
    if contents.size != 1:
        raise ModelError(f"input {value.name!r} has shape {contents.shape}; expected one number")
    return contents.item()


@dataclass(frozen=True)
class Deferred(Op):
    translate: Callable[..., Any]
    operator: str
    results: int

    @property
    def label(self) -> str:
        return self.operator

    @property
    def output_count(self) -> int:
        return self.results

    def expand(self, *inputs: Value | None) -> list[Value]:
        try:
            values = as_list(self.translate(*inputs))
        except Error as error:
            raise type(error)(f"{self.operator}: {error}") from None
        if len(values) != self.results:
            raise ModelError(f"{self.operator}: it has {self.results} outputs; expected {len(values)}")
        return values


def now_or_later(
    translate: Callable[..., Any], inputs: Sequence[Value | None], operator: str, output_count: int
) -> list[Value]:
    try:
        return as_list(translate(*inputs))
    except NotYet:
        return Node(Deferred(translate, operator, output_count), inputs).outputs
