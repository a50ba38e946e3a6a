"""Softmax."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pykernels.graph.op import Op, Spec
from pykernels.graph.site import Site
from pykernels.graph.traced_programs import operator_cache
from pykernels.native.memory import Array
from pykernels.ops.checks import axis_within, flavor, require_float, whole_number, widened
from pykernels.ops.reduction.lines import emit_lines
from pykernels.plan.tensor import Tensor
from pykernels.registry.kernels import Contract

SOFTMAX = Contract("softmax", 1, "pykernels.testing.lines:check_softmax")


@dataclass(frozen=True)
class Softmax(Op):
    axis: int = -1
    log: bool = False

    def infer(self, x: Spec) -> Spec:
        require_float(x)
        axis_within(self.axis, x.ndim)
        return Spec(x.shape, x.dtype)

    def reference(self, x: Array) -> Array:
        shifted = widened(x) - x.max(self.axis, keepdims=True, initial=-np.inf)
        total = np.exp(shifted).sum(self.axis, keepdims=True)
        return np.asarray(shifted - np.log(total) if self.log else np.exp(shifted) / total)

    def lower(self, site: Site, x: Tensor) -> Tensor:
        kernel, axis = site.kernel(f"softmax.{'log_' * self.log}{flavor(x.dtype)}"), self.axis % x.ndim
        order = (*(other for other in x.order if other != axis), axis)
        x, y, shape = site.dense(x, order), site.output(order), (1, x.size // x.shape[axis], x.shape[axis])
        emit_lines(site, kernel, x.transpose(order).reshape(shape), y.transpose(order).reshape(shape), 16)
        return y


@operator_cache
def _softmax(axis: Any) -> Softmax:
    return Softmax(whole_number(axis, "softmax: axis"))


def softmax(x: Any, axis: int = -1, *, out: Any = None) -> Any:
    return _softmax(axis)(x, out=out)
