"""What is made from constants, such as packed weights. Each thing is made once, and shared by all plans."""

import hashlib
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar, cast

from pykernels.native.locks import Lock
from pykernels.native.memory import Array, allocate, round_up
from pykernels.plan.tensor import Buffer, Tensor

T = TypeVar("T")

MAKING = Lock()


class Derivatives(dict[Hashable, Any]):
    """All that was made from one constant, by name. Its graph value owns it, and buffers only point to it:
    a layout that is not yet packed holds its source, and must not be held by it in turn."""

    def once(self, name: Hashable, make: Callable[[], T]) -> T:
        if name not in self:
            with MAKING.current:
                if name not in self:
                    self[name] = self._adopt(make(), name)
        item: T = self[name]
        return item

    def _adopt(self, item: T, name: Hashable) -> T:
        if isinstance(item, Tensor) and item.buffer.derivatives is None:
            item.buffer.derivatives, item.buffer.name = weakref.ref(self), name
        return item


def derived(source: Tensor, key: Hashable, make: Callable[[], T]) -> T:
    """Its name is the way from the constant to it: each view and each key. Keys are plain values, so that a
    name is the same in every process."""
    buffer = source.buffer
    if buffer.derivatives is None or (derivatives := buffer.derivatives()) is None:
        return make()
    name = buffer.name, source.shape, source.strides, source.offset, source.dtype, key
    return cast(T, derivatives.once(name, make))


def digest_of(*arrays: Array | None) -> str:
    """Stands in a key for further contents that something is made from."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(repr(None if array is None else (array.dtype, array.shape)).encode())
        digest.update(b"" if array is None else array.tobytes())
    return digest.hexdigest()[:32]


def aligned_constant(array: Array) -> Tensor:
    copy = allocate(array.nbytes).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return Tensor.constant(copy)


def fill_constants(buffers: Sequence[Buffer]) -> None:
    """Packs the weights that no earlier plan has, into one block so that they share huge pages."""
    if not any(buffer.fill for buffer in buffers):
        return
    with MAKING.current:
        pending = [buffer for buffer in buffers if buffer.fill]
        block = allocate(sum(round_up(buffer.nbytes) for buffer in pending))
        for buffer in pending:
            data, block = block[: buffer.nbytes], block[round_up(buffer.nbytes) :]
            if buffer.fill:  # another's may have needed it
                buffer.fill(data)
                buffer.hold(data)
