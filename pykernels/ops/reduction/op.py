"""The reduction operator."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from pykernels.graph.arrays import F32
from pykernels.graph.op import Op, Spec
from pykernels.graph.site import Site
from pykernels.native.memory import Array
from pykernels.ops.checks import FLAVORS, axes_within, flavor, require_kind, widened
from pykernels.ops.elementwise.binary import Binary
from pykernels.ops.elementwise.cast import Cast
from pykernels.ops.elementwise_op import scalar, unsigned
from pykernels.ops.reduction.lines import as_cube, emit_lines, side_by_side
from pykernels.ops.unary_op import Unary
from pykernels.plan.tensor import Shape, Tensor

KERNEL_NAMES = {"mean": "sum", "all": "min", "any": "max"}
SEGMENT_ELEMENTS, LEAST_SEGMENT = 16384, 256


def _limit(x: Array, upper: bool) -> Any:
    if x.dtype.kind in "iu":
        return np.iinfo(x.dtype).max if upper else np.iinfo(x.dtype).min
    return upper if x.dtype.kind == "b" else math.inf if upper else -math.inf


def _sum(x: Array, **where: Any) -> Any:
    return x.sum(dtype=x.dtype, **where)


def _mean(x: Array, **where: Any) -> Any:
    total = x.sum(**where)
    mean = total / np.float64(x.size // max(total.size, 1))
    return mean if x.dtype.kind == "f" else mean.astype(x.dtype)


# name -> (reference, the NumPy type kinds that it takes). The result has the input's type.
DEFINITIONS: dict[str, tuple[Callable[..., Any], str]] = {
    "sum": (_sum, "fiu"),
    "mean": (_mean, "fiu"),
    "sum_squares": (lambda x, **where: _sum(x * x, **where), "fiu"),
    "prod": (lambda x, **where: x.prod(dtype=x.dtype, **where), "fiu"),
    "min": (lambda x, **where: x.min(initial=_limit(x, True), **where), "fiub"),
    "max": (lambda x, **where: x.max(initial=_limit(x, False), **where), "fiub"),
    "all": (np.all, "b"),
    "any": (np.any, "b"),
}


@dataclass(frozen=True)
class Reduce(Op):
    function: str  # a key of DEFINITIONS
    axes: Shape | None  # None for all
    keepdims: bool = False

    @property
    def label(self) -> str:
        return self.function

    def _axes(self, rank: int) -> Shape:
        return tuple(range(rank)) if self.axes is None else axes_within(self.axes, rank)

    def infer(self, x: Spec) -> Spec:
        require_kind(DEFINITIONS[self.function][1], x)

        axes = self._axes(x.ndim)
        return Spec(
            tuple(
                1 if axis in axes else size
                for axis, size in enumerate(x.shape)
                if self.keepdims or axis not in axes
            ),
            x.dtype,
        )

    def reference(self, x: Array) -> Array:
        reference = DEFINITIONS[self.function][0]
        return np.asarray(reference(widened(x), axis=self._axes(x.ndim), keepdims=self.keepdims))

    def lower(self, site: Site, x: Tensor) -> Tensor:
        axes, order = self._axes(x.ndim), x.order
        kept = [axis for axis in range(x.ndim) if self.keepdims or axis not in axes]
        y_order = [kept.index(axis) for axis in order if axis in kept]
        y = site.output(y_order)
        # Neighbours in memory that are both reduced, or both kept, become one axis.
        moving = [axis for axis in order if x.shape[axis] != 1]
        runs = [
            (is_reduced, math.prod(x.shape[axis] for axis in run))
            for is_reduced, run in groupby(moving, axes.__contains__)
        ]
        runs = runs if any(is_reduced for is_reduced, _ in runs) else [(True, 1), *runs]
        x = site.reshape(x.transpose(order), [size for _, size in runs])
        reduced = [axis for axis, (is_reduced, _) in enumerate(runs) if is_reduced]
        target = y.transpose(y_order).reshape([1 if is_reduced else size for is_reduced, size in runs])
        self._reduce(site, x, sorted(reduced, key=lambda axis: -x.shape[axis]), target)
        return y

    def _reduce(self, site: Site, x: Tensor, axes: list[int], y: Tensor) -> None:
        function, count = (
            KERNEL_NAMES.get(self.function, self.function),
            math.prod(x.shape[axis] for axis in axes),
        )
        scale, divides = 1.0, self.function == "mean" and x.dtype not in FLAVORS
        if x.dtype in FLAVORS and self.function == "mean":
            scale = 1 / count if count else math.nan
        elif x.dtype.kind in "iu" and function not in ("min", "max") and (divides or x.itemsize < 4):
            x = site.lower(Cast(np.dtype(f"{x.dtype.kind}{8 if divides else 4}")), x)
        if function == "sum_squares" and x.dtype not in FLAVORS:
            function, x = "sum", site.lower(Unary("square"), x)
        dtype = F32 if x.dtype in FLAVORS else x.dtype  # of partial results
        for axis in axes:
            is_last = axis == axes[-1]
            shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
            result = y if is_last and y.dtype == dtype and not divides else Tensor.empty(shape, dtype)
            _reduce_cube(
                site, function, side_by_side(site, as_cube(site, x, axis), 4), result, scale if is_last else 1
            )
            function, x = function.removesuffix("_squares"), result
        if divides:
            x = site.lower(Binary("divide"), x, scalar(count, dtype))
        if x is not y:
            site.lower(Cast(y.dtype), x, into=y)


def _reduce_cube(site: Site, function: str, x: Tensor, y: Tensor, scale: float) -> None:
    """Long lines go in segments, whatever the thread count. Threads can share them, and errors stay small."""
    outer, length, inner = x.shape
    is_signless = x.dtype.kind == "i" and function in ("sum", "prod")
    kernel = site.kernel(f"reduce.{function}_{flavor(unsigned(x.dtype) if is_signless else x.dtype)}")
    segment = max(SEGMENT_ELEMENTS // max(inner, 1), LEAST_SEGMENT)
    if length < 2 * segment:
        emit_lines(site, kernel, x, y.reshape((outer, 1, inner)), 1.5, scale=scale)
        return
    # Kernels write the results of neighbouring lines side by side.
    parts = Tensor.empty((outer, -(-length // segment), inner), y.dtype, (2, 1, 0) if inner == 1 else None)
    emit_lines(site, kernel, x, parts, 1.5, segment_length=segment, scale=1)
    parts = parts.transpose((2, 1, 0)) if inner == 1 else parts
    _reduce_cube(site, function.removesuffix("_squares"), parts, y, scale)
