"""Sequences of tensors. They exist only while translating: each use picks the tensors that it needs."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

from pykernels.errors import ArgumentError, OutOfRangeError, UnsupportedError
from pykernels.importers.building import index_axis, stack
from pykernels.importers.deferral import Deferred, NotYet, integers_of, number_of, rank_of, shape_of
from pykernels.importers.onnx.node import OnnxNode, rule
from pykernels.importers.onnx.rules.control import check_steps
from pykernels.ir import Value, apply, axis_within, constant
from pykernels.native.memory import ceil_div
from pykernels.ops.movement.assembly import Concatenate
from pykernels.program import Untranslated


@dataclass(frozen=True, eq=False)
class Listed(Untranslated):
    """A sequence. If it is still in the graph at the end, something needs it as a value."""

    elements: Callable[..., list[Value]] = list  # takes the node's inputs


def _sequence(node: OnnxNode, elements: Callable[..., list[Value]], *inputs: Value | None) -> Value:
    return apply(Listed(node.operator, "its sequence enters or leaves a subgraph", 1, elements), *inputs)


def _reading(
    sequence: Value, use: Callable[..., object], *others: Value | None
) -> tuple[Callable[..., Any], list[Value | None]]:
    """`use(elements, *others)` as a function of plain tensors, and those tensors."""
    if not (sequence.producer and isinstance(op := sequence.op, Listed)):
        raise UnsupportedError("its sequence comes from an operator that has no rule, or from a subgraph")
    count = len(sequence.producer.inputs)
    return lambda *x: use(op.elements(*x[:count]), *x[count:]), [*sequence.producer.inputs, *others]


def _tensor_from(node: OnnxNode, sequence: Value, use: Callable[..., Value], *others: Value) -> Value:
    function, inputs = _reading(sequence, use, *others)
    try:
        result: Value = function(*inputs)
    except NotYet:
        result = apply(Deferred(node.operator, function), *inputs)
    return result


def _place(position: Value, count: int, may_be_the_end: bool = False) -> int:
    last = count if may_be_the_end else count - 1
    if not -count <= (place := number_of(position)) <= last:
        raise OutOfRangeError(f"the position is {place}; expected {-count} to {last}")
    return int(place + count if place < 0 else place)


@rule("SequenceConstruct", "SequenceEmpty")
def _construct(node: OnnxNode, *tensors: Value) -> Value:
    node.ignore("dtype")  # the tensors have their own
    return _sequence(node, lambda *items: list(items), *tensors)


@rule("SplitToSequence")
def _split(node: OnnxNode, x: Value, split: Value | None = None) -> Value:
    given_axis, keepdims = node["axis"], node["keepdims"]

    def pieces(x: Value, split: Value | None) -> list[Value]:
        axis = axis_within(given_axis, rank_of(x))
        length, sizes = shape_of(x)[axis], integers_of(split) if split else (1,)
        if split is None or rank_of(split) == 0:
            count = check_steps(ceil_div(length, sizes[0]))
            sizes = (*sizes * (count - 1), length - sizes[0] * (count - 1))
        if any(size < 0 for size in sizes) or sum(sizes) != length:
            raise ArgumentError(f"an axis of size {length} cannot be split into {sizes}")
        places = [slice(*span) for span in pairwise(accumulate(sizes, initial=0))]
        # ONNX Runtime heeds keepdims for a split of 1 too, and PyTorch's unbind relies on that.
        drops_axis = not keepdims and (split is None or (split.rank == 0 and number_of(split) == 1))
        return [index_axis(x, axis, place.start if drops_axis else place) for place in places]

    return _sequence(node, pieces, x, split)


@rule("SequenceInsert")
def _insert(node: OnnxNode, sequence: Value, tensor: Value, position: Value | None = None) -> Value:
    def inserted(items: list[Value], tensor: Value, position: Value | None) -> list[Value]:
        place = _place(position, len(items), may_be_the_end=True) if position else len(items)
        return [*items[:place], tensor, *items[place:]]

    function, inputs = _reading(sequence, inserted, tensor, position)
    return _sequence(node, function, *inputs)


@rule("SequenceErase")
def _erase(node: OnnxNode, sequence: Value, position: Value | None = None) -> Value:
    def erased(items: list[Value], position: Value) -> list[Value]:
        place = _place(position, len(items))
        return [*items[:place], *items[place + 1 :]]

    function, inputs = _reading(sequence, erased, position or constant(-1))
    return _sequence(node, function, *inputs)


@rule("SequenceAt")
def _at(node: OnnxNode, sequence: Value, position: Value) -> Value:
    return _tensor_from(node, sequence, lambda items, i: items[_place(i, len(items))], position)


@rule("OptionalHasElement", "OptionalGetElement")
def _optional(node: OnnxNode, x: Value | None = None) -> Value:
    """No rule makes an optional, so the input is a plain tensor or is omitted."""
    if x:
        shape_of(x)  # only a tensor gets one
    return x if x and node.operator == "OptionalGetElement" else constant(x is not None)


@rule("SequenceLength")
def _length(node: OnnxNode, sequence: Value) -> Value:
    return _tensor_from(node, sequence, lambda items: constant(len(items)))


@rule("ConcatFromSequence")
def _concat(node: OnnxNode, sequence: Value) -> Value:
    axis, is_new = node["axis"], node["new_axis"]
    return _tensor_from(node, sequence, lambda x: stack(x, axis) if is_new else apply(Concatenate(axis), *x))
