"""Refuses an interpreter whose objects are not laid out as csrc/runtime reads them."""

import ctypes
import struct
import sys

import numpy as np

from pykernels.errors import UnsupportedError


class _Box:
    __slots__ = ("first", "second")
    first: object
    second: object


def _fields(item: object, layout: str, offset: int) -> tuple[int, ...]:
    """Little-endian fields of an object. Nothing beyond the object is read."""
    size = struct.calcsize(f"<{layout}")
    if offset + size > item.__sizeof__():
        return ()
    return struct.unpack(f"<{layout}", ctypes.string_at(id(item) + offset, size))


def _misread_object(header: int) -> str | None:
    base = np.zeros((3, 5), np.float32)
    array, dtype, box = base.T, base.dtype, _Box()
    pair = box.first, box.second = array, base
    type_offset = header - 8  # a header ends with the address of the object's class
    data = array.__array_interface__["data"][0]
    expected = [
        (array, "QQi20xQQi", type_offset, (id(np.ndarray), data, 2, id(base), id(dtype), array.flags.num)),
        (dtype, "Q3B", header, (id(np.float32), *b"ff=")),
        (pair, "Qq", type_offset, (id(tuple), 2)),
        (pair, "QQ", tuple.__basicsize__, (id(array), id(base))),
        (box, "QQQ", type_offset, (id(_Box), id(array), id(base))),
    ]
    for item, layout, offset, values in expected:
        if _fields(item, layout, offset) != values:
            return type(item).__name__
    # The fields around these two pointers are in place, so they can be followed.
    shape, strides = (struct.unpack("<2q", ctypes.string_at(x, 16)) for x in _fields(array, "16xQQ", header))
    return None if (shape, strides) == (array.shape, array.strides) else "ndarray"


def check_interpreter(header: int | None = None) -> None:
    """`header` is the size of the part that all objects share."""
    if sys.implementation.name != "cpython":
        raise UnsupportedError(
            f"pykernels needs CPython, as its C code reads arrays in place; this is {sys.implementation.name}"
        )
    if kind := _misread_object(header or object.__basicsize__):
        raise UnsupportedError(
            f"pykernels cannot read the {kind} objects of Python {sys.version} with NumPy {np.__version__}; "
            "it needs a 64-bit, little-endian build with the usual object layout"
        )
