"""Pooling, mean and softmax on codes."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from pykernels.graph.arrays import F32
from pykernels.graph.loops import Loop
from pykernels.graph.op import Spec
from pykernels.graph.site import Site
from pykernels.native.memory import Array
from pykernels.ops.checks import axes_within
from pykernels.ops.epilogue import Epilogue
from pykernels.ops.normalization.softmax_op import Softmax
from pykernels.ops.pooling.op import Pool
from pykernels.ops.quantized.coding import SUM_LIMIT, code_params, parameter_operand, ratio, struct_bytes
from pykernels.ops.quantized.fused import CodeOperator
from pykernels.ops.reduction.op import Reduce
from pykernels.ops.window.geometry import Axis, tap_views
from pykernels.ops.window.step import WindowProblem, emit_window
from pykernels.plan.steps import Struct
from pykernels.plan.tensor import Shape, Tensor

MAX_SOFTMAX_LENGTH = 2**17 - 1
EXPONENTIAL_BITS = 29
UNIT_ELEMENTS = 1 << 14


def map_lines(
    site: Site, flavor: str, cycles: float, x: Tensor, y: Tensor, params: Array, floats: Sequence[float] = ()
) -> None:
    """Runs a kernel that takes whole rows of the matrix `x`. `cycles` is for a vector of bytes."""
    kernel, (rows, length) = site.kernel(f"codes.{flavor}"), x.shape
    loop = Loop(
        [y, x, parameter_operand(params)], [rows, length], [[y.strides[0], 0], list(x.strides), [0, 0]]
    )
    unit = (max(1, UNIT_ELEMENTS // length), length)
    loop.emit(site, kernel, cycles / min(4 * kernel.traits["lanes"], length), floats, unit)


@dataclass(frozen=True)
class Averaging(CodeOperator):
    """The scale of a sum of n codes is f32(source scale / target scale) / f32(n)."""

    @property
    def scale(self) -> np.float32:
        return np.float32(ratio(self.target, self.sources[0].scale))

    def holds(self, count: int) -> bool:
        return count > 0 and max(count, float(self.scale)) * 255 < SUM_LIMIT

    def emit_pool(
        self, site: Site, mode: str, axes: Sequence[Axis], x: Tensor, y: Tensor, count_padding: bool = False
    ) -> None:
        decision = site.select(f"pool.{mode}_codes", WindowProblem.of(axes, x.shape[0], x.shape[-1]))
        params = Struct("pk_code_params", code_params(self.sources, self.target, float(self.scale)))
        emit_window(site, decision, axes, x, y, Epilogue(), count_padding=count_padding, params=params)


@dataclass(frozen=True)
class CodePool(Averaging):
    """A maximum's target is its source, perhaps with a clamp."""

    op: Pool

    def applies(self, *inputs: Spec) -> bool:
        return self.op.mode == "max" or self.holds(prod(self.op.kernel))

    def reference(self, x: Array) -> Array:
        op, target = self.op, self.target
        if op.mode == "max":
            return np.asarray(np.clip(op.reference(x.astype(F32)), target.low, target.high).astype(x.dtype))
        x = self.sources[0].centered(x).transpose(op.order)
        axes = op.window.axes(x.shape[1:-1], op.kernel)
        padded = [axis._replace(input=axis.before + axis.input + axis.after, before=0) for axis in axes]
        counted = padded if op.count_padding else axes
        ones = np.ones((1, *(axis.input for axis in counted), 1), F32)
        sums, counts = (
            np.sum([seen for _, seen in taps], 0)
            for taps in (tap_views(x, axes, 0), tap_views(ones, counted, 0))
        )
        return target.requantize(sums, self.scale / np.maximum(counts, 1)).transpose(np.argsort(op.order))

    def lower(self, site: Site, x: Tensor) -> Tensor:
        op, y = self.op, site.output(self.op.order, gaps=True)
        x = site.dense_rows(x.transpose(op.order))
        axes = op.window.axes(x.shape[1:-1], op.kernel)
        self.emit_pool(site, op.mode, axes, x, y.transpose(op.order), op.count_padding)
        return y


@dataclass(frozen=True)
class CodeMean(Averaging):
    op: Reduce

    def _axes(self, rank: int) -> Shape:
        return tuple(range(rank)) if self.op.axes is None else axes_within(self.op.axes, rank)

    def _length(self, shape: Shape) -> int:
        return prod(shape[axis] for axis in self._axes(len(shape)))

    def applies(self, *inputs: Spec) -> bool:
        return self.holds(self._length(inputs[0].shape))

    def reference(self, x: Array) -> Array:
        sums = self.sources[0].centered(x).sum(self._axes(x.ndim), keepdims=self.op.keepdims)
        return self.target.requantize(sums, self.scale / np.float32(self._length(x.shape)))

    def lower(self, site: Site, x: Tensor) -> Tensor:
        axes, length = self._axes(x.ndim), self._length(x.shape)
        kept = [axis for axis in x.order if axis not in axes]
        # In memory order: the axes before the first reduced one, those reduced, and the rest.
        first = next((i for i, axis in enumerate(x.order) if axis in axes and x.shape[axis] > 1), x.ndim)
        outer = [axis for axis in x.order[:first] if axis in kept]
        order = (*outer, *(axis for axis in x.order if axis in axes), *kept[len(outer) :])
        images = prod(x.shape[axis] for axis in outer)
        y_order = order if self.op.keepdims else [sorted(kept).index(axis) for axis in kept]
        y = site.output(y_order)
        cube = site.dense(x, order).transpose(order).reshape((images, length, y.size // images))
        means = y.transpose(y_order).reshape((images, 1, cube.shape[2]))
        if cube.shape[2] > 1:
            self.emit_pool(site, "average", [Axis(length, kernel=length)], cube, means)
        else:
            params = code_params(self.sources, self.target, float(self.scale))
            map_lines(site, "mean", 2, cube[..., 0], means[..., 0], struct_bytes("pk_code_params", params))
        return y


@dataclass(frozen=True)
class CodeSoftmax(CodeOperator):
    op: Softmax

    @property
    def scale(self) -> np.float32:
        return np.float32(ratio(self.target, 1))

    def tables(self) -> tuple[Array, Array]:
        """Entries d // 16 and d % 16 multiply to 2^29 times the exponential of d steps below the maximum."""
        exponents = -float(self.sources[0].scale) * np.arange(16)
        coarse, fine = np.exp(16 * exponents) * 2**EXPONENTIAL_BITS, np.exp(exponents)
        return coarse.astype(F32), fine.astype(F32)

    def applies(self, *inputs: Spec) -> bool:
        return bool(inputs[0].shape[self.op.axis] <= MAX_SOFTMAX_LENGTH and self.scale < SUM_LIMIT)

    def reference(self, x: Array) -> Array:
        (coarse, fine), axis = self.tables(), self.op.axis
        distances = x.max(axis, keepdims=True).astype(int) - x
        exponentials = (coarse[distances // 16] * fine[distances % 16]).astype(np.int64)
        return self.target.requantize(
            exponentials, self.scale / exponentials.sum(axis, keepdims=True).astype(F32)
        )

    def params(self) -> Array:
        coarse, fine = self.tables()
        codes = code_params(self.sources, self.target, float(self.scale))
        return struct_bytes(
            "pk_code_softmax_params", {"codes": codes, "coarse": coarse.tolist(), "fine": fine.tolist()}
        )

    def lower(self, site: Site, x: Tensor) -> Tensor:
        axis = self.op.axis % x.ndim
        order, shape = (
            (*(other for other in x.order if other != axis), axis),
            (x.size // x.shape[axis], x.shape[axis]),
        )
        x, y = site.dense(x, order), site.output(order)
        rows, results = (tensor.transpose(order).reshape(shape) for tensor in (x, y))
        map_lines(site, "softmax", 18, rows, results, self.params())
        return y
