"""Reads a file's large weights once, and leaves the parser only the rest.

The parser would copy every weight twice more. So this walks protobuf's wire format just far enough to
find them, and turns each into external data of the model.
"""

import io
from collections.abc import Callable
from typing import BinaryIO

LARGE = 1 << 14
VARINT, FIXED64, SIZED, FIXED32 = 0, 1, 2, 5  # protobuf's wire types
GRAPH, INITIALIZER, RAW_DATA, EXTERNAL_DATA, DATA_LOCATION = 7, 5, 9, 13, 14  # ONNX's field numbers


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number: int, payload: bytes) -> bytes:
    return _varint(number << 3 | SIZED) + _varint(len(payload)) + payload


class _Splitter:
    def __init__(self, stream: BinaryIO) -> None:
        self.stream = stream
        self.weights: dict[str, bytes] = {}

    def _read_varint(self) -> int:
        number = 0
        for shift in range(0, 70, 7):
            (byte,) = self.stream.read(1)
            number |= (byte & 127) << shift
            if byte < 128:
                return number
        raise ValueError("a number does not end")

    def _copy(self, size: int, wanted: int, rewrite: Callable[[int], bytes]) -> bytes:
        """The next message. `rewrite` reads and replaces each large field whose number is `wanted`."""
        parts, end = [], self.stream.tell() + size
        while self.stream.tell() < end:
            number, kind = divmod(key := self._read_varint(), 8)
            if kind == VARINT:
                parts += [_varint(key), _varint(self._read_varint())]
            elif kind in (FIXED32, FIXED64):
                parts += [_varint(key), self.stream.read(4 if kind == FIXED32 else 8)]
            elif kind != SIZED or (length := self._read_varint()) > end - self.stream.tell():
                raise ValueError("a field is damaged")
            elif number == wanted and length >= LARGE:
                parts.append(rewrite(length))
            else:
                parts.append(_field(number, self.stream.read(length)))
        return b"".join(parts)

    def model(self, size: int) -> bytes:
        return self._copy(size, GRAPH, self._graph)

    def _graph(self, size: int) -> bytes:
        return _field(GRAPH, self._copy(size, INITIALIZER, self._tensor))

    def _tensor(self, size: int) -> bytes:
        return _field(INITIALIZER, self._copy(size, RAW_DATA, self._set_aside))

    def _set_aside(self, size: int) -> bytes:
        self.weights[name := f"inner tensor {len(self.weights)}"] = self.stream.read(size)
        entry = _field(1, b"location") + _field(2, name.encode())
        return _field(EXTERNAL_DATA, entry) + bytes([DATA_LOCATION << 3, 1])


def unbundle(stream: BinaryIO) -> tuple[bytes, dict[str, bytes]]:
    splitter, size = _Splitter(stream), stream.seek(0, io.SEEK_END)
    stream.seek(0)
    try:
        return splitter.model(size), splitter.weights
    except ValueError:  # the parser will say what is wrong
        stream.seek(0)
        return stream.read(), {}
