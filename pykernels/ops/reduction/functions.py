"""The public reductions. Their result types are NumPy's, with float32 for float64."""

from functools import lru_cache, partial
from typing import Any, Protocol

from pykernels.graph.arrays import F32
from pykernels.graph.op import Op
from pykernels.graph.options import Options
from pykernels.graph.traced_programs import OPERATOR_WORKSPACES, Compiled
from pykernels.graph.tracing import record, traced_method
from pykernels.ops.checks import BOOL, INT64, whole_number, whole_numbers
from pykernels.ops.elementwise.cast import cast_traced
from pykernels.ops.elementwise_op import UINT64
from pykernels.ops.movement.views import Reshape
from pykernels.ops.reduction.op import Reduce
from pykernels.ops.reduction.scans import ArgReduce, CumSum


class Reduction(Protocol):
    def __call__(self, x: Any, axis: Any = None, *, keepdims: bool = False, out: Any = None) -> Any: ...


def _record(op: Op, flattens: bool, x: Any) -> Any:
    if op.label in ("any", "all"):
        x = cast_traced(x, BOOL)
    elif x.dtype.kind in "iub" and op.label not in ("min", "max", "argmin", "argmax"):
        x = cast_traced(x, F32 if op.label == "mean" else UINT64 if x.dtype.kind == "u" else INT64)
    if flattens:
        kept = x.ndim - 1 if isinstance(op, ArgReduce) and op.keepdims else 0
        y = record(op, record(Reshape((-1,)), x))
        return record(Reshape((1,) * (kept + 1)), y) if kept > 0 else y
    return record(op, x)


@lru_cache(maxsize=128)
def _program(op: Op, flattens: bool = False) -> Compiled:
    return Compiled(partial(_record, op, flattens), Options(), OPERATOR_WORKSPACES)


@lru_cache(maxsize=128, typed=True)
def _reduction(function: str, axis: Any, keepdims: bool) -> Compiled:
    axes = None if axis is None else whole_numbers(axis, f"{function}: axis")
    return _program(Reduce(function, axes, keepdims))


@lru_cache(maxsize=128)
def _search(function: str, axis: int | None, keepdims: bool, last: bool) -> Compiled:
    return _program(ArgReduce(function, axis or 0, keepdims, last), axis is None)


def _axis(axis: Any, what: str) -> int | None:
    return None if axis is None else whole_number(axis, f"{what}: axis")


def _public(name: str) -> Reduction:
    def function(x: Any, axis: Any = None, *, keepdims: bool = False, out: Any = None) -> Any:
        try:
            program = _reduction(name, axis, bool(keepdims))
        except TypeError:  # a list or an array; or else whole_numbers raises again
            program = _reduction(name, whole_numbers(axis, f"{name}: axis"), bool(keepdims))
        return program(x, out=out)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{name} over an axis, several, or by default all."
    return traced_method(name)(function)


sum = _public("sum")
mean = _public("mean")
sum_squares = _public("sum_squares")
prod = _public("prod")
min = _public("min")
max = _public("max")
all = _public("all")
any = _public("any")


@traced_method("argmin")
def argmin(
    x: Any, axis: int | None = None, *, keepdims: bool = False, last: bool = False, out: Any = None
) -> Any:
    """The position of the first least element, or with `last` of the last."""
    return _search("argmin", _axis(axis, "argmin"), bool(keepdims), bool(last))(x, out=out)


@traced_method("argmax")
def argmax(
    x: Any, axis: int | None = None, *, keepdims: bool = False, last: bool = False, out: Any = None
) -> Any:
    """The position of the first largest element, or with `last` of the last."""
    return _search("argmax", _axis(axis, "argmax"), bool(keepdims), bool(last))(x, out=out)


@traced_method("cumsum")
def cumsum(
    x: Any, axis: int | None = None, *, exclusive: bool = False, reverse: bool = False, out: Any = None
) -> Any:
    op = CumSum(_axis(axis, "cumsum") or 0, bool(exclusive), bool(reverse))
    return _program(op, axis is None)(x, out=out)
