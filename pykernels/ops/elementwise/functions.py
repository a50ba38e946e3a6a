"""The public elementwise functions."""

from typing import Any

from pykernels.graph.traced_programs import operator_cache
from pykernels.graph.tracing import traced_method
from pykernels.ops.checks import clamp_range
from pykernels.ops.elementwise.binary import Binary
from pykernels.ops.epilogue import Epilogue
from pykernels.ops.unary_op import Unary


@operator_cache
def _binary(function: str, activation: Any) -> Binary:
    return Binary(function, epilogue=Epilogue.parse(activation, function, clamp_only=True))


@operator_cache
def _clamp(low: Any, high: Any) -> Unary:
    return Unary("clamp", clamp_range(low, high, "clamp"))


@traced_method("__add__", "__radd__")
def add(a: Any, b: Any, *, activation: Any = None, out: Any = None) -> Any:
    return _binary("add", activation)(a, b, out=out)


@traced_method("__mul__", "__rmul__")
def multiply(a: Any, b: Any, *, activation: Any = None, out: Any = None) -> Any:
    return _binary("multiply", activation)(a, b, out=out)


def clamp(x: Any, low: float | None = None, high: float | None = None, *, out: Any = None) -> Any:
    return _clamp(low, high)(x, out=out)


def relu(x: Any, *, out: Any = None) -> Any:
    return _clamp(0.0, None)(x, out=out)
