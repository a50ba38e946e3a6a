"""Operators that walk one axis in order: the position of an extreme, and the running sum."""

from dataclasses import dataclass

import numpy as np

from pykernels.errors import ArgumentError
from pykernels.graph.arrays import F32
from pykernels.graph.op import Op, Spec
from pykernels.graph.site import Site
from pykernels.native.memory import Array
from pykernels.ops.checks import INT64, axis_within, flavor, require_kind, widened
from pykernels.ops.elementwise.cast import Cast
from pykernels.ops.elementwise_op import INT32, scalar, unsigned
from pykernels.ops.reduction.lines import as_cube, emit_lines, side_by_side
from pykernels.plan.tensor import Tensor
from pykernels.registry.selection import Declined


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

    def lower(self, site: Site, x: Tensor) -> Tensor:
        if x.dtype.kind != "f" and x.itemsize < 4:
            x = site.lower(Cast(F32), x)
        kernel, axis, order = site.kernel(f"argmax.{flavor(x.dtype)}"), self.axis % x.ndim, x.order
        if x.dtype.kind == "f" and x.shape[axis] >= 2**31:
            raise Declined("its kernels count in 32 bits")
        y_order = order if self.keepdims else [other - (other > axis) for other in order if other != axis]
        cube, y = as_cube(site, x.transpose(order), order.index(axis)), site.output(y_order)
        cube = side_by_side(site, cube, 16)
        found = y.transpose(y_order).reshape((cube.shape[0], 1, cube.shape[2]))
        emit_lines(
            site, kernel, cube, found, 4, scale=1 if self.function == "argmax" else -1, last=int(self.last)
        )
        return y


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

    def lower(self, site: Site, x: Tensor) -> Tensor:
        order, dtype = x.order, x.dtype if x.itemsize >= 4 else F32 if x.dtype.kind == "f" else INT32
        kernel = site.kernel(f"cumsum.{flavor(dtype if dtype.kind == 'f' else unsigned(dtype))}")
        y = site.output(order)
        sums = y if dtype == x.dtype else Tensor.empty(x.shape, dtype, order)
        source = as_cube(site, site.lower(Cast(dtype), x).transpose(order), order.index(self.axis % x.ndim))
        target = sums.transpose(order).reshape(source.shape)
        if self.reverse:
            source, target = source[:, ::-1], target[:, ::-1]
        if self.exclusive:
            site.copy(scalar(0, dtype), target[:, 0])
            source, target = source[:, :-1], target[:, 1:]
        emit_lines(site, kernel, source, target, kernel.traits["lanes"] if source.shape[2] == 1 else 3)
        return y if sums is y else site.lower(Cast(x.dtype), sums, into=y)
