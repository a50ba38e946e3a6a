"""The public products of tensors that are all given at run time."""

from collections.abc import Callable
from typing import Any

from pykernels.ir import narrowed, record, traced_method
from pykernels.ops.elementwise.promotion import promoted
from pykernels.ops.linear.matmul_op import MatMul
from pykernels.ops.linear.op import Linear
from pykernels.ops.unary.epilogue import Epilogue
from pykernels.program import operator_cache


def _factors(*operands: Any) -> list[Any]:
    """float16 beside float32 is widened."""
    traced = [narrowed(x) for x in operands]
    return promoted(*traced) if all(x.dtype.kind == "f" for x in traced) else traced


@operator_cache
def _matmul(activation: Any) -> Callable[..., Any]:
    op = MatMul(epilogue=Epilogue.parse(activation, "matmul"))
    return lambda a, b: record(op, *_factors(a, b))


@traced_method("__matmul__")
def matmul(a: Any, b: Any, *, activation: Any = None, out: Any = None) -> Any:
    """As `np.matmul`. To transpose a side, pass a transposed view."""
    return _matmul(activation).apply((a, b), out)


@traced_method("__rmatmul__")
def _reflected_matmul(b: Any, a: Any) -> Any:
    return matmul(a, b)


@operator_cache
def _linear(activation: Any) -> Callable[..., Any]:
    op = Linear(epilogue=Epilogue.parse(activation, "linear"))
    return lambda *operands: record(op, *_factors(*operands), *[None] * (4 - len(operands)))


def linear(x: Any, weight: Any, bias: Any = None, *, activation: Any = None, out: Any = None) -> Any:
    """As `Linear`, for weights that change between calls."""
    return _linear(activation).apply((x, weight) if bias is None else (x, weight, bias), out)
