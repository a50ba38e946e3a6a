"""The sizes that a function under `pk.compile` reads from `.shape`, and the numbers that it makes of them.

They pass for Python's own numbers. Arithmetic and comparisons leave them open. Anything else gets the plain
number, which pins the sizes in it: the function is then traced again where those differ.
"""

import math
import operator
from collections.abc import Callable
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from pykernels.native.memory import Array, DType
from pykernels.plan import Size, computed, current_symbols, pinned, sizes_in, typical

MAX_EXPONENT = 4
ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
BITWISE = ("lshift", "rshift", "and_", "or_", "xor")
PINNING = ("pow", "xor", "invert", "trunc")  # of whole results


class Formula(NamedTuple):
    """A number that integer arithmetic cannot express."""

    function: Callable[..., Any]
    operands: tuple[Any, ...]


def worked_out(x: Any) -> Any:
    return x.function(*map(worked_out, x.operands)) if type(x) is Formula else x


def scalar_of(x: Any, dtype: DType) -> Array:
    with np.errstate(over="ignore"):
        return np.array(worked_out(x)).astype(dtype)


def _as_int(x: Formula) -> int:
    return int(worked_out(x))


def open_number(x: Any) -> Any:
    """What the function gets for a size or a formula."""
    return OpenNumber(x) if sizes_in(x) else worked_out(typical(x))


def expression_of(x: Any) -> Any:
    """The reverse. To any trace but its own, an open number is a plain one."""
    if type(x) is not OpenNumber:
        return x
    sizes = sizes_in(x.expression)
    return x.expression if sizes and sizes[0].symbols is current_symbols.get() else plain(x)


def number_now(x: Any) -> Any:
    """The plain number, with no guard."""
    return worked_out(typical(expression_of(x)))


def _replaced(function: Callable[[Any], Any], x: Any) -> Any:
    """`x` with each open number replaced, within tuples and lists."""
    if type(x) in (tuple, list):
        return type(x)([_replaced(function, item) for item in x])
    return function(x) if type(x) is OpenNumber else x


def plain(x: Any) -> Any:
    return _replaced(lambda number: worked_out(pinned(number.expression)), x)


def size_of(x: Any) -> Any:
    """Whole numbers as the sizes that operators hold. Others are pinned."""
    return _replaced(lambda n: (expression_of if type(n.expression) is Size else plain)(n), x)


def holds_open_numbers(x: Any) -> bool:
    return bool(sizes_in(_replaced(expression_of, x)))


def _calculated(function: Callable[..., Any], *operands: Any) -> Any:
    if not {bool, int, float, OpenNumber}.issuperset(map(type, operands)):
        is_numeric = all(isinstance(x, Number | np.ndarray | np.generic) for x in operands)
        return function(*plain(operands)) if is_numeric else NotImplemented
    formula = Formula(function, terms := tuple(map(expression_of, operands)))
    now = worked_out(typical(formula))
    if not sizes_in(terms):
        return now
    are_whole = all(type(x) in (bool, int, Size) for x in terms)
    if are_whole and function is operator.pow and type(terms[1]) is int and 0 <= terms[1] <= MAX_EXPONENT:
        return open_number(math.prod([terms[0]] * terms[1]))
    if type(now) is float and not (are_whole and function is operator.pow and sizes_in(terms[1])):
        return OpenNumber(formula)
    if type(now) not in (bool, int) or function.__name__ in PINNING:
        return function(*plain(operands))
    result = function(*terms) if are_whole else computed(_as_int, formula)
    return bool(result) if type(now) is bool else open_number(result)


class OpenNumber:
    __slots__ = ("expression",)

    def __init__(self, expression: Size | Formula) -> None:
        self.expression = expression

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance`."""
        return int if type(self.expression) is Size else float

    def __getattr__(self, name: str) -> Any:
        getattr(self.__class__, name)
        return getattr(plain(self), name)

    def __bool__(self) -> bool:
        return bool(_calculated(operator.ne, self, 0))

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.__class__, (plain(self),)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.array(plain(self), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        """As an array, it would no longer yield to the type of the one beside it."""
        return self.__array_function__(getattr(ufunc, method), (), args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return function(*plain(args), **{name: plain(value) for name, value in kwargs.items()})


def _add_methods() -> None:
    def add(name: str, method: Callable[..., Any]) -> None:
        setattr(OpenNumber, f"__{name.strip('_')}__", method)

    def forward(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *operands: _calculated(function, *operands)

    def reflected(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda self, other: _calculated(function, other, self)

    def pinning(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda self, *others: function(plain(self), *others)

    for name in ARITHMETIC + BITWISE:
        add(name, forward(getattr(operator, name)))
        add(f"r{name}", reflected(getattr(operator, name)))
    for name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert"):
        add(name, forward(getattr(operator, name)))
    for rounding in (round, math.floor, math.ceil, math.trunc):
        add(rounding.__name__, forward(rounding))
    for conversion in (int, float, hash, repr, str, format, operator.index):
        add(conversion.__name__, pinning(conversion))


_add_methods()
