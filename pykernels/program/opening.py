"""`len(x)` and `table[:t]` of a NumPy array insist on plain ints, and would pin a size. So a compiled
function is traced as a copy, in which its names for `len` and for arrays stand for ones that take open sizes.
"""

import dis
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from types import CellType, CodeType, FrameType, FunctionType, MethodType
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
    """Reads the real ones at each use, so it follows any change to them."""

    def __init__(self, real: dict[str, Any], replaced: dict[str, tuple[Any, Any]]) -> None:
        super().__init__({name: real[name] for name in list(real) if name.startswith("__")})
        self._real, self._replaced = real, replaced

    def __missing__(self, name: str) -> Any:
        value = self._real.get(name, len) if name == "len" else self._real[name]
        old, new = self._replaced.get(name, (value, value))
        return new if value is old else value


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        yield from _instructions(inner) if isinstance(inner, CodeType) else ()


def _names(code: CodeType, *operations: str) -> set[str]:
    return {x.argval for x in _instructions(code) if x.opname in operations}


class Copier:
    """The functions of its own module that a function calls by name are copied alike. Most need no copy."""

    def __init__(self) -> None:
        self._copies: dict[FunctionType, FunctionType] = {}
        self.replaced: list[tuple[CellType, Any]] = []  # each with what it held

    def copy_of(self, function: Any) -> Any:
        if type(function) is MethodType:
            return MethodType(self.copy_of(function.__func__), function.__self__)
        if type(function) is not FunctionType:
            call = type(function).__call__
            return MethodType(self.copy_of(call), function) if type(call) is FunctionType else function
        if function not in self._copies:
            self._copies[function] = function  # for one that calls itself
            self._copies[function] = self._copy(function)
        return self._copies[function]

    def _copy(self, function: FunctionType) -> FunctionType:
        code, real = function.__code__, function.__globals__
        slices = any("SLICE" in x.opname for x in _instructions(code))

        def stand_in(value: Any) -> Any:
            if type(value) is np.ndarray and slices:
                table = value.view(Table)
                table.is_captured = True
                return table
            is_own = type(value) is FunctionType and value.__globals__ is real
            return self.copy_of(value) if is_own else _length if value is len else value

        # A name that the function assigns to must stay the caller's.
        replaced, cells = {}, dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        for name in () if _names(code, "STORE_GLOBAL", "DELETE_GLOBAL") else _names(code, "LOAD_GLOBAL"):
            if (new := stand_in(old := real.get(name, len if name == "len" else None))) is not old:
                replaced[name] = old, new
        for name in set(cells) - _names(code, "STORE_DEREF", "DELETE_DEREF"):
            with suppress(ValueError):  # the cell is empty
                if (new := stand_in(old := cells[name].cell_contents)) is not old:
                    self.replaced.append((cells[name], old))
                    cells[name] = CellType(new)
        closure, defaults = tuple(cells.values()), tuple(map(stand_in, function.__defaults__ or ()))
        given = (*(function.__closure__ or ()), *(function.__defaults__ or ()))
        if not replaced and all(map(operator.is_, closure + defaults, given)):
            return function
        copy = FunctionType(code, Globals(real, replaced) if replaced else real, None, defaults, closure)
        copy.__kwdefaults__, copy.__dict__ = function.__kwdefaults__, function.__dict__
        return copy


def call_with_open_sizes(function: Callable[..., Any], inputs: Sequence[Any]) -> Any:
    copier, is_stale = Copier(), False
    copy, profiler = copier.copy_of(function), sys.getprofile()
    if not copier.replaced:
        return copy(*inputs)
    if profiler:
        return function(*inputs)

    def watch(frame: FrameType, event: str, _: Any) -> None:
        """Only a function that shares a replaced cell can assign to it."""
        nonlocal is_stale
        if frame.f_code.co_freevars and not is_stale:
            is_stale = any(cell.cell_contents is not old for cell, old in copier.replaced)

    sys.setprofile(watch)
    try:
        results = copy(*inputs)
    finally:
        sys.setprofile(None)
    if is_stale:  # the copy has not seen it, so the function itself must be traced
        raise TypeError("a captured variable is assigned to")
    return results
