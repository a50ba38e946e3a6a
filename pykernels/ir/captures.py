"""A compiled function's own copies of the arrays that it captures, which all of its traces share."""

import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pykernels.ir.arrays import as_array
from pykernels.ir.graph import Graph, Value
from pykernels.native.memory import Array, DType
from pykernels.plan import Shape, digest_of

MAX_WHOLE_BYTES = 1 << 28  # of a larger array, only the views in use are copied
LEAST_SHARED_BYTES, SAMPLES = 1024, 64

# Gives the copy of an array, from what the function passed and that as an array.
current_copier: ContextVar[Callable[[Any, Array], Array] | None] = ContextVar("copier", default=None)


class Copy(NamedTuple):
    owner: weakref.ref[Any]
    source: Callable[[Any], Array]  # finds the original in its owner
    contents: Array | None  # None if the function itself writes there


def _is_contiguous(x: Array) -> bool:
    return x.flags.c_contiguous or x.flags.f_contiguous


def _are_same(a: Array, b: Array) -> bool:
    """Bit for bit."""
    bits = f"u{a.itemsize}" if a.itemsize <= 8 else f"V{a.itemsize}"
    return (a.shape, a.dtype) == (b.shape, b.dtype) and bool((a.view(bits) == b.view(bits)).all())


def _address(x: Array) -> int:
    return int(x.__array_interface__["data"][0])


def _owner(x: Any) -> Any:
    while isinstance(x, np.ndarray) and isinstance(x.base, np.ndarray):
        x = x.base
    return x


def _memory(x: Array) -> Array:
    """The bytes of a contiguous array."""
    return np.asarray(x).ravel("K").view(np.uint8)


class View(NamedTuple):
    shape: Shape
    dtype: DType
    offset: int
    strides: Shape

    def of(self, x: Array) -> Array:
        return np.ndarray(self.shape, self.dtype, _memory(x), self.offset, self.strides)


class Captures:
    """An array is known by the object that owns its memory, for as long as that lives."""

    def __init__(self) -> None:
        self._copies: dict[Hashable, Copy] = {}
        self._constants: weakref.WeakValueDictionary[Hashable, Value] = weakref.WeakValueDictionary()

    @contextmanager
    def tracing(self, knows_shapes: Callable[[], bool]) -> Iterator[None]:
        # What the caller has changed is not seen. What the function writes while it is traced must be.
        changed: dict[Hashable, Array] = {}
        for key, (owner, source, contents) in list(self._copies.items()):
            if contents is not None and (alive := owner()) is not None:
                with suppress(ValueError, TypeError):  # it was resized
                    if not _are_same(now := source(alive), contents):
                        changed[key] = now.copy("K")
        try:
            with copying_by(lambda data, array: self._copy_of(data, array, knows_shapes(), changed)):
                yield
        finally:
            for key, copy in list(self._copies.items()):
                if copy.owner() is None:
                    self._copies.pop(key, None)

    def _copy_of(self, data: Any, array: Array, knows_shapes: bool, changed: dict[Hashable, Array]) -> Array:
        if not array.size or not type(data).__weakrefoffset__:
            return array.copy("K")
        key: Hashable = (id(data), array.shape, array.dtype)
        source: Callable[[Any], Array] = partial(as_array, what="a constant")
        part: Callable[[Array], Array] = np.asarray
        owner = _owner(data)
        if owner is _owner(array) and _is_contiguous(owner) and not owner.dtype.hasobject:
            view = View(array.shape, array.dtype, _address(array) - _address(owner), array.strides)
            key, source, whole = (id(owner), view), view.of, (id(owner), owner.nbytes)
            # Once it knows a shape, the function may take another view for each.
            needs_all = array.nbytes >= owner.nbytes or (knows_shapes and owner.nbytes <= MAX_WHOLE_BYTES)
            if not self._find(key) and (needs_all or self._find(whole)):
                key, source, part = whole, _memory, view.of
        else:
            owner = data
        if not (copy := self._find(key)):
            changed.pop(key, None)
            copy = self._copies[key] = Copy(weakref.ref(owner), source, source(owner).copy("K"))
        elif copy.contents is not None and not _are_same(array, part(changed.get(key, copy.contents))):
            copy = self._copies[key] = copy._replace(contents=None)
        if copy.contents is None:
            return array.copy("K")
        kept = part(copy.contents)
        return kept if _is_contiguous(kept) and kept.flags.aligned else kept.copy("K")

    def _find(self, key: Hashable) -> Copy | None:
        copy = self._copies.get(key)
        return copy if copy and copy.owner() is not None else None

    def share_constants(self, graph: Graph) -> None:
        """Puts earlier constants in the place of equal ones, so that what is packed from them is shared."""
        found: dict[Value, Value] = {}
        lists: list[list[Any]] = [graph.outputs, *(node.inputs for node in graph.nodes())]
        for values in lists:
            for position, value in enumerate(values):
                if value and value.data is not None and value.data.nbytes >= LEAST_SHARED_BYTES:
                    values[position] = found.get(value) or found.setdefault(value, self._shared(value))

    def _shared(self, value: Value) -> Value:
        data = value.data
        assert data is not None
        key = (data.shape, data.strides, data.dtype, data.flat[:: -(-data.size // SAMPLES)].tobytes())
        earlier = self._constants.setdefault(key, value)
        assert earlier.data is not None
        if _address(earlier.data) == _address(data) or _are_same(earlier.data, data):
            return earlier
        return self._constants.setdefault((key, digest_of(data)), value)


@contextmanager
def copying_by(copier: Callable[[Any, Array], Array] | None) -> Iterator[None]:
    token = current_copier.set(copier)
    try:
        yield
    finally:
        current_copier.reset(token)
