"""Operators that walk one axis in order: the position of an extreme, and the running sum."""

from dataclasses import dataclass

import numpy as np

from pykernels.errors import ArgumentError
from pykernels.graph.op import Op, Spec
from pykernels.native.memory import Array
from pykernels.ops.checks import INT64, axis_within, require_kind, widened


@dataclass(frozen=True)
class ArgReduce(Op):
    function: str  # "argmin" or "argmax"; a NaN wins in both
    axis: int
    keepdims: bool = False
    last: bool = False  # which of equal extremes is chosen

    @property
    def label(self) -> str:
        return self.function

    def infer(self, x: Spec) -> Spec:
        require_kind("fiub", x)
        axis = axis_within(self.axis, x.ndim)
        if x.shape[axis] == 0:
            raise ArgumentError(f"axis {self.axis} of shape {x.shape} is empty; expected an element or more")
        return Spec((*x.shape[:axis], *[1] * self.keepdims, *x.shape[axis + 1 :]), INT64)

    def reference(self, x: Array) -> Array:
        find = np.argmax if self.function == "argmax" else np.argmin
        if self.last:
            return np.asarray(
                x.shape[self.axis] - 1 - find(np.flip(x, self.axis), self.axis, keepdims=self.keepdims)
            )
        return np.asarray(find(x, self.axis, keepdims=self.keepdims))


@dataclass(frozen=True)
class CumSum(Op):
    axis: int
    exclusive: bool = False  # each sum leaves out its own element
    reverse: bool = False

    def infer(self, x: Spec) -> Spec:
        require_kind("fiu", x)
        axis_within(self.axis, x.ndim)
        return Spec(x.shape, x.dtype)

    def reference(self, x: Array) -> Array:
        step = -1 if self.reverse else 1
        lines = np.moveaxis(widened(x), self.axis, 0)[::step]
        if self.exclusive:
            lines = np.concatenate([np.zeros_like(lines[:1]), lines[:-1]])
        return np.moveaxis(np.cumsum(lines, 0, lines.dtype)[::step], 0, self.axis)
