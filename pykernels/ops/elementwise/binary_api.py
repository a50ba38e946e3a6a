"""The public functions of several arrays. Types are promoted as in NumPy 2, with float32 for float64."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, Protocol

import numpy as np

from pykernels.errors import ArgumentError, DTypeError
from pykernels.graph.arrays import F32, as_array, converted, working_dtype
from pykernels.graph.op import Op
from pykernels.graph.options import Options
from pykernels.graph.traced_programs import OPERATOR_WORKSPACES, Compiled
from pykernels.graph.tracing import Traced, record, traced_method
from pykernels.native.memory import DType
from pykernels.ops.elementwise.binary import DEFINITIONS, Binary
from pykernels.ops.elementwise.cast import cast_traced
from pykernels.ops.elementwise.ternary import MultiplyAdd, Where
from pykernels.ops.elementwise.unary_api import square
from pykernels.ops.epilogue import Epilogue

SCALARS = {bool, int, float}


class BinaryFunction(Protocol):
    def __call__(self, a: Any, b: Any, *, activation: Any = None, out: Any = None) -> Any: ...


def _common_type(*types: Any) -> DType:
    try:
        return working_dtype(np.result_type(*types))
    except TypeError as error:
        raise DTypeError(f"the operands have no common type: {error}") from None


def _type_of(x: Any) -> Any:
    """What NumPy's promotion takes. A Python scalar stands for itself, and so yields to arrays."""
    if type(x) in SCALARS:
        return x
    if isinstance(x, np.ndarray | Traced):
        return x.dtype
    return (
        F32 if hasattr(x, "__pykernels_call__") else as_array(x, "an operand").dtype
    )  # codes stand for floats


def _with_typed_scalars(*operands: Any) -> list[Any]:
    dtype = _common_type(*map(_type_of, operands))
    try:
        return [_scalar(x, dtype) if type(x) in SCALARS else x for x in operands]
    except OverflowError as error:
        raise ArgumentError(f"a scalar operand does not fit {dtype}: {error}") from None


def _scalar(value: Any, dtype: DType) -> Any:
    may_overflow = dtype.kind == "f" and not -65504 <= value <= 65504
    return converted(np.array(float(value)), dtype) if may_overflow else np.array(value, dtype)


def _record_promoted(op: Op, *inputs: Any) -> Any:
    traced = [x if isinstance(x, Traced) else Traced.constant(x) for x in inputs]
    kept = isinstance(op, Where)  # its condition
    dtype = _common_type(*(x.dtype for x in traced[kept:]))
    if isinstance(op, Binary) and dtype.kind != "f" and op.function in ("divide", "atan2", "copysign"):
        dtype = F32
    return record(op, *traced[:kept], *(cast_traced(x, dtype) for x in traced[kept:]))


@lru_cache(maxsize=128)
def _program(function: str, epilogue: Epilogue | None = None) -> Compiled:
    make: Callable[..., Op] = MultiplyAdd if function == "multiply_add" else partial(Binary, function)
    op = Where() if function == "where" else make(epilogue=epilogue or Epilogue())
    return Compiled(partial(_record_promoted, op), Options(), OPERATOR_WORKSPACES)


def _clamped(function: str, activation: Any) -> Compiled:
    if function in DEFINITIONS and (DEFINITIONS[function].is_test or DEFINITIONS[function].kinds == "b"):
        raise ArgumentError(f"{function}: activation is {activation!r}; its bool result takes none")
    return _program(function, Epilogue.parse(activation, function, clamp_only=True))


def _public(name: str, operator: str = "", reflected: bool = True) -> BinaryFunction:
    def function(a: Any, b: Any, *, activation: Any = None, out: Any = None) -> Any:
        if type(a) in SCALARS or type(b) in SCALARS:
            if name == "pow" and type(b) is int and b == 2 and activation is None:
                return square(a, out=out)
            if name == "divide":  # so that 256 can divide uint8 values
                a, b = (float(x) if type(x) is int else x for x in (a, b))
            a, b = _with_typed_scalars(a, b)
        return (_program(name) if activation is None else _clamped(name, activation))(a, b, out=out)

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
        a, b = _with_typed_scalars(a, b)
    return _program("where")(condition, a, b, out=out)


def multiply_add(x: Any, scale: Any, shift: Any, *, activation: Any = None, out: Any = None) -> Any:
    """x * scale + shift, as in a batch normalization. All three broadcast."""
    if not SCALARS.isdisjoint((type(x), type(scale), type(shift))):
        x, scale, shift = _with_typed_scalars(x, scale, shift)
    program = _program("multiply_add") if activation is None else _clamped("multiply_add", activation)
    return program(x, scale, shift, out=out)
