"""ONNX's tensors and types, as NumPy's."""

from functools import cache
from math import prod

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from pykernels.errors import ModelError
from pykernels.ir import MAX_ELEMENTS, MAX_RANK
from pykernels.native.memory import Array, DType, check_fits
from pykernels.program import Source, TensorInfo


def numpy_type(code: int) -> DType:
    if code not in helper.get_all_tensor_dtypes():
        raise ModelError(f"{code} is not one of ONNX's element types")
    dtype: DType = helper.tensor_dtype_to_np_dtype(code)
    return dtype


@cache
def is_plain(dtype: DType) -> bool:
    """Whether tensors of this type can be computed with: not strings, complex numbers or tiny floats."""
    return dtype.name == "bfloat16" or (dtype.kind in "biuf" and issubclass(dtype.type, np.number | np.bool_))


def obstacle_in(info: onnx.ValueInfoProto) -> str:
    """Why a model cannot have this input or output, if it cannot."""
    if (kind := info.type.WhichOneof("value")) not in ("tensor_type", None):
        return f"{info.name!r} is of {kind}; a model's inputs and outputs must be tensors"
    if (code := info.type.tensor_type.elem_type) and not is_plain(numpy_type(code)):
        name = TensorProto.DataType.Name(code).lower()
        return f"{info.name!r} has type {name}, which inputs and outputs cannot have"
    return ""


def describe(info: onnx.ValueInfoProto) -> TensorInfo:
    tensor = info.type.tensor_type
    dtype = numpy_type(tensor.elem_type) if tensor.elem_type else None
    shape = tuple(dim.dim_value if dim.dim_value > 0 else dim.dim_param or None for dim in tensor.shape.dim)
    return TensorInfo(info.name, dtype, shape if tensor.HasField("shape") else None)


def _checked_shape(tensor: TensorProto | onnx.SparseTensorProto, name: str) -> tuple[int, ...]:
    shape = tuple(tensor.dims)
    if len(shape) > MAX_RANK or min(shape, default=0) < 0 or prod(filter(None, shape)) >= MAX_ELEMENTS:
        raise ModelError(f"tensor {name!r} has the impossible shape {shape}")
    return shape


def _external_bytes(tensor: TensorProto, source: Source) -> memoryview:
    fields = {entry.key: str(entry.value) for entry in tensor.external_data}
    content = memoryview(source.side_file(fields.get("location", "")))
    offset, length = fields.get("offset", "0"), fields.get("length", str(len(content)))
    if not (offset.isdecimal() and length.isdecimal()):
        raise ModelError(f"tensor {tensor.name!r} has offset {offset!r} and length {length!r}")
    return content[int(offset) : int(offset) + int(length)]


def read_tensor(tensor: TensorProto, source: Source) -> Array:
    dtype, shape = numpy_type(tensor.data_type), _checked_shape(tensor, tensor.name)
    is_external = tensor.data_location == TensorProto.EXTERNAL
    if is_plain(dtype) and (is_external or tensor.HasField("raw_data")):
        raw = _external_bytes(tensor, source) if is_external else tensor.raw_data
        if len(raw) < (needed := prod(shape) * dtype.itemsize):
            raise ModelError(
                f"tensor {tensor.name!r} has {len(raw):,} bytes; its shape {shape} needs {needed:,}"
            )
        array = np.frombuffer(raw, dtype, prod(shape)).reshape(shape)
        return array.view(np.uint8) != 0 if dtype.kind == "b" else array
    if is_external:
        raw = bytes(_external_bytes(tensor, source))
        tensor = TensorProto(name=tensor.name, data_type=tensor.data_type, dims=shape, raw_data=raw)
    try:
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError, MemoryError) as error:
        raise ModelError(
            f"the data of tensor {tensor.name!r} do not fit its shape {shape}: {error}"
        ) from None


def read_sparse_tensor(sparse: onnx.SparseTensorProto, source: Source) -> Array:
    name = sparse.values.name
    values, places = read_tensor(sparse.values, source), read_tensor(sparse.indices, source)
    shape = _checked_shape(sparse, name)
    check_fits(prod(shape) * values.itemsize, f"tensor {name!r}")
    dense = np.zeros(shape, values.dtype)
    try:
        flat = np.ravel_multi_index(tuple(places.T), shape) if places.ndim == 2 else places
        dense.reshape(-1)[flat] = values
    except (ValueError, TypeError, IndexError) as error:
        raise ModelError(f"the indices of the sparse tensor {name!r} are invalid: {error}") from None
    return dense
