"""How planning code works with sizes that may be open, without pinning them. On plain ints, each of these is
what it seems."""

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache, partial, reduce, wraps
from numbers import Integral
from typing import Any, TypeVar, cast

import numpy as np

from pykernels.native.memory import address_of
from pykernels.plan.symbols import (
    Size,
    current_symbols,
    least_of,
    mapped,
    name_of,
    pinned,
    settled,
    symbols_in_use,
    value_now,
)

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])


def typical(x: T) -> T:
    """The plain numbers of the call being planned, with no guard. They are for estimates, and for choices
    that are right at any size."""
    return cast(T, mapped(value_now, x)) if symbols_in_use else x


def identity(x: Any) -> Any:
    """A key that pins nothing. Two are equal if their sizes are equal in every call."""
    return (
        mapped(lambda size: size.value if size.is_pinned else (Size, size.name), x) if symbols_in_use else x
    )


def sizes_in(x: Any) -> list[Size]:
    """Those that are still open."""
    found: list[Size] = []
    if symbols_in_use:
        mapped(found.append, x)
    return [size for size in found if not size.is_pinned]


def coincide(a: Any, b: Any) -> bool:
    """`a == b`, with a guard only if it holds. It is for a shortcut that no right result depends on."""
    return bool(a == b if not symbols_in_use else typical(a) == typical(b) and a == b)


def plainly_equal(a: Any, b: Any) -> bool:
    """Whether they are one expression. It records no guard, and so may overlook a case."""
    return bool(identity(a) == identity(b) if symbols_in_use else a == b)


def divides(divisor: int, size: int) -> bool:
    """Whether it plainly does so in every call. It records no guard, and so may overlook a case."""
    remainder = settled(size % divisor)
    return type(remainder) is not Size and bool(remainder == 0)


def split_last(size: int, part: int) -> tuple[int, int]:
    """`divmod`, but an open size always leaves a rest, which may be a whole part. One plan then has both."""
    whole = (size - 1 if sizes_in(size % part) else size) // part
    return whole, size - whole * part


def _bound(function: Callable[..., int], a: Any, b: Any) -> int:
    a, b = settled(a), settled(b)
    if type(a) is not Size and type(b) is not Size:
        return function(a, b)
    symbols, key = (a if type(a) is Size else b).symbols, (function, name_of(a), name_of(b))
    if key not in symbols.results:
        high, low = (a, b) if value_now(a) >= value_now(b) else (b, a)
        if (margin := least_of(high - low)) is not None and margin >= 0:
            symbols.results[key] = high if function is max else low
        else:
            known = [least for least in map(least_of, (a, b)) if least is not None]
            least = function(known) if len(known) == 2 or (known and function is max) else None
            symbols.results[key] = symbols.atom(function, (a, b), function(value_now(a), value_now(b)), least)
    return cast(int, symbols.results[key])


def smaller(a: int, b: int) -> int:
    """`min`, with no guard."""
    return _bound(min, a, b) if symbols_in_use else a if a <= b else b


def larger(a: int, b: int) -> int:
    """`max`, with no guard."""
    return _bound(max, a, b) if symbols_in_use else a if a >= b else b


def clamped(size: int, least: int, most: int) -> int:
    return smaller(larger(size, least), most)


def if_at_least(size: int, threshold: int, then: int, otherwise: int) -> int:
    """A choice between two numbers, with no guard."""
    return otherwise + (then - otherwise) * clamped(size - threshold + 1, 0, 1)


def computed(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, which Python works out again for each new set of sizes. It must depend on
    nothing else that is open. The arguments are hashable, and may hold sizes within tuples.

    It gives an int, or a C-contiguous array for a step to point to. An open array is given by its address.
    """
    if not (sizes := sizes_in(arguments)):
        return function(*typical(arguments))
    symbols, key = sizes[0].symbols, (function, identity(arguments))
    if key not in symbols.results:
        result = function(*typical(arguments))
        symbols.results[key] = symbols.atom(function, arguments, as_number(result)), result
    return symbols.results[key][0]


def as_number(result: Any) -> int:
    return address_of(result) if type(result) is np.ndarray else int(result)


def computed_fields(function: Callable[..., dict[str, Any] | None], *arguments: Any) -> Any:
    """Like `computed`, for a cached function that gives None, or nested dicts that always have the same keys.
    Their ints and arrays are left open, and anything else must not depend on the sizes."""
    found = function(*typical(arguments))
    if not sizes_in(arguments) or computed(_field_of, function, None, *arguments) == 0:
        return found

    def opened(value: Any, path: tuple[str, ...]) -> Any:
        if type(value) is dict:
            return {name: opened(item, (*path, name)) for name, item in value.items()}
        return (
            computed(_field_of, function, path, *arguments)
            if isinstance(value, Integral | np.ndarray)
            else value
        )

    return opened(found, ())


def _field_of(function: Callable[..., Any], path: tuple[str, ...] | None, *arguments: Any) -> Any:
    fields = function(*arguments)
    return int(fields is not None) if path is None else reduce(operator.getitem, path, fields)


def cached_by_sizes(function: Function) -> Function:
    """Caches a pure function. Results for open sizes are kept with their plan's symbols."""
    for_numbers = lru_cache(maxsize=2048)(function)

    @wraps(function)
    def lookup(*arguments: Any) -> Any:
        if not (sizes := sizes_in(arguments)):
            return for_numbers(*typical(arguments))
        results, key = sizes[0].symbols.results, (function, identity(arguments))
        if key not in results:
            results[key] = function(*arguments)
        return results[key]

    return cast(Function, lookup)


def substituted(x: T, inputs: Sequence[Any], known: dict[int, Any] | None = None) -> T:
    """`x` with other numbers or sizes for its symbols' inputs. `known` keeps the atoms' new values."""
    return cast(T, mapped(partial(_evaluated, inputs, {} if known is None else known), x))


def _evaluated(inputs: Sequence[Any], known: dict[int, Any], size: Size) -> Any:
    total = 0
    for product, factor in size.terms.items():
        for number in product:
            if number not in known:
                function, operands, *_ = size.symbols.atoms[number]
                known[number] = (
                    _applied(function, substituted(operands, inputs, known)) if function else inputs[number]
                )
            factor *= known[number]
        total += factor
    return total


def _applied(function: Callable[..., Any], operands: tuple[Any, ...]) -> Any:
    if function is operator.floordiv:
        return function(*operands)
    return _bound(function, *operands) if function in (min, max) else computed(function, *operands)


def note_origin(node: Any) -> None:
    """Lets the guards that follow say which node they are for."""
    if symbols_in_use and (symbols := current_symbols.get()):
        symbols.node = node.label if node else ""


def pin_all() -> None:
    """For code that may keep sizes until a run, when they could no longer be pinned."""
    if symbols := current_symbols.get():
        pinned(symbols.inputs)
