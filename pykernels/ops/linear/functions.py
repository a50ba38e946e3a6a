"""The public products of tensors that are all given at run time."""

from collections.abc import Callable
from typing import Any

from pykernels.graph.traced_programs import operator_cache
from pykernels.graph.tracing import record, traced_method
from pykernels.ops.epilogue import Epilogue
from pykernels.ops.linear.matmul_op import MatMul
from pykernels.ops.linear.op import Dense


@operator_cache
def _matmul(activation: Any) -> MatMul:
    return MatMul(epilogue=Epilogue.parse(activation, "matmul"))


@traced_method("__matmul__")
def matmul(a: Any, b: Any, *, activation: Any = None, out: Any = None) -> Any:
    """As `np.matmul`. To transpose a side, pass a transposed view."""
    return _matmul(activation).apply((a, b), out)


@traced_method("__rmatmul__")
def _reflected_matmul(b: Any, a: Any) -> Any:
    return matmul(a, b)


@operator_cache
def _linear(activation: Any) -> Callable[..., Any]:
    op = Dense(epilogue=Epilogue.parse(activation, "linear"))
    return lambda x, weight, bias=None: record(op, x, weight, bias, None)


def linear(x: Any, weight: Any, bias: Any = None, *, activation: Any = None, out: Any = None) -> Any:
    """As `Linear`, for weights that change between calls."""
    return _linear(activation).apply((x, weight) if bias is None else (x, weight, bias), out)
