"""Sizes that a plan leaves open.

A `Size` is an expression of the inputs' sizes, with the value that it has in the call being planned. It is
not an int. Arithmetic builds expressions. A comparison gives the answer for this call, and records a guard:
the plan serves only calls with the same answer. Any other use pins the size, by the guard that it has this
very value. So code that knows nothing of all this stays right, and only makes its plan serve fewer calls.
"""

import math
import operator
import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral, Number
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

T = TypeVar("T")

# A polynomial: a coefficient for each product of atoms, which are given by their sorted numbers.
Terms = dict[tuple[int, ...], int]

# A guard is blamed on the code that calls these modules.
STAND_INS = (__name__, "pykernels.plan.sizes", "pykernels.ir.open_numbers")

symbols_in_use: list["Symbols"] = []  # while this is empty, no size is open anywhere
current_symbols: ContextVar["Symbols | None"] = ContextVar("symbols", default=None)


class Atom(NamedTuple):
    """What no polynomial can express: an input, a quotient, a bound, or the result of a Python function."""

    function: Callable[..., Any] | None  # None for an input
    operands: tuple[Any, ...]
    value: int
    least: int | None = None  # in any call that the plan serves, if that is known and not negative


class Guard(NamedTuple):
    relation: Callable[[Any, Any], Any]  # lt, le, eq or ne
    left: Any
    right: Any
    origin: tuple[str, ...]  # the node that was being planned, and the function that asked


class Symbols:
    """The expressions and the guards of one plan. Equal expressions are one object."""

    def __init__(self) -> None:
        self.atoms: list[Atom] = []
        self.inputs: list[Size] = []
        self.guards: dict[Hashable, Guard] = {}
        self.results: dict[Hashable, Any] = {}  # of operations and of cached functions
        self.node = ""
        self._origin: tuple[str, ...] = ()
        self._sizes: dict[Hashable, Size] = {}

    @contextmanager
    def in_use(self) -> Iterator["Symbols"]:
        symbols_in_use.append(self)
        token = current_symbols.set(self)
        try:
            yield self
        finally:
            current_symbols.reset(token)
            symbols_in_use.remove(self)

    @contextmanager
    def for_one_plan(self) -> Iterator["Symbols"]:
        try:
            with self.in_use():
                yield self
        finally:
            self.forget()

    def input(self, value: int, least: int | None = None) -> Any:
        self.inputs.append(size := self.atom(None, (), value, least))
        if least is not None:
            self.require(operator.le, least, size)
        return size

    def atom(self, function: Any, operands: tuple[Any, ...], value: int, least: int | None = None) -> Any:
        self.atoms.append(
            Atom(function, operands, value, least if least is not None and least >= 0 else None)
        )
        return self.polynomial({(len(self.atoms) - 1,): 1}, value)

    def polynomial(self, terms: Terms, value: int | None = None) -> Any:
        """A plain int if the terms are constant."""
        if 0 in terms.values():
            terms = {product: factor for product, factor in terms.items() if factor}
        if not any(terms):
            return terms.get((), 0)
        if (size := self._sizes.get(key := frozenset(terms.items()))) is None:
            if value is None:
                value = sum(math.prod([self.atoms[i].value for i in p], start=f) for p, f in terms.items())
            size = self._sizes[key] = Size(self, terms, value, self._least(terms), str(len(self._sizes)))
        return size

    def _least(self, terms: Terms) -> int | None:
        total = 0
        for product, factor in terms.items():
            if product and factor < 0:
                return None
            for atom in product:
                if (least := self.atoms[atom].least) is None:
                    return None
                factor *= least
            total += factor
        return total

    @contextmanager
    def on_behalf_of(self, origin: tuple[str, ...]) -> Iterator[None]:
        """For guards that are passed on from other symbols."""
        self._origin = origin
        try:
            yield
        finally:
            self._origin = ()

    def close(self) -> None:
        """Ends the recording. Its sizes can still be substituted, and are otherwise plain numbers."""
        for size in self._sizes.values():
            size.is_pinned = True
        self.results.clear()

    def forget(self) -> None:
        """Sizes and their symbols point to each other, so they would otherwise wait for a collection."""
        for held in (self.atoms, self.inputs, self.guards, self.results, self._sizes):
            held.clear()

    def require(self, relation: Callable[[Any, Any], Any], left: Any, right: Any) -> None:
        if (key := (relation, name_of(left), name_of(right))) not in self.guards:
            frame = sys._getframe(2)
            while frame.f_back and frame.f_globals.get("__name__") in STAND_INS:
                frame = frame.f_back
            where = f"{frame.f_globals.get('__name__')}:{frame.f_lineno}"
            self.guards[key] = Guard(relation, left, right, self._origin or (self.node, where))


def name_of(x: Any) -> Hashable:
    return x.name if type(x) is Size else x


def _terms(x: Any) -> Terms:
    return x.terms if type(x) is Size else {(): x}


def value_now(x: Any) -> Any:
    return x.value if type(x) is Size else x


def least_of(x: Any) -> int | None:
    return cast(int | None, x.least if type(x) is Size else x)


def _sum(symbols: Symbols, a: Any, b: Any, sign: int = 1) -> Any:
    terms = dict(_terms(a))
    for product, factor in _terms(b).items():
        terms[product] = terms.get(product, 0) + sign * factor
    return symbols.polynomial(terms, value_now(a) + sign * value_now(b))


def _difference(symbols: Symbols, a: Any, b: Any) -> Any:
    return _sum(symbols, a, b, -1)


def _product(symbols: Symbols, a: Any, b: Any) -> Any:
    terms: Terms = {}
    for first, factor in _terms(a).items():
        for second, other in _terms(b).items():
            product = tuple(sorted(first + second)) if first and second else first or second
            terms[product] = terms.get(product, 0) + factor * other
    return symbols.polynomial(terms, value_now(a) * value_now(b))


def _exact_quotient(dividend: Terms, divisor: Terms) -> Terms | None:
    """Long division, by the terms of the highest degree."""
    left, quotient = dict(dividend), {}
    leader = max(divisor, key=lambda product: (len(product), product))
    while left := {product: factor for product, factor in left.items() if factor}:
        highest = max(left, key=lambda product: (len(product), product))
        rest = list(highest)
        if left[highest] % divisor[leader] or any(rest.count(i) < leader.count(i) for i in leader):
            return None
        for atom in leader:
            rest.remove(atom)
        factor = quotient[tuple(rest)] = left[highest] // divisor[leader]
        for product, other in divisor.items():
            product = tuple(sorted((*product, *rest)))
            left[product] = left.get(product, 0) - factor * other
    return quotient


def _quotient(symbols: Symbols, a: Any, b: Any) -> Any:
    value = value_now(a) // value_now(b)
    if type(b) is Size:
        if b.least is None or b.least < 1:
            symbols.require(operator.ne, b, 0)
        if (exact := _exact_quotient(_terms(a), b.terms)) is None:
            is_natural = all(least is not None and least >= 0 for least in map(least_of, (a, b)))
            return symbols.atom(operator.floordiv, (a, b), value, 0 if is_natural else None)
        return symbols.polynomial(exact, value)
    # Whole multiples of the divisor come out from under the division.
    whole = {product: factor // b for product, factor in a.terms.items() if not (product and factor % b)}
    outside = symbols.polynomial(whole)
    inside = _difference(symbols, a, _product(symbols, outside, b))
    if type(inside) is not Size:
        return outside
    if (atom := symbols.results.get(key := ("quotient", inside.name, b))) is None:
        least = inside.least // b if inside.least is not None and b > 0 else None
        atom = symbols.results[key] = symbols.atom(operator.floordiv, (inside, b), inside.value // b, least)
    return _sum(symbols, outside, atom)


def _remainder(symbols: Symbols, a: Any, b: Any) -> Any:
    return a - a // b * b


def settled(x: Any) -> Any:
    """A pinned size is a number from then on."""
    return x.value if type(x) is Size and x.is_pinned else x


def _arithmetic(plain: Callable[[Any, Any], Any], rule: Callable[..., Any] | None, swap: bool = False) -> Any:
    def method(self: "Size", other: Any) -> Any:
        if type(other) is not int and type(other) is not Size:
            if not isinstance(other, Number):
                return NotImplemented
            other = int(other) if isinstance(other, Integral) else other
        a, b = (settled(other), settled(self)) if swap else (settled(self), settled(other))
        if type(a) is not Size and type(b) is not Size:
            return plain(a, b)
        if rule is None or type(other) not in (int, Size):
            return plain(pinned(a), pinned(b))
        results, key = self.symbols.results, (rule, name_of(a), name_of(b))
        if (result := results.get(key)) is None:
            assert type(other) is int or other.symbols is self.symbols
            result = results[key] = rule(self.symbols, a, b)
        return result

    return method


def _comparison(relation: Callable[[Any, Any], Any]) -> Any:
    def method(self: "Size", other: Any) -> Any:
        if type(other) is not int and type(other) is not Size:
            if not isinstance(other, int | float | np.integer | np.floating):
                return NotImplemented
            if not abs(float(other)) < 2**63:  # which includes NaN
                return bool(relation(self.value, other))
            if other != (whole := math.floor(other)):
                return relation(whole + 1 if self > whole else whole, other)
            other = whole
        a, b = settled(self), settled(other)
        answer = relation(value_now(a), value_now(b))
        if type(a) is Size and type(b) is int and a.least is not None and a.least > b:
            return answer
        if a is not b and (type(a) is Size or type(b) is Size):
            _require_answer(self.symbols, relation, a, b, answer)
        return answer

    return method


def _require_answer(symbols: Symbols, relation: Any, a: Any, b: Any, answer: bool) -> None:
    if relation in (operator.gt, operator.ge):
        relation, a, b = operator.lt if relation is operator.gt else operator.le, b, a
    if relation in (operator.lt, operator.le):
        opposite = operator.le if relation is operator.lt else operator.lt
        symbols.require(*((relation, a, b) if answer else (opposite, b, a)))
    elif value_now(a) != value_now(b):
        symbols.require(operator.ne, a, b)
    else:
        symbols.require(operator.eq, a, b)
        if type(a) is not type(b):
            (a if type(a) is Size else b).is_pinned = True


def _pinning(function: Any) -> Any:
    return lambda self, *arguments: function(pinned(self), *arguments)


class Size:
    """Planning code is typed with int, for which this stands in."""

    __slots__ = ("is_pinned", "least", "name", "symbols", "terms", "value")

    def __init__(self, symbols: Symbols, terms: Terms, value: int, least: int | None, name: str) -> None:
        self.symbols, self.terms, self.value, self.name = symbols, terms, value, name
        self.least, self.is_pinned = least, False

    __add__ = __radd__ = _arithmetic(operator.add, _sum)
    __sub__, __rsub__ = (_arithmetic(operator.sub, _difference, swap) for swap in (False, True))
    __floordiv__, __rfloordiv__ = (_arithmetic(operator.floordiv, _quotient, swap) for swap in (False, True))
    __mod__, __rmod__ = (_arithmetic(operator.mod, _remainder, swap) for swap in (False, True))
    __truediv__, __rtruediv__ = (_arithmetic(operator.truediv, None, swap) for swap in (False, True))
    __pow__, __rpow__ = (_arithmetic(operator.pow, None, swap) for swap in (False, True))
    __lshift__, __rlshift__ = (_arithmetic(operator.lshift, None, swap) for swap in (False, True))
    __rshift__, __rrshift__ = (_arithmetic(operator.rshift, None, swap) for swap in (False, True))
    __and__ = __rand__ = _arithmetic(operator.and_, None)
    __or__ = __ror__ = _arithmetic(operator.or_, None)
    __mul__ = __rmul__ = _arithmetic(operator.mul, _product)
    __lt__, __le__, __gt__ = map(_comparison, (operator.lt, operator.le, operator.gt))
    __ge__, __eq__, __ne__ = map(_comparison, (operator.ge, operator.eq, operator.ne))
    __index__, __int__, __float__, __hash__ = map(_pinning, (int, int, float, hash))
    __repr__, __format__, bit_length = map(_pinning, (repr, format, int.bit_length))

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __round__(self, digits: int | None = None) -> Any:
        return self if digits is None else round(pinned(self), digits)

    __pos__ = __floor__ = __ceil__ = __round__


def mapped(function: Callable[[Size], Any], x: Any) -> Any:
    """`x` with each size in it replaced, within tuples of any kind and lists."""
    kind = type(x)
    if kind is Size:
        return function(x)
    if kind is int or not isinstance(x, tuple | list):
        return x
    items = [item if type(item) is int else mapped(function, item) for item in x]
    return items if kind is list else tuple.__new__(kind, items)


def _pin(size: Size) -> int:
    if not size.is_pinned:
        size.symbols.require(operator.eq, size, size.value)
        size.is_pinned = True
    return size.value


def pinned(x: T) -> T:
    """Plain numbers. The plan then serves only calls in which they have these values."""
    return cast(T, mapped(_pin, x))
