"""Rotary position embedding."""

from dataclasses import dataclass

import numpy as np

from pykernels.errors import ArgumentError
from pykernels.ir import Op, Spec, flavor, require_broadcastable, require_float, widened
from pykernels.lowering import Loop, Site
from pykernels.native.memory import Array
from pykernels.plan import Tensor
from pykernels.registry import Contract

ROTARY = Contract("rotary", 1, "pykernels.testing.transformer:check_rotary")


@dataclass(frozen=True)
class Rotary(Op):
    """Turns P pairs of each row of x [..., D]; the rest of the row passes through.

    cos and sin broadcast to [..., P]. Pair i is elements (i, P + i), or (2i, 2i + 1) if `interleaved`.
    """

    interleaved: bool = False

    def infer(self, x: Spec, cos: Spec, sin: Spec) -> Spec:
        require_float(x, cos, sin)
        if not x.ndim or not cos.ndim or cos.shape != sin.shape or 2 * cos.shape[-1] > x.shape[-1]:
            raise ArgumentError(
                f"x, cos and sin have shapes {x.shape}, {cos.shape} and {sin.shape}; "
                "expected [..., D] and twice [..., P], with P at most D / 2"
            )
        require_broadcastable("cos", cos, (*x.shape[:-1], cos.shape[-1]))
        return Spec(x.shape, x.dtype)

    def _halves(self, pairs: int) -> tuple[slice, slice]:
        if self.interleaved:
            return slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2)
        return slice(pairs), slice(pairs, 2 * pairs)

    def reference(self, x: Array, cos: Array, sin: Array) -> Array:
        first, second = self._halves(cos.shape[-1])
        y = np.array(x := widened(x))
        y[..., first] = x[..., first] * cos - x[..., second] * sin
        y[..., second] = x[..., second] * cos + x[..., first] * sin
        return y

    def lower(self, site: Site, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        kernel = site.kernel(f"rotary.{'interleaved' if self.interleaved else 'halves'}_{flavor(x.dtype)}")
        x, pairs = site.dense_rows(x), cos.shape[-1]
        y = site.output((*(axis for axis in x.order if axis != x.ndim - 1), x.ndim - 1))
        site.copy(x[..., 2 * pairs :], y[..., 2 * pairs :])
        if pairs:
            rows = Loop.over(*(t[..., 0] for t in (y, x, site.dense_rows(cos), site.dense_rows(sin))))
            loop = Loop(rows.tensors, [*rows.shape, pairs], [[*walk, x.itemsize] for walk in rows.strides])
            cycles = site.rates.cycles(10) / kernel.traits["lanes"]
            loop.emit(site, kernel, cycles, unit=(loop.unit(site.threads)[0], pairs))
        return y
