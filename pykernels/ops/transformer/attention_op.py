"""Scaled dot-product attention."""

import math
from dataclasses import dataclass

import numpy as np

from pykernels.errors import ArgumentError
from pykernels.graph.op import Op, Spec
from pykernels.native.memory import Array
from pykernels.ops.checks import BOOL, require_broadcastable, require_float, widened


@dataclass(frozen=True)
class Attention(Op):
    """softmax(scale * q k^T + mask) v, for q [..., H, T, D], k [..., G, S, D] and v [..., G, S, E].

    G divides H. The mask may be None; it broadcasts to [..., H, T, S], and is added, or is bool and true
    where a key is visible. A query that sees no key gives zeros.
    """

    scale: float | None = None  # 1 / sqrt(D) by default
    causal: bool = False  # query i sees keys 0 to i + causal_offset
    causal_offset: int = 0

    def _scale(self, depth: int) -> float:
        return 1 / math.sqrt(max(depth, 1)) if self.scale is None else self.scale

    def infer(self, q: Spec, k: Spec, v: Spec, mask: Spec | None) -> Spec:
        require_float(q, k, v, None if mask and mask.dtype == BOOL else mask)
        fits = q.ndim == k.ndim == v.ndim >= 2 and k.shape[:-1] == v.shape[:-1]
        fits = fits and (q.shape[:-3], q.shape[-1]) == (k.shape[:-3], k.shape[-1])
        if fits and q.shape[:-2] != k.shape[:-2]:
            fits = k.shape[-3] > 0 and q.shape[-3] % k.shape[-3] == 0
        if not fits:
            raise ArgumentError(
                f"q, k and v have shapes {q.shape}, {k.shape} and {v.shape}; "
                "expected [..., H, T, D], [..., G, S, D] and [..., G, S, E], where G divides H"
            )
        require_broadcastable("mask", mask, (*q.shape[:-1], k.shape[-2]))
        return Spec((*q.shape[:-1], v.shape[-1]), q.dtype)

    def reference(self, q: Array, k: Array, v: Array, mask: Array | None) -> Array:
        if q.shape[:-2] != k.shape[:-2]:
            k, v = (np.repeat(x, q.shape[-3] // x.shape[-3], -3) for x in (k, v))
        scores = widened(q) @ np.swapaxes(k, -1, -2) * self._scale(q.shape[-1])
        if mask is not None:
            scores = scores + (np.where(mask, 0, -np.inf) if mask.dtype == BOOL else mask)
        if self.causal:
            scores = np.where(np.tri(q.shape[-2], k.shape[-2], self.causal_offset), scores, -np.inf)
        peak = scores.max(-1, keepdims=True, initial=np.finfo(np.float64).min)
        powers = np.exp(scores - peak)
        return np.asarray(powers / np.maximum(powers.sum(-1, keepdims=True), 1) @ v)
