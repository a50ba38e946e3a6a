"""Scaled dot-product attention."""

import math
from dataclasses import dataclass, field

import numpy as np

from pykernels.errors import ArgumentError
from pykernels.ir import BOOL, F32, FLAVORS, Op, Spec, require_broadcastable, require_float, widened
from pykernels.lowering import Cast, Site, scalar
from pykernels.native.memory import Array
from pykernels.ops.elementwise.ternary import Where
from pykernels.ops.transformer.attention_step import emit_attention
from pykernels.plan import Tensor
from pykernels.registry import Declined

HIDES = np.float32(-1e30)  # as PK_ATTENTION_HIDES


@dataclass(frozen=True)
class Attention(Op):
    """softmax(scale * q k^T + mask) v, for q [..., H, T, D], k [..., G, S, D] and v [..., G, S, E].

    G divides H. The mask may be None; it broadcasts to [..., H, T, S], and is added, or is bool and true
    where a key is visible. A query that sees no key gives zeros if `guarded`, and otherwise softmax's NaN.

    A mask of HIDES or less replaces the score, and no value is read through a mask of -inf.
    """

    scale: float | None = None  # 1 / sqrt(D) by default
    causal: bool = False  # query i sees keys 0 to i + causal_offset
    causal_offset: int = 0
    guarded: bool = True
    keeps_dtype = keeps_rank = True
    # What graphs that spell attention out do with NaN. Tuning does not depend on these.
    only_adds: bool = field(default=False, repr=False)  # the mask hides nothing; not with `causal`
    clears_nan: bool = field(default=False, repr=False)  # a query whose weights are NaN gives zeros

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
        added = np.zeros(()) if mask is None else np.where(mask, 0, -np.inf) if mask.dtype == BOOL else mask
        if self.causal:
            added = np.where(np.tri(q.shape[-2], k.shape[-2], self.causal_offset), added, -np.inf)
        scores = np.where((added <= HIDES) & (not self.only_adds), added, scores + added)
        powers = np.exp(scores - scores.max(-1, keepdims=True, initial=np.finfo(np.float64).min))
        weights = powers / np.maximum(powers.sum(-1, keepdims=True), self.guarded)
        if self.clears_nan:
            weights = np.nan_to_num(weights)
        return _mix(weights, v, np.broadcast_to((added != -np.inf) | self.only_adds, weights.shape))

    def lower(self, site: Site, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
        if q.dtype not in FLAVORS:
            raise Declined(f"it has no kernel for {q.dtype}")
        # The output follows q in memory. Where heads were split off by a transposition, joining them is free.
        order = (*(axis for axis in q.order if axis != q.ndim - 1), q.ndim - 1)
        y = site.output(order) if q.dtype == F32 else Tensor.empty(site.outputs[0].shape, F32, order)
        inputs = {"q": q, "k": k, "v": v}
        operands = {name: site.dense_rows(site.lower(Cast(F32), x)) for name, x in inputs.items()}
        operands["y"], keys = y, k.shape[-2]
        if mask:
            operands["mask"] = _additive(site, mask, keys).broadcast_to((*q.shape[:-1], keys))
        if q.shape[:-2] != k.shape[:-2]:
            operands = _grouped(operands, joins_queries=q.shape[-2] == 1 and not self.causal)
        visible = self.causal_offset + 1 if self.causal else keys
        flags = {"only_adds": self.only_adds, "clears_nan": self.clears_nan}
        emit_attention(site, operands, self._scale(q.shape[-1]), visible, self.guarded, **flags)
        return y if q.dtype == F32 else site.lower(Cast(q.dtype), y, into=site.output(order))


def _mix(weights: Array, v: Array, is_seen: Array) -> Array:
    """weights @ v, where a NaN or an infinity reaches only the rows that see its key."""
    is_finite = np.isfinite(v)
    y, odd = weights @ np.where(is_finite, v, 0), np.where(is_finite, 0, v)
    for key in np.unique(np.nonzero(~is_finite)[-2]):
        y += np.where(is_seen[..., key, None], weights[..., key, None] * odd[..., key, None, :], 0)
    return np.asarray(y)


def _additive(site: Site, mask: Tensor, keys: int) -> Tensor:
    """The mask as contiguous f32 rows, with one entry along each axis that it is broadcast over."""
    mask = mask[tuple(slice(None if stride else 1) for stride in mask.strides)]
    if mask.dtype == BOOL:
        mask = site.lower(Where(), mask, scalar(0, F32), scalar(-np.inf, F32))
    return site.dense_rows(site.lower(Cast(F32), mask).broadcast_to((*mask.shape[:-1], keys)))


def _grouped(operands: dict[str, Tensor], joins_queries: bool) -> dict[str, Tensor]:
    """Splits the heads into groups that share their keys. Lone queries of a group can act as one head."""
    *batch, groups, _, _ = operands["k"].shape
    heads = (*batch, groups, operands["q"].shape[-3] // groups)
    grouped = {}
    for name, x in operands.items():
        if name in ("k", "v"):
            grouped[name] = x if joins_queries else x[..., None, :, :].broadcast_to((*heads, *x.shape[-2:]))
        else:
            strides = (*x.strides[:-3], heads[-1] * x.strides[-3], *x.strides[-3:])
            split = x.strided((*heads, *x.shape[-2:]), strides)
            grouped[name] = split[..., 0, :] if joins_queries else split
    return grouped
