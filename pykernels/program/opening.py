"""`len(x)` and `table[:t]` of a NumPy array insist on plain ints, and would pin a size. So a compiled
function is traced as a copy, in which its names for `len` and for arrays stand for ones that take open sizes.
"""

import dis
import operator
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from pykernels.ir import Traced, holds_open_numbers


class Table(np.ndarray):
    """A view of a captured array. A slice of it by open sizes is a traced value."""

    is_captured = False  # NumPy gives its copies this class too

    def __getitem__(self, index: Any) -> Any:
        parts = index if type(index) is tuple else (index,)
        bounds = [(part.start, part.stop, part.step) if type(part) is slice else part for part in parts]
        is_basic = not any(isinstance(part, np.ndarray | list | tuple) for part in parts)
        if is_basic and holds_open_numbers(bounds):
            return Traced.constant(self)[index]  # type: ignore[index]
        return self.view(np.ndarray)[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        """A traced slice would not see it, so the function itself must be traced."""
        if self.is_captured:
            raise TypeError("a captured array is written to")
        super().__setitem__(index, value)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array


def _length(x: Any) -> Any:
    return x.shape[0] if isinstance(x, Traced) and x.ndim else len(x)


class Globals(dict[str, Any]):
    def __init__(self, real: dict[str, Any], replaced: dict[str, Any]) -> None:
        super().__init__({name: real[name] for name in list(real) if name.startswith("__")} | replaced)
        self._real = real

    def __missing__(self, name: str) -> Any:
        return self._real[name]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        yield from _instructions(inner) if isinstance(inner, CodeType) else ()


def taking_open_sizes(function: Callable[..., Any], copies: dict[Any, Any] | None = None) -> Any:
    """The functions of its own module that it calls by name are treated alike. Most need no copy."""
    if type(function) is MethodType:
        return MethodType(taking_open_sizes(function.__func__), function.__self__)
    if type(function) is not FunctionType:
        call = type(function).__call__
        return MethodType(taking_open_sizes(call), function) if type(call) is FunctionType else function
    copies = {} if copies is None else copies
    if function not in copies:
        copies[function] = function  # for one that calls itself
        copies[function] = _copy(function, copies)
    return copies[function]


def _copy(function: FunctionType, copies: dict[Any, Any]) -> FunctionType:
    code, real = function.__code__, function.__globals__
    names: dict[str, set[Any]] = {}
    for instruction in _instructions(code):
        names.setdefault(instruction.opname, set()).add(
            instruction.argval if instruction.opcode in dis.hasname + dis.hasfree else None
        )
    slices = any("SLICE" in operation for operation in names)

    def stand_in(value: Any) -> Any:
        if type(value) is np.ndarray and slices:
            table = value.view(Table)
            table.is_captured = True
            return table
        is_own = type(value) is FunctionType and value.__globals__ is real
        return taking_open_sizes(value, copies) if is_own else _length if value is len else value

    # A name that the function assigns to must stay the caller's.
    replaced, cells = {}, dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    for name in () if {"STORE_GLOBAL", "DELETE_GLOBAL"} & set(names) else names.get("LOAD_GLOBAL", ()):
        if (new := stand_in(old := real.get(name, len if name == "len" else None))) is not old:
            replaced[name] = new
    for name in set(cells) - names.get("STORE_DEREF", set()) - names.get("DELETE_DEREF", set()):
        with suppress(ValueError):  # the cell is empty
            if (new := stand_in(old := cells[name].cell_contents)) is not old:
                cells[name] = CellType(new)
    closure, defaults = tuple(cells.values()), tuple(map(stand_in, function.__defaults__ or ()))
    given = (*(function.__closure__ or ()), *(function.__defaults__ or ()))
    if not replaced and all(map(operator.is_, closure + defaults, given)):
        return function
    copy = FunctionType(code, Globals(real, replaced) if replaced else real, None, defaults, closure)
    copy.__kwdefaults__, copy.__dict__ = function.__kwdefaults__, function.__dict__
    return copy
