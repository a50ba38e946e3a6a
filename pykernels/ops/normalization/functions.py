"""The public normalizations."""

from collections.abc import Callable
from functools import partial
from typing import Any

from pykernels.errors import ArgumentError
from pykernels.ir import narrowed, real_number, record, whole_number
from pykernels.lowering import cast_traced
from pykernels.ops.normalization.norm_op import LayerNorm
from pykernels.ops.normalization.softmax_op import Softmax
from pykernels.program import operator_cache


@operator_cache
def _softmax(axis: Any, log: bool) -> Softmax:
    return Softmax(whole_number(axis, f"{'log_' * log}softmax: axis"), log)


def softmax(x: Any, axis: int = -1, *, out: Any = None) -> Any:
    return _softmax(axis, False).apply((x,), out)


def log_softmax(x: Any, axis: int = -1, *, out: Any = None) -> Any:
    return _softmax(axis, True).apply((x,), out)


def _record_norm(op: LayerNorm, has_weight: bool, x: Any, *given: Any) -> Any:
    x = narrowed(x)
    terms = [None] * (not has_weight) + [cast_traced(term, x.dtype) for term in given] + [None]
    return record(op, x, *terms[:2])


@operator_cache
def _norm(name: str, axis: Any, epsilon: Any, has_weight: bool) -> Callable[..., Any]:
    op = LayerNorm(
        whole_number(axis, f"{name}: axis"), real_number(epsilon, f"{name}: epsilon"), name == "rms_norm"
    )
    if op.epsilon < 0:
        raise ArgumentError(f"{name}: epsilon is {epsilon}; expected zero or more")
    return partial(_record_norm, op, has_weight)


def _normalize(name: str, x: Any, weight: Any, bias: Any, axis: Any, epsilon: Any, out: Any) -> Any:
    if weight is None:
        return _norm(name, axis, epsilon, False).apply((x,) if bias is None else (x, bias), out)
    return _norm(name, axis, epsilon, True).apply((x, weight) if bias is None else (x, weight, bias), out)


def layer_norm(
    x: Any, weight: Any = None, bias: Any = None, *, axis: int = -1, epsilon: float = 1e-5, out: Any = None
) -> Any:
    """Normalizes over `axis` and all later axes. The weight and the bias broadcast to x."""
    return _normalize("layer_norm", x, weight, bias, axis, epsilon, out)


def rms_norm(
    x: Any, weight: Any = None, bias: Any = None, *, axis: int = -1, epsilon: float = 1e-5, out: Any = None
) -> Any:
    """Like `layer_norm`, but the mean is not subtracted."""
    return _normalize("rms_norm", x, weight, bias, axis, epsilon, out)
