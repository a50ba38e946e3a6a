"""The reduction operator."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pykernels.graph.op import Op, Spec
from pykernels.graph.site import Site
from pykernels.native.memory import Array
from pykernels.ops.checks import axes_within, flavor, require_kind, widened
from pykernels.ops.reduction.lines import emit_lines
from pykernels.plan.tensor import Shape, Tensor
from pykernels.registry.kernels import Contract

REDUCE = Contract("reduce", 1, "pykernels.testing.lines:check_reduce")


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

    def _scale(self, shape: Shape) -> float:
        length = math.prod(shape[axis] for axis in self._axes(len(shape)))
        return 1 if self.function == "sum" else 1 / length if length else math.nan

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
        function = "sum" if self.function == "mean" else self.function
        kernel, axes = site.kernel(f"reduce.{function}_{flavor(x.dtype)}"), self._axes(x.ndim)
        # In memory order: the axes that come before the first reduced one, those reduced, and the rest.
        order = x.order
        first = next((i for i, axis in enumerate(order) if axis in axes and x.shape[axis] != 1), x.ndim)
        groups = (
            [axis for axis in order[:first] if axis not in axes],
            [axis for axis in order if axis in axes],
            [axis for axis in order[first:] if axis not in axes],
        )
        outer, length, inner = (math.prod(x.shape[axis] for axis in group) for group in groups)
        order = (*groups[0], *groups[1], *groups[2])
        cube = site.dense(x, order).transpose(order).reshape((outer, length, inner))
        kept = sorted([*groups[0], *groups[2]])
        y_order = order if self.keepdims else [kept.index(axis) for axis in order if axis not in axes]
        y = site.output(y_order)
        lines = cube.transpose((2, 0, 1) if inner == 1 else (0, 2, 1))
        emit_lines(
            site, kernel, lines, y.transpose(y_order).reshape(lines.shape[:2]), 2, self._scale(x.shape)
        )
        return y
