"""The passage of steps' arguments from Python data to C structs."""

from functools import cache
from itertools import count, repeat
from typing import Any, NamedTuple

import numpy as np

from pykernels.native.library import core
from pykernels.native.memory import Array, address_of
from pykernels.native.runtime import runtime
from pykernels.plan.size_program import Assembler
from pykernels.plan.steps import Fields, Step, Struct
from pykernels.plan.symbols import Size
from pykernels.plan.tensor import CONSTANT_SLOT, Tensor
from pykernels.registry import Kernel

STORES = {"int64_t": runtime.PK_STORE, "int32_t": runtime.PK_STORE_INT32, "float": runtime.PK_STORE_FLOAT}


class Linker:
    """Builds C structs, and keeps alive all that they point to."""

    def __init__(self) -> None:
        self.substitutes: dict[Kernel, Kernel] = {}
        self.alive: list[Any] = []

    def struct(self, ffi: Any, ctype: str, fields: Any) -> Any:
        return self._new(
            ffi, ffi.typeof(ctype if ctype[-1] == "]" else f"{ctype} *"), self._convert(ffi, fields)
        )

    def _new(self, ffi: Any, ctype: Any, initializer: Any) -> Any:
        self.alive.append(pointer := ffi.new(ctype, initializer))
        return pointer

    def step(self, step: Step) -> Fields:
        """The task and the arguments of a pk_step."""
        driver = step.driver
        return {
            "task": driver.task,
            "args": self.struct(driver.library.ffi, f"pk_{driver.name}_args", step.args),
        }

    def _convert(self, ffi: Any, value: Any) -> Any:
        kind = type(value)
        if kind is dict:
            return {
                name: item if type(item) is int else self._convert(ffi, item)
                for name, item in value.items()
                if item is not None
            }
        if kind is Tensor:
            self.alive.append(value.buffer.data)
            return max(value.buffer.slot, CONSTANT_SLOT), value.buffer.offset + value.offset
        if kind is list:
            return [item if type(item) is int else self._convert(ffi, item) for item in value]
        if kind is Struct:
            return self.struct(ffi, *value)
        if kind is Step:
            return self.step(value)
        if kind is np.ndarray:
            assert not value.dtype.hasobject
            self.alive.append(value)
            return ffi.cast("void *", address_of(value))
        if self.substitutes and isinstance(value, Kernel):
            value = self.substitutes.get(value, value)
        return getattr(value, "address", value)


class InBlock(NamedTuple):
    """A struct that depends on open sizes, by its offset in each call's block."""

    offset: int


@cache
def _members(ctype: Any) -> dict[str, tuple[Any, int]]:
    return {name: (member.type, member.offset) for name, member in ctype.fields}


class OpenLinker(Linker):
    """Leaves holes for open sizes, and has a size program fill them. Structs without any are shared."""

    def __init__(self, assembler: Assembler) -> None:
        super().__init__()
        self._assembler = assembler

    def _new(self, ffi: Any, ctype: Any, initializer: Any) -> Any:
        holes: list[tuple[int, Any, int]] = []
        fixed = self._without_holes(
            ffi, initializer, ctype.item if ctype.kind == "pointer" else ctype, 0, holes
        )
        if not holes:
            return super()._new(ffi, ctype, fixed)
        start = self._assembler.reserve(bytes(ffi.buffer(ffi.new(ctype, fixed))))
        for operation, number, offset in holes:
            self._assembler.store(operation, number, start + offset)
        return InBlock(start)

    def _without_holes(self, ffi: Any, value: Any, ctype: Any, offset: int, holes: list[Any]) -> Any:
        kind = type(value)
        if kind is InBlock:
            holes.append((runtime.PK_STORE_ADDRESS, value.offset, offset))
            return ffi.NULL
        if kind is Size:
            holes.append(
                (runtime.PK_STORE if ctype.kind == "pointer" else STORES[ctype.cname], value, offset)
            )
            return ffi.NULL if ctype.kind == "pointer" else 0
        if kind is dict:
            members = _members(ctype)
            for name, item in value.items():
                if type(item) is not int:
                    member, shift = members[name]
                    value[name] = self._without_holes(ffi, item, member, offset + shift, holes)
            return value
        if not isinstance(value, list | tuple) or not value:
            return value
        if ctype.kind == "array":
            places: Any = zip(repeat(ctype.item), count(0, ffi.sizeof(ctype.item)))
        else:
            places = _members(ctype).values()
        return [
            item if type(item) is int else self._without_holes(ffi, item, member, offset + shift, holes)
            for item, (member, shift) in zip(value, places, strict=False)
        ]


def struct_bytes(ctype: str, fields: Fields) -> Array:
    return np.frombuffer(core.ffi.buffer(Linker().struct(core.ffi, ctype, fields)), np.uint8).copy()
