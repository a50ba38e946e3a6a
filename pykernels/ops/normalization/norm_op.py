"""Layer and RMS normalization."""

from dataclasses import dataclass
from math import prod

import numpy as np

from pykernels.ir import Op, Spec, axis_within, flavor, require_broadcastable, require_float, widened
from pykernels.lowering import Site, scalar
from pykernels.native.memory import Array
from pykernels.ops.elementwise.ternary import MultiplyAdd
from pykernels.ops.reduction.lines import emit_lines
from pykernels.plan import Fields, Tensor


@dataclass(frozen=True)
class LayerNorm(Op):
    """Normalizes over `axis` and all later axes. The weight and the bias broadcast to x, and may be None."""

    axis: int = -1
    epsilon: float = 1e-5
    rms: bool = False  # the mean is not subtracted
    keeps_dtype = keeps_rank = True

    @property
    def label(self) -> str:
        return "rms_norm" if self.rms else "layer_norm"

    def infer(self, x: Spec, weight: Spec | None, bias: Spec | None) -> Spec:
        require_float(x, weight, bias)
        axis_within(self.axis, x.ndim)
        require_broadcastable("weight", weight, x.shape)
        require_broadcastable("bias", bias, x.shape)
        return Spec(x.shape, x.dtype)

    def reference(self, x: Array, weight: Array | None, bias: Array | None) -> Array:
        axes, y = tuple(range(self.axis % x.ndim, x.ndim)), widened(x)
        if y.size == 0:
            return y
        if not self.rms:
            y = y - y.mean(axes, keepdims=True)
        y = y / np.sqrt(np.square(y).mean(axes, keepdims=True) + self.epsilon)
        y = y if weight is None else y * weight
        return np.asarray(y if bias is None else y + bias)

    def lower(self, site: Site, x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        kernel = site.kernel(f"normalize.{flavor(x.dtype)}")
        fields: Fields = {"epsilon": self.epsilon, "centers": int(not self.rms)}
        line = x.shape[self.axis :]
        shape = (x.size // prod(line), prod(line), 1)
        rows = x.try_reshape(shape)
        rows = rows if rows and rows.is_dense_along(1) else site.dense(x).reshape(shape)
        terms = [term for term in (weight, bias) if term]
        if all(term.size == prod(line) and term.shape[-len(line) :] == line for term in terms):
            y, (weight, bias) = site.output(), (term and site.dense(term) for term in (weight, bias))
            emit_lines(site, kernel, rows, y.reshape(shape), 8, weight=weight, bias=bias, **fields)
            return y
        plain = Tensor.empty(x.shape, x.dtype)
        emit_lines(site, kernel, rows, plain.reshape(shape), 8, **fields)
        return MultiplyAdd().lower(site, plain, weight or scalar(1, x.dtype), bias or scalar(0, x.dtype))
