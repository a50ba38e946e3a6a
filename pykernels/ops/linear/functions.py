"""The public products of tensors that are all given at run time."""

from functools import lru_cache
from typing import Any

from pykernels.graph.options import Options
from pykernels.graph.traced_programs import OPERATOR_WORKSPACES, Compiled, operator_cache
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
    return _matmul(activation)(a, b, out=out)


@traced_method("__rmatmul__")
def _reflected_matmul(b: Any, a: Any) -> Any:
    return matmul(a, b)


@lru_cache(maxsize=64)
def _linear(epilogue: Epilogue) -> Compiled:
    def apply(x: Any, weight: Any, bias: Any = None) -> Any:
        return record(Dense(epilogue=epilogue), x, weight, bias, None)

    return Compiled(apply, Options(), OPERATOR_WORKSPACES)


def linear(x: Any, weight: Any, bias: Any = None, *, activation: Any = None, out: Any = None) -> Any:
    """As `Linear`, for weights that change between calls."""
    program = _linear(Epilogue.parse(activation, "linear"))
    return program(x, weight, out=out) if bias is None else program(x, weight, bias, out=out)
