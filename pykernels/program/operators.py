"""The programs of single operators, cached by their parameters."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from math import prod
from typing import Any, NamedTuple, cast

import numpy as np

from pykernels.ir import Captures, Op, Options, Traced, holds_open_numbers, plain, record, refuse_masked
from pykernels.plan import Workspaces, symbols_in_use
from pykernels.program.operands import unboxed
from pykernels.program.staging import are_traced
from pykernels.program.traced import Compiled
from pykernels.quantization import QuantizedArray, target_of
from pykernels.registry import until_plugins_change

Define = Callable[..., Op | Callable[..., Any]]

# Single operators run one after another, so they share workspaces; a huge one is not kept.
OPERATOR_WORKSPACES = Workspaces(keep_bytes=64 << 20)
OWN_SIZES = 4  # this many sets of sizes get plans of their own at once
CALLS_UNTIL_OWN_PLAN = 16  # the others do when they have lost about the time that planning takes
MAX_CARRIED = 16  # sizes


def operator_for(definition: Op | Callable[..., Any], kind: type[Compiled] = Compiled) -> Compiled:
    """The program of an operator, which is one Op or a function that records several."""
    function = partial(record, definition) if isinstance(definition, Op) else definition
    return kind(function, Options(), OPERATOR_WORKSPACES)


class OpenOperator(Compiled):
    """One whose parameters hold open sizes. It cannot run, so it is recorded even on plain arrays."""

    def apply(self, inputs: tuple[Any, ...], out: Any = None) -> Any:
        if inputs and not are_traced(inputs):
            first, q = Traced.constant(unboxed(inputs[0])), target_of(inputs[0])
            inputs = (QuantizedArray.of_result(first, q) if q else first, *inputs[1:])
        return super().apply(inputs, out)


class AnySizes(Compiled):
    """An operator whose sizes are not parameters, but the shape of one more input, which is empty."""

    borrowers = 0


class Borrower(Compiled):
    """An operator with sizes that may never come again. It borrows the plans for any sizes at first."""

    lender: AnySizes
    carrier: Any
    calls_left = CALLS_UNTIL_OWN_PLAN

    def _call_generally(self, inputs: Sequence[Any], out: Any) -> Any:
        if self.calls_left > 0 and not are_traced(inputs):
            self.calls_left -= 1
            return self.lender.apply((*inputs, self.carrier), out)
        return super()._call_generally(inputs, out)


class Blank(NamedTuple):
    """Stands for a size among parameters."""

    sign: int


def _blanked(x: Any, sizes: list[int]) -> Any:
    """Other numbers keep their types, as `True` and `1.0` would otherwise pass for `1`."""
    if type(x) is tuple:
        return tuple([_blanked(item, sizes) for item in x])
    if (type(x) is int or isinstance(x, np.integer)) and abs(int(x)) > 1:
        sizes.append(abs(int(x)))
        return Blank(1 if x > 0 else -1)
    return frozenset([(type(x), x)])


def _filled(x: Any, sizes: Iterator[int]) -> Any:
    if type(x) is tuple:
        return tuple([_filled(item, sizes) for item in x])
    return x.sign * next(sizes) if type(x) is Blank else next(iter(x))[1]


def _frozen(value: Any) -> Any:
    refuse_masked(value, "a parameter")
    value = value.tolist() if isinstance(value, np.ndarray) else value
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


def operator_cache(define: Define, make: Callable[..., Compiled] | None = None) -> Callable[..., Compiled]:
    """Turns a function from raw parameters to a checked Op into one that gives its cached program.

    In place of an Op it may return a function of traced values. Lists and arrays reach it as tuples.
    """
    cached = until_plugins_change(make or (lambda *parameters: operator_for(define(*parameters))))

    def lookup(*parameters: Any) -> Compiled:
        if symbols_in_use:
            if holds_open_numbers(parameters):
                definition = define(*_frozen(parameters))
                if holds_open_numbers(parameters):  # `define` has not pinned them all
                    return operator_for(definition, OpenOperator)
            parameters = plain(parameters)
        try:
            return cached(*parameters)
        except TypeError:  # a parameter cannot be hashed; or else `define` raises again
            parameters = _frozen(parameters)
        with suppress(TypeError):
            return cached(*parameters)
        return operator_for(define(*parameters))

    return lookup


def sized_operator_cache(define: Define) -> Callable[..., Compiled]:
    """Like `operator_cache`, where the first parameter holds sizes, which callers take from their arrays."""

    def record_with(pattern: Any, others: tuple[Any, ...], *inputs: Any) -> Any:
        return lookup(_filled(pattern, iter(inputs[-1].shape[1:])), *others).apply(inputs[:-1])

    @until_plugins_change
    def lender_for(pattern: Any, *others: Any) -> Any:
        lender = operator_for(partial(record_with, pattern, others), AnySizes)
        lender.captures = Captures()
        return lender

    def make(first: Any, *others: Any) -> Compiled:
        definition, sizes = define(first, *others), list[int]()
        lender = lender_for(_blanked(first, sizes), *others)
        lender.borrowers += 1
        if lender.borrowers <= OWN_SIZES or len(sizes) > MAX_CARRIED or prod(sizes) >= 2**60:
            return operator_for(definition)
        borrower: Any = operator_for(definition, Borrower)
        borrower.lender, borrower.carrier = lender, np.empty((0, *sizes), np.uint8)
        return cast(Compiled, borrower)

    lookup = operator_cache(define, make)
    return lookup
