"""Reads the flatbuffer into plain records, with every offset and index checked."""

import re
import struct
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from math import prod
from typing import Any, NamedTuple

import flatbuffers
import numpy as np
import tflite

from pykernels.errors import Error, ModelError, UnsupportedError
from pykernels.importers.attributes import Attributes
from pykernels.importers.tflite.sparse import stored_positions
from pykernels.ir import MAX_RANK
from pykernels.native.memory import Array, DType, check_fits
from pykernels.plan import Shape

SCHEMA_VERSION = 3
BUILTIN_CODE_FIELD = 3


def _names(enum: Any) -> dict[int, str]:
    return {value: name for name, value in vars(enum).items() if not name.startswith("_")}


BUILTINS, TYPE_NAMES = _names(tflite.BuiltinOperator), _names(tflite.TensorType)
OPTION_TABLES, LATER_OPTION_TABLES = _names(tflite.BuiltinOptions), _names(tflite.BuiltinOptions2)
DTYPES = {
    code: np.dtype("int8" if name == "INT4" else name.lower())
    for code, name in TYPE_NAMES.items()
    if name.startswith(("FLOAT", "INT", "UINT", "BOOL"))
}


class Quantization(NamedTuple):
    scale: Array
    zero_point: Array
    axis: int
    bits: int | None = None


class TensorRecord(NamedTuple):
    name: str
    dtype: DType
    shape: Shape = ()  # for the input sizes that the file was written with
    signature: tuple[int | None, ...] = ()  # the same, with None for each open size
    quantization: Quantization | None = None
    data: Array | None = None
    obstacle: str = ""  # why it cannot be imported, though it is valid


class OperatorRecord(NamedTuple):
    name: str  # a builtin's, as in the schema, or a custom operator's own
    version: int
    inputs: list[int | None]
    outputs: list[int]
    options: Attributes  # by the schema's field names, and 0 where absent; "custom" holds raw bytes


class Subgraph(NamedTuple):
    tensors: list[TensorRecord]
    operators: list[OperatorRecord]
    inputs: list[int]
    outputs: list[int]


def _vector(table: Any, field: str) -> Array:
    if getattr(table, f"{field}IsNone")():
        return np.zeros(0, np.uint8)
    return np.asarray(getattr(table, f"{field}AsNumpy")())


def _tables(table: Any, field: str) -> list[Any]:
    return [getattr(table, field)(i) for i in range(getattr(table, f"{field}Length")())]


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def _checked(index: int, items: Sequence[Any], what: str) -> int:
    if not 0 <= index < len(items):
        raise ModelError(f"{what} index {index} is out of range; there are {len(items)}")
    return index


@cache
def _field_count(table_name: str) -> int:
    builder = flatbuffers.Builder(0)
    getattr(tflite, f"{table_name}Start")(builder)
    return len(builder.current_vtable)


def _field_place(table: flatbuffers.table.Table, number: int) -> int:
    """Where a field lies in the file, or 0 if it is absent."""
    offset: int = table.Offset(4 + 2 * number)
    return offset and table.Pos + offset


def _newer_fields(table: flatbuffers.table.Table, table_name: str) -> list[int]:
    """The numbers of the fields that a table sets, and that the installed schema lacks."""
    (start,) = struct.unpack_from("<i", table.Bytes, table.Pos)
    (index_bytes,) = struct.unpack_from("<H", table.Bytes, table.Pos - start)
    return [n for n in range(_field_count(table_name), index_bytes // 2 - 2) if _field_place(table, n)]


def _quantization(tensor: Any, dtype: DType, shape: Shape) -> Quantization | None:
    table, bits = tensor.Quantization(), 4 if tensor.Type() == tflite.TensorType.INT4 else None
    if table is not None and table.DetailsType():
        raise UnsupportedError("its quantization is neither per tensor nor per channel")
    if table is None or dtype.kind not in "iu" or not (scale := _vector(table, "Scale")).any():
        return None
    zero_point = _vector(table, "ZeroPoint")
    # Other wide integers are biases, whose scales follow from the other operands'.
    if dtype.itemsize > 2 and (dtype != np.int32 or (scale.size, zero_point.size) != (1, 1)):
        return None
    axis = table.QuantizedDimension() if len(shape) > 1 else 0
    if scale.size > 1 and (not 0 <= axis < len(shape) or scale.size != shape[axis]):
        raise ModelError(f"it has {scale.size} scales along axis {axis} of the shape {shape}")
    if zero_point.size not in (1, scale.size) or (zero_point != zero_point.astype(dtype)).any():
        raise ModelError(f"its zero points are {zero_point}; expected {scale.size} that fit {dtype}")
    if not (np.isfinite(scale) & (scale >= 0)).all():
        raise ModelError(f"its scales are {scale}; expected finite numbers of at least 0")
    return Quantization(scale.copy(), np.broadcast_to(zero_point, scale.shape).astype(dtype), axis, bits)


def _contents(table: Any, raw: Array, dtype: DType, shape: Shape) -> Array:
    positions = None if (sparsity := table.Sparsity()) is None else stored_positions(sparsity, shape)
    count = prod(shape) if positions is None else len(positions)
    if table.Type() == tflite.TensorType.INT4:
        raw = np.stack([raw << 4, raw], -1).view(np.int8).ravel() >> 4
    if raw.size < count * dtype.itemsize:
        raise ModelError(
            f"its data holds {raw.size // dtype.itemsize} values; its shape {shape} needs {count}"
        )
    values = raw[: count * dtype.itemsize].view(dtype)
    if positions is None:
        return (values != 0 if dtype.kind == "b" else values).reshape(shape)
    check_fits(prod(shape) * dtype.itemsize, "its dense form")
    dense = np.zeros(shape, dtype)
    dense.reshape(-1)[positions] = values
    return dense


def _tensor(table: Any, name: str, buffers: Sequence[Array]) -> TensorRecord:
    shape, signature = tuple(_vector(table, "Shape").tolist()), _vector(table, "ShapeSignature").tolist()
    try:
        if min(shape, default=0) < 0 or len(shape) > MAX_RANK:
            raise ModelError(f"its shape is {shape}")
        if (dtype := DTYPES.get(table.Type())) is None:
            raise UnsupportedError(f"its type is {TYPE_NAMES.get(table.Type(), table.Type())}")
        if table.IsVariable():
            raise UnsupportedError("it keeps state between runs")
        if fields := _newer_fields(table._tab, "Tensor"):
            raise UnsupportedError(f"it sets field {fields[0]} of a newer schema, as external data does")
        raw = buffers[_checked(table.Buffer(), buffers, "buffer")]
        data = _contents(table, raw, dtype, shape) if raw.size or 0 in shape or table.Sparsity() else None
        sizes = tuple(None if size < 0 else size for size in signature or shape)
        quantization = _quantization(table, dtype, shape)
        if table.Type() == tflite.TensorType.INT4 and data is None and not quantization:
            raise UnsupportedError("its type is INT4, with no scale")
        return TensorRecord(name, dtype, shape, sizes, quantization, data)
    except UnsupportedError as error:
        return TensorRecord(name, np.dtype(np.void), obstacle=f"tensor {name!r}: {error}")
    except Error as error:
        raise type(error)(f"tensor {name!r}: {error}") from None


@cache
def _accessors(table_name: str) -> dict[str, str]:
    """The fields of an options table, each with the generated method that reads it."""
    methods = vars(getattr(tflite, table_name))
    return {
        re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower(): f"{name}AsNumpy"
        if f"{name}AsNumpy" in methods
        else name
        for name in methods
        if not re.search(r"^(_|GetRoot|Init$)|(Identifier|AsNumpy|Length|IsNone)$", name)
    }


def _fields(table_name: str, content: bytes, position: int) -> dict[str, Any]:
    table = getattr(tflite, table_name)()
    table.Init(content, position)
    return {field: getattr(table, method)() for field, method in _accessors(table_name).items()}


@cache
def _defaults(table_name: str) -> dict[str, Any]:
    """What a table without fields reads as."""
    return _fields(table_name, struct.pack("<2Hi", 4, 4, 4), 4)


def _options(operator: Any) -> Attributes:
    custom = _vector(operator, "CustomOptions").tobytes()
    if (start := operator.LargeCustomOptionsOffset()) > 1:
        custom = bytes(operator._tab.Bytes[start : start + operator.LargeCustomOptionsSize()])
    given: dict[str, Any] = {"custom": custom} if custom else {}
    defaults: dict[str, Any] = defaultdict(int, custom=b"")
    for name, raw in (
        (OPTION_TABLES.get(operator.BuiltinOptionsType()), operator.BuiltinOptions()),
        (LATER_OPTION_TABLES.get(operator.BuiltinOptions2Type()), operator.BuiltinOptions2()),
    ):
        if raw and name and hasattr(tflite, name):
            given |= _fields(name, raw.Bytes, raw.Pos)
            given |= {f"field {number} of {name}": "set" for number in _newer_fields(raw, name)}
            defaults |= _defaults(name)
    return Attributes(given, defaults)


def _subgraph(table: Any, codes: Sequence[tuple[str, int]], buffers: Sequence[Array]) -> Subgraph:
    tensors: dict[str, TensorRecord] = {}
    for index, tensor in enumerate(_tables(table, "Tensors")):
        name = _text(tensor.Name())
        while not name or name in tensors:
            name = f"{name or 'tensor'}_{index}"
        tensors[name] = _tensor(tensor, name, buffers)
    records = list(tensors.values())

    def indices(owner: Any, field: str) -> list[int]:
        return [_checked(index, records, "tensor") for index in _vector(owner, field).tolist()]

    operators = []
    for operator in _tables(table, "Operators"):
        name, version = codes[_checked(operator.OpcodeIndex(), codes, "operator code")]
        given = _vector(operator, "Inputs").tolist()
        inputs = [None if index == -1 else _checked(index, records, "tensor") for index in given]
        outputs = indices(operator, "Outputs")
        operators.append(OperatorRecord(name, version, inputs, outputs, _options(operator)))
    return Subgraph(records, operators, indices(table, "Inputs"), indices(table, "Outputs"))


def _buffer(table: Any, content: bytes) -> Array:
    if table.Offset() > 1:  # files past 2 GB keep their data after the flatbuffer
        return np.frombuffer(content, np.uint8, table.Size(), table.Offset())
    return _vector(table, "Data")


def _operator_name(table: Any) -> str:
    """Writers fill in either of two fields. The generated reader overlooks small codes in the newer one."""
    place = _field_place(table._tab, BUILTIN_CODE_FIELD)
    code = max(place and struct.unpack_from("<i", table._tab.Bytes, place)[0], table.DeprecatedBuiltinCode())
    if code == tflite.BuiltinOperator.CUSTOM:
        return _text(table.CustomCode())
    return BUILTINS.get(code, f"builtin {code}")


def parse(content: bytes) -> list[Subgraph]:
    """The first subgraph is the model."""
    try:
        model = tflite.Model.GetRootAs(content)
        if model.Version() != SCHEMA_VERSION:
            raise ModelError(f"the TFLite schema version is {model.Version()}; expected {SCHEMA_VERSION}")
        buffers = [_buffer(table, content) for table in _tables(model, "Buffers")]
        codes = [(_operator_name(table), table.Version()) for table in _tables(model, "OperatorCodes")]
        subgraphs = [_subgraph(table, codes, buffers) for table in _tables(model, "Subgraphs")]
    except Error:
        raise
    # The generated readers check nothing, so a bad offset shows as whatever it happens to upset.
    except (struct.error, AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise ModelError(f"the TFLite file is truncated or damaged ({error})") from error
    if not subgraphs:
        raise ModelError("the TFLite file has no graph")
    return subgraphs
