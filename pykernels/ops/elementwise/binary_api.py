"""The public functions of several arrays. Types are promoted as in NumPy 2, with float32 for float64."""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any, Protocol

import numpy as np

from pykernels.errors import ArgumentError, DTypeError
from pykernels.graph.arrays import F32, as_array, converted, working_dtype
from pykernels.graph.op import Op
from pykernels.graph.traced_programs import operator_cache
from pykernels.graph.tracing import Traced, record, traced_method
from pykernels.native.memory import DType
from pykernels.ops.elementwise.binary import DEFINITIONS, Binary
from pykernels.ops.elementwise.cast import cast_traced
from pykernels.ops.elementwise.ternary import MultiplyAdd, Where
from pykernels.ops.epilogue import Epilogue

SCALARS, ARRAYS = {bool, int, float}, (np.ndarray, Traced)
ON_FLOATS = {"divide", "atan2", "copysign"}  # these take integers as float32


class BinaryFunction(Protocol):
    def __call__(self, a: Any, b: Any, *, activation: Any = None, out: Any = None) -> Any: ...


@lru_cache(maxsize=256, typed=True)
def _common_type(*types: Any) -> DType:
    """Of dtypes and classes of Python scalars, which yield to them."""
    try:
        return working_dtype(np.result_type(*(kind() if isinstance(kind, type) else kind for kind in types)))
    except TypeError as error:
        raise DTypeError(f"the operands have no common type: {error}") from None


def _type_of(x: Any) -> Any:
    if type(x) in SCALARS:
        return type(x)
    if isinstance(x, ARRAYS):
        return x.dtype
    is_coded = hasattr(x, "__pykernels_call__")  # codes stand for floats
    return F32 if is_coded else as_array(x, "an operand").dtype


def _typed(x: Any, dtype: DType) -> Any:
    """A Python scalar as an array. Other operands stay as they are."""
    if type(x) not in SCALARS:
        return x
    try:
        may_overflow = not -65504 <= x <= 65504 and dtype.kind == "f"
        return converted(np.array(float(x)), dtype) if may_overflow else np.array(x, dtype)
    except OverflowError as error:
        raise ArgumentError(f"a scalar operand does not fit {dtype}: {error}") from None


def _typed_pair(a: Any, b: Any, least: type = bool) -> tuple[Any, Any]:
    dtype = _common_type(_type_of(a), _type_of(b), least)
    return _typed(a, dtype), _typed(b, dtype)


def _comparable(x: Any, other: Any) -> Any:
    """A Python integer beyond the range of the other operand's type compares as an infinity does."""
    if type(x) is not int or 0 <= x <= 127 or (dtype := _common_type(_type_of(other), int)).kind == "f":
        return x
    limits = np.iinfo(dtype)
    return x if limits.min <= x <= limits.max else np.inf if x > 0 else -np.inf


def _record_promoted(op: Op, *inputs: Any) -> Any:
    traced = [x if isinstance(x, Traced) else Traced.constant(x) for x in inputs]
    kept = isinstance(op, Where)  # its condition
    dtype = _common_type(*(x.dtype for x in traced[kept:]))
    if isinstance(op, Binary) and dtype.kind != "f" and op.function in ON_FLOATS:
        dtype = F32
    return record(op, *traced[:kept], *(cast_traced(x, dtype) for x in traced[kept:]))


@operator_cache
def _program(name: str, activation: Any = None) -> Callable[..., Any]:
    if name == "where":
        return partial(_record_promoted, Where())
    is_logical = name in DEFINITIONS and (DEFINITIONS[name].is_test or DEFINITIONS[name].kinds == "b")
    if is_logical and activation is not None:
        raise ArgumentError(f"{name}: activation is {activation!r}; its bool result takes none")
    make: Callable[..., Op] = MultiplyAdd if name == "multiply_add" else partial(Binary, name)
    return partial(_record_promoted, make(epilogue=Epilogue.parse(activation, name, clamp_only=True)))


@operator_cache
def _power(exponent: int) -> Callable[..., Any]:
    """As a constant, a small exponent becomes multiplications."""
    return lambda x: _record_promoted(Binary("pow"), *_typed_pair(x, exponent))


_plain = cache(_program)  # a faster way in, for calls with no activation


def _public(name: str, operator: str = "", reflected: bool = True) -> BinaryFunction:
    is_test = DEFINITIONS[name].is_test

    def function(a: Any, b: Any, *, activation: Any = None, out: Any = None) -> Any:
        if type(a) in SCALARS or type(b) in SCALARS:
            if name == "pow" and type(b) is int and b in (2, 3) and activation is None:
                return _power(b).apply((a,), out)
            if is_test:
                a, b = _comparable(a, b), _comparable(b, a)
            a, b = _typed_pair(a, b, float if name in ON_FLOATS else bool)
        return (_plain(name) if activation is None else _program(name, activation)).apply((a, b), out)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{name} of a and b, which broadcast. `activation` is a clamp of the result."
    if operator:
        traced_method(f"__{operator}__")(lambda a, b: NotImplemented if b is None else function(a, b))
    if operator and reflected:
        traced_method(f"__r{operator}__")(lambda b, a: function(a, b))
    return function


add = _public("add", "add")
subtract = _public("subtract", "sub")
multiply = _public("multiply", "mul")
divide = _public("divide", "truediv")
floor_divide = _public("floor_divide", "floordiv")
mod = _public("mod", "mod")
fmod = _public("fmod")
pow = _public("pow", "pow")
minimum = _public("minimum")
maximum = _public("maximum")
atan2 = _public("atan2")
copysign = _public("copysign")
squared_difference = _public("squared_difference")
prelu = _public("prelu")
equal = _public("equal", "eq", reflected=False)
not_equal = _public("not_equal", "ne", reflected=False)
less = _public("less", "lt", reflected=False)
less_equal = _public("less_equal", "le", reflected=False)
greater = _public("greater", "gt", reflected=False)
greater_equal = _public("greater_equal", "ge", reflected=False)
logical_and = _public("logical_and")
logical_or = _public("logical_or")
logical_xor = _public("logical_xor")
bitwise_and = _public("bitwise_and", "and")
bitwise_or = _public("bitwise_or", "or")
bitwise_xor = _public("bitwise_xor", "xor")
left_shift = _public("left_shift", "lshift")
right_shift = _public("right_shift", "rshift")


def where(condition: Any, a: Any, b: Any, *, out: Any = None) -> Any:
    """a where the bool `condition` holds, and b elsewhere."""
    if type(a) in SCALARS or type(b) in SCALARS:
        a, b = _typed_pair(a, b)
    return _plain("where").apply((condition, a, b), out)


def multiply_add(x: Any, scale: Any, shift: Any, *, activation: Any = None, out: Any = None) -> Any:
    """x * scale + shift, as in a batch normalization. All three broadcast."""
    if not SCALARS.isdisjoint((type(x), type(scale), type(shift))):
        dtype = _common_type(_type_of(x), _type_of(scale), _type_of(shift))
        x, scale, shift = _typed(x, dtype), _typed(scale, dtype), _typed(shift, dtype)
    return _program("multiply_add", activation).apply((x, scale, shift), out)
