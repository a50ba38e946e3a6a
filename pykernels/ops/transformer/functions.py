"""The public transformer functions."""

from collections.abc import Callable
from typing import Any

from pykernels.ir import as_traced, flag, narrowed, real_number, record, whole_number
from pykernels.lowering import cast_traced
from pykernels.ops.transformer.attention_op import Attention
from pykernels.ops.transformer.rotary_op import Rotary
from pykernels.program import operator_cache, sized_operator_cache


def _in_type_of(x: Any, other: Any) -> Any:
    """Tables and additive masks are converted to the type of the data."""
    x, other = narrowed(x), as_traced(other)
    return cast_traced(other, x.dtype) if other.dtype.kind == x.dtype.kind == "f" else other


@sized_operator_cache
def _attention(causal_offset: Any, scale: Any, causal: Any) -> Callable[..., Any]:
    scale = None if scale is None else real_number(scale, "attention: scale")
    causal = flag(causal, "attention: causal")
    op = Attention(scale, causal, whole_number(causal_offset, "attention: causal_offset", is_size=True))
    return lambda q, k, v, *mask: record(op, q, k, v, _in_type_of(q, *mask) if mask else None)


@operator_cache
def _rotary(interleaved: Any) -> Callable[..., Any]:
    op = Rotary(flag(interleaved, "rotary_embedding: interleaved"))
    return lambda x, cos, sin: record(op, x, _in_type_of(x, cos), _in_type_of(x, sin))


def attention(
    q: Any,
    k: Any,
    v: Any,
    mask: Any = None,
    *,
    scale: float | None = None,
    causal: bool = False,
    causal_offset: int = 0,
    out: Any = None,
) -> Any:
    """softmax(scale * q k^T + mask) v, for q [..., H, T, D], k [..., G, S, D] and v [..., G, S, E].

    G divides H. A bool mask is true where a key is visible. With `causal`, query i sees keys 0 to
    i + causal_offset. The scale is 1 / sqrt(D) by default.
    """
    return _attention(causal_offset, scale, causal).apply((q, k, v) if mask is None else (q, k, v, mask), out)


def rotary_embedding(x: Any, cos: Any, sin: Any, *, interleaved: bool = False, out: Any = None) -> Any:
    """Turns P pairs of each row of x [..., D] by angles [..., P]. The rest of the row passes through.

    Pair i is elements (i, P + i), or (2i, 2i + 1) if `interleaved`.
    """
    return _rotary(interleaved).apply((x, cos, sin), out)
