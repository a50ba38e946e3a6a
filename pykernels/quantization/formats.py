"""How codes stand for real numbers: value = (code - zero_point) * scale."""

from dataclasses import dataclass
from typing import Any, final
from weakref import WeakValueDictionary

import numpy as np

from pykernels.errors import ArgumentError, DTypeError
from pykernels.ir import F32, as_array, axis_within, converted, pickled, whole_number
from pykernels.native.memory import Array, DType, ceil_div
from pykernels.plan import Shape

INT8, UINT8, INT32 = np.dtype(np.int8), np.dtype(np.uint8), np.dtype(np.int32)
BYTES = (INT8, UINT8)
NARROW_TYPES = {"int4": (INT8, 4), "uint4": (UINT8, 4), "int2": (INT8, 2), "uint2": (UINT8, 2)}
_IN_USE: "WeakValueDictionary[bytes, Quantization]" = WeakValueDictionary()
CODE_TYPES = (*BYTES, np.dtype(np.int16), np.dtype(np.uint16), INT32)


def parse_code_type(dtype: Any) -> tuple[DType, int]:
    """The type that holds the codes, and their bits. 4-bit and 2-bit codes are held one to a byte."""
    if isinstance(dtype, str) and dtype in NARROW_TYPES:
        return NARROW_TYPES[dtype]
    if found := [known for known in CODE_TYPES if not isinstance(dtype, np.ndarray) and known == dtype]:
        return found[0], 8 * found[0].itemsize
    names = ", ".join([*(known.name for known in CODE_TYPES), *NARROW_TYPES])
    raise DTypeError(f"the codes' type is {getattr(dtype, '__name__', dtype)}; expected one of {names}")


def code_range(dtype: DType, bits: int | None = None) -> tuple[int, int]:
    bits = bits or 8 * dtype.itemsize
    return (0, 2**bits - 1) if dtype.kind == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def check_scale(scale: Array) -> None:
    if (bad := scale[~(np.isfinite(scale) & (scale >= np.finfo(F32).tiny))]).size:
        raise ArgumentError(f"a scale is {bad[0]}; expected a positive, finite and normal float32")


def check_codes(codes: Array, low: int, high: int, what: str) -> None:
    if codes.size and not low <= codes.min() <= codes.max() <= high:
        raise ArgumentError(f"{what} is {codes[(codes < low) | (codes > high)][0]}; expected {low} to {high}")


def check_parameter_shape(what: str, given: Shape, shape: Shape, axis: int, block_size: int) -> None:
    """One value, one for each index of `axis`, or one for each block along it."""
    if given in ((), (1,)):
        return
    axis = axis_within(axis, len(shape))
    blocks = (*shape[:axis], ceil_div(shape[axis], block_size or 1), *shape[axis + 1 :])
    if given != (expected := blocks if block_size else (shape[axis],)):
        raise ArgumentError(
            f"{what} has shape {given}; expected one value or {expected} for codes of shape {shape}"
        )


def spread(parameter: Array, shape: Shape, axis: int, block_size: int) -> Array:
    """A scale or a zero point, in a shape that broadcasts over the codes."""
    if parameter.size == 1:
        return parameter.reshape(())
    if block_size:
        return np.take(parameter, np.arange(shape[axis]) // block_size, axis)
    return parameter.reshape(-1, *[1] * (len(shape) - 1 - axis % len(shape)))


@final
@dataclass(frozen=True, init=False, eq=False, repr=False)
class Quantization:
    """What codes of `dtype` mean: `(code - zero_point) * scale`.

    There is one scale and zero point, or one for each index of `axis`, or one for each `block_size`
    elements along `axis`. `dtype` may also be "int4", "uint4", "int2" or "uint2".
    """

    scale: Array  # float32
    zero_point: Array  # of `dtype`, in the scale's shape
    dtype: DType
    bits: int
    axis: int
    block_size: int  # 0 for none
    key: bytes  # all of the above, for caches

    def __new__(
        cls, scale: Any, zero_point: Any = 0, dtype: Any = INT8, *, axis: int = 0, block_size: int = 0
    ) -> "Quantization":
        """Equal ones are one object, which lets C recognize the operands of a repeated call."""
        dtype, bits = parse_code_type(dtype)
        scale = converted(as_array(scale, "scale"), F32, copy=True)
        check_scale(scale)
        zero_point = as_array(zero_point, "zero_point")
        if zero_point.dtype.kind not in "iu":
            raise DTypeError(f"zero_point has dtype {zero_point.dtype}; expected whole numbers")
        check_codes(zero_point, *((0, 0) if dtype == INT32 else code_range(dtype, bits)), "a zero point")
        scale, zero_point = (x.reshape(()) if x.shape == (1,) else x for x in (scale, zero_point))
        if scale.ndim and zero_point.ndim and scale.shape != zero_point.shape:
            raise ArgumentError(
                f"zero_point has shape {zero_point.shape}; expected one value or {scale.shape}"
            )
        scale, zero_point = (x.copy() for x in np.broadcast_arrays(scale, zero_point.astype(dtype)))
        scale.flags.writeable = zero_point.flags.writeable = False
        axis, block_size = whole_number(axis, "axis"), whole_number(block_size, "block_size", 0)
        if not scale.ndim:
            axis = block_size = 0
        header = repr((dtype.name, bits, axis, block_size, scale.shape)).encode()
        self = object.__new__(cls)
        vars(self).update(key=header + scale.tobytes() + zero_point.tobytes())
        vars(self).update(
            scale=scale, zero_point=zero_point, dtype=dtype, bits=bits, axis=axis, block_size=block_size
        )
        return _IN_USE.setdefault(self.key, self)

    @property
    def type_name(self) -> str:
        return f"{'uint' if self.dtype.kind == 'u' else 'int'}{self.bits}"

    @property
    def layout(self) -> tuple[int, int, int | None]:
        """(axis, block size, bits), as a conversion takes them: with None for the bits of a whole type."""
        return self.axis, self.block_size, self.bits if self.bits < 8 else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Quantization) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __reduce__(self) -> Any:
        blocks: dict[str, Any] = {"axis": self.axis, "block_size": self.block_size}
        return pickled("Quantization", self.scale, self.zero_point, self.type_name, **blocks)

    def __repr__(self) -> str:
        if not self.scale.ndim:
            return f"Quantization({self.scale!s}, {self.zero_point}, {self.type_name!r})"
        blocks = f", block_size={self.block_size}" if self.block_size else ""
        return f"Quantization(<{self.scale.size} scales>, {self.type_name!r}, axis={self.axis}{blocks})"


def as_quantization(scale: Any, zero_point: Any, dtype: Any, axis: int, block_size: int) -> Quantization:
    """From a function's parameters, which are None where they were left out."""
    if not isinstance(scale, Quantization):
        zero_point, dtype = 0 if zero_point is None else zero_point, INT8 if dtype is None else dtype
        return Quantization(scale, zero_point, dtype, axis=axis, block_size=block_size)
    if zero_point is not None or dtype is not None or axis or block_size:
        raise ArgumentError("a Quantization has its own zero point, type, axis and blocks; pass it alone")
    return scale
