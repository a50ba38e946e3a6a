"""Steps, and the passage of their arguments from Python data to C structs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pykernels.native.library import Driver, core
from pykernels.native.memory import Array, address_of
from pykernels.plan.tensor import Tensor
from pykernels.registry import Kernel

# The fields of a C struct. A value is a number, a Tensor (as a pk_ref), a kernel, an ndarray or a Struct
# (as pointers), a list, nested Fields, or None (left zero).
Fields = dict[str, Any]


class Struct(NamedTuple):
    """A struct of C type `ctype` that an argument points to."""

    ctype: str
    fields: Fields


class Rows(NamedTuple):
    """How a step works row by row, which lets it join a chain of bands.

    With `args` changed as given, unit n * H + h writes row h of image n of `target`. It reads `source`
    rows from h * stride - padding, `extent` of them. Both tensors are [N, H, ...].
    """

    source: Tensor
    target: Tensor
    args: Fields
    extent: int = 1
    stride: int = 1
    padding: int = 0
    multiple: int = 1  # the step is most efficient on a multiple of this many rows


@dataclass(slots=True, eq=False)
class Step:
    """`units` of work for a driver, which threads may share out in any way."""

    driver: Driver
    args: Fields
    units: int
    cycles: float  # estimated, on one core; decides whether threads pay
    flops: int = 0
    scratch: int = 0  # bytes per thread
    rows: Rows | None = None
    chunk_cycles: float = 0  # what each further range costs, such as another pass over the weights
    nodes: list[Any] = field(default_factory=list)  # the records of the nodes that it computes
    little: dict[Kernel, Kernel] = field(
        default_factory=dict
    )  # kernels, and those that little cores use instead
    tensors: list[Tensor] = field(init=False)

    def __post_init__(self) -> None:
        self.tensors = []
        _find_tensors(self.args, self.tensors)


@dataclass(slots=True, eq=False)
class PythonStep:
    """Calls `function` with `tensors` as arrays, between two native calls. It must not keep them."""

    function: Callable[..., None]
    tensors: list[Tensor]
    nodes: list[Any] = field(default_factory=list)


def _find_tensors(value: Any, found: list[Tensor]) -> None:
    for item in value.values() if type(value) is dict else value:
        kind = type(item)
        if kind is Tensor:
            found.append(item)
        elif kind is dict or kind is list:
            _find_tensors(item, found)
        elif kind is Struct:
            _find_tensors(item.fields, found)
        elif kind is Step:
            found += item.tensors


class Linker:
    """Builds C structs, and keeps alive all that they point to."""

    def __init__(self, substitutes: dict[Kernel, Kernel] | None = None) -> None:
        self._substitutes = substitutes
        self.alive: list[Any] = []

    def struct(self, ffi: Any, ctype: str, fields: Fields) -> Any:
        self.alive.append(pointer := ffi.new(f"{ctype} *", self._convert(ffi, fields)))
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
            return value.buffer.slot, value.buffer.offset + value.offset
        if kind is list:
            return [item if type(item) is int else self._convert(ffi, item) for item in value]
        if kind is Struct:
            return self.struct(ffi, *value)
        if kind is Step:
            return self.step(value)
        if kind is np.ndarray:
            self.alive.append(value)
            return ffi.cast("void *", address_of(value))
        if self._substitutes and isinstance(value, Kernel):
            value = self._substitutes.get(value, value)
        return getattr(value, "address", value)


def struct_bytes(ctype: str, fields: Fields) -> Array:
    return np.frombuffer(core.ffi.buffer(Linker().struct(core.ffi, ctype, fields)), np.uint8).copy()
