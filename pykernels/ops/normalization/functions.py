"""The public normalizations."""

from functools import lru_cache, partial
from typing import Any

from pykernels.errors import ArgumentError
from pykernels.graph.options import Options
from pykernels.graph.traced_programs import OPERATOR_WORKSPACES, Compiled, operator_cache
from pykernels.graph.tracing import Traced, record
from pykernels.ops.checks import real_number, whole_number
from pykernels.ops.elementwise.cast import cast_traced
from pykernels.ops.normalization.norm_op import LayerNorm
from pykernels.ops.normalization.softmax_op import Softmax


@operator_cache
def _softmax(axis: Any, log: bool) -> Softmax:
    return Softmax(whole_number(axis, f"{'log_' * log}softmax: axis"), log)


def softmax(x: Any, axis: int = -1, *, out: Any = None) -> Any:
    return _softmax(axis, False)(x, out=out)


def log_softmax(x: Any, axis: int = -1, *, out: Any = None) -> Any:
    return _softmax(axis, True)(x, out=out)


def _record_norm(op: LayerNorm, has_weight: bool, x: Any, *given: Any) -> Any:
    x = x if isinstance(x, Traced) else Traced.constant(x)
    terms = [None] * (not has_weight) + [cast_traced(term, x.dtype) for term in given] + [None]
    return record(op, x, *terms[:2])


@lru_cache(maxsize=64, typed=True)
def _norm(name: str, axis: Any, epsilon: Any, has_weight: bool) -> Compiled:
    op = LayerNorm(
        whole_number(axis, f"{name}: axis"), real_number(epsilon, f"{name}: epsilon"), name == "rms_norm"
    )
    if op.epsilon < 0:
        raise ArgumentError(f"{name}: epsilon is {epsilon}; expected zero or more")
    return Compiled(partial(_record_norm, op, has_weight), Options(), OPERATOR_WORKSPACES)


def _normalize(name: str, x: Any, weight: Any, bias: Any, axis: Any, epsilon: Any, out: Any) -> Any:
    try:
        program = _norm(name, axis, epsilon, weight is not None)
    except TypeError:  # an array as a parameter; or else the checks raise again
        program = _norm.__wrapped__(name, axis, epsilon, weight is not None)
    if weight is not None and bias is not None:
        return program(x, weight, bias, out=out)
    return program(x, *(term for term in (weight, bias) if term is not None), out=out)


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
