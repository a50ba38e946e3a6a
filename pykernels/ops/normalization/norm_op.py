"""Layer and RMS normalization."""

from dataclasses import dataclass

import numpy as np

from pykernels.graph.op import Op, Spec
from pykernels.native.memory import Array
from pykernels.ops.checks import axis_within, require_broadcastable, require_float, widened


@dataclass(frozen=True)
class LayerNorm(Op):
    """Normalizes over `axis` and all later axes. The weight and the bias broadcast to x, and may be None."""

    axis: int = -1
    epsilon: float = 1e-5
    rms: bool = False  # the mean is not subtracted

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
