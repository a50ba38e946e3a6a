"""The public functions of several arrays. Types are promoted as in NumPy 2."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import numpy as np

from pykernels.errors import ArgumentError
from pykernels.ir import F16, F64, Traced, as_traced, record, traced_method
from pykernels.lowering import cast_traced
from pykernels.native.memory import DType
from pykernels.ops.elementwise.binary import DEFINITIONS, Binary
from pykernels.ops.elementwise.promotion import SCALARS, common_type, promoted, result_type, type_of, typed
from pykernels.ops.elementwise.ternary import MultiplyAdd, Where
from pykernels.ops.unary.epilogue import Epilogue
from pykernels.ops.unary.op import Unary
from pykernels.program import operator_cache
from pykernels.registry import until_plugins_change

ON_FLOATS = {"divide": F64, "atan2": F16, "copysign": F16}  # integers become at least these


class BinaryFunction(Protocol):
    def __call__(self, a: Any, b: Any, *, activation: Any = None, out: Any = None) -> Any: ...


def _operand_type(name: str, a: Any, b: Any) -> DType:
    types = type_of(a), type_of(b)
    dtype = common_type(*types)
    if dtype.kind == "f" or name not in ON_FLOATS:
        return dtype
    has_array = not all(isinstance(kind, type) for kind in types)
    return common_type(*types, ON_FLOATS[name]) if has_array else F64


def _typed_pair(name: str, a: Any, b: Any) -> tuple[Any, Any]:
    dtype = _operand_type(name, a, b)
    return typed(a, dtype), typed(b, dtype)


def _comparable(x: Any, other: Any) -> Any:
    """A Python integer beyond the range of the other operand's type compares as an infinity does."""
    is_small = type(x) is int and 0 <= x <= 127
    if is_small or x.__class__ is not int or (dtype := common_type(type_of(other), int)).kind == "f":
        return x
    limits = np.iinfo(dtype)
    return x if limits.min <= x <= limits.max else np.inf if x > 0 else -np.inf


def _compare_mixed_signs(op: Binary, a: Traced, b: Traced) -> Any:
    """No type holds both int64 and uint64, but a negative number is below every unsigned one."""
    signed, unsigned = (a, b) if a.dtype.kind == "i" else (b, a)
    if_negative = op.reference(np.array(signed is b), np.array(signed is a))
    otherwise = record(op, cast_traced(a, unsigned.dtype), cast_traced(b, unsigned.dtype))
    is_negative = record(Binary("less"), signed, np.zeros((), signed.dtype))
    return record(Where(), is_negative, if_negative, otherwise)


def _record_binary(op: Binary, a: Any, b: Any) -> Any:
    a, b = as_traced(a), as_traced(b)
    dtype = _operand_type(op.function, a, b) if op.function in ON_FLOATS else result_type(a, b)
    if DEFINITIONS[op.function].is_test and dtype.kind == "f" and {a.dtype.kind, b.dtype.kind} == {"i", "u"}:
        return _compare_mixed_signs(op, a, b)
    a, b = cast_traced(a, dtype), cast_traced(b, dtype)
    bounds = op.epilogue.low, op.epilogue.high
    if dtype.kind in "iu" and any(math.isfinite(bound) and bound % 1 for bound in bounds):
        return record(Unary("clamp", bounds), cast_traced(record(Binary(op.function), a, b), F64))
    return record(op, a, b)


@operator_cache
def _program(name: str, activation: Any = None) -> Callable[..., Any]:
    if name == "where":
        return lambda condition, a, b: record(Where(), condition, *promoted(a, b))
    is_logical = name in DEFINITIONS and (DEFINITIONS[name].is_test or DEFINITIONS[name].kinds == "b")
    if is_logical and activation is not None:
        raise ArgumentError(f"{name}: activation is {activation!r}; its bool result takes none")
    epilogue = Epilogue.parse(activation, name, clamp_only=True)
    if name == "multiply_add":
        return lambda *operands: record(MultiplyAdd(epilogue=epilogue), *promoted(*operands))
    return partial(_record_binary, Binary(name, epilogue=epilogue))


@operator_cache
def _power(exponent: int) -> Callable[..., Any]:
    """As a constant, a small exponent becomes multiplications."""
    return lambda x: _record_binary(Binary("pow"), *_typed_pair("pow", x, exponent))


_plain = until_plugins_change(_program)  # a faster way in, for calls with no activation


def _public(name: str, operator: str = "", reflected: bool = True) -> BinaryFunction:
    is_test = DEFINITIONS[name].is_test

    def function(a: Any, b: Any, *, activation: Any = None, out: Any = None) -> Any:
        if type(a) in SCALARS or type(b) in SCALARS:
            if name == "pow" and type(b) is int and b in (2, 3) and activation is None:
                return _power(b).apply((a,), out)
            if is_test and type(a) is type(b) is int:  # they may fit no type
                a, b = a > b, b > a
            elif is_test:
                a, b = _comparable(a, b), _comparable(b, a)
            a, b = _typed_pair(name, a, b)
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
        a, b = _typed_pair("where", a, b)
    return _plain("where").apply((condition, a, b), out)


def multiply_add(x: Any, scale: Any, shift: Any, *, activation: Any = None, out: Any = None) -> Any:
    """x * scale + shift, as in a batch normalization. All three broadcast."""
    if not SCALARS.isdisjoint((type(x), type(scale), type(shift))):
        dtype = common_type(type_of(x), type_of(scale), type_of(shift))
        x, scale, shift = typed(x, dtype), typed(scale, dtype), typed(shift, dtype)
    return _program("multiply_add", activation).apply((x, scale, shift), out)
