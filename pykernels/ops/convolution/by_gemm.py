"""Convolution as a matrix product whose rows are output pixels. No matrix of patches is ever built."""

from math import prod

import numpy as np

from pykernels.graph.algorithms import Algorithm
from pykernels.graph.site import Site
from pykernels.ops.convolution.op import Conv, ConvOperands
from pykernels.ops.gemm.choice import select_gemm
from pykernels.ops.gemm.contract import GemmProblem
from pykernels.ops.gemm.packing import pack_bias, pack_panels
from pykernels.ops.gemm.step import Product
from pykernels.ops.window.geometry import Axis, axis_fields, window_rows
from pykernels.plan.steps import Fields, Rows
from pykernels.plan.tensor import Tensor
from pykernels.registry.selection import Declined

MAX_FIRST_LAYER_CHANNELS = 16
GATHER_CYCLES = 1.5  # per pointer in the table


def gather_fields(
    axes: tuple[Axis, ...], x: Tensor, run_pixels: int, channels: int, fill: float = 0
) -> Fields:
    """A pk_gather over channels-last `x`, reading `channels` of each pixel, with `fill` as padding."""
    padding = np.full(run_pixels * channels, fill, x.dtype)
    runs = {
        "image_stride": x.strides[0],
        "run_pixels": run_pixels,
        "run_bytes": padding.nbytes,
        "padding": padding,
    }
    return axis_fields(axes, x, x) | runs


def by_group(tensor: Tensor, groups: int) -> Tensor:
    """[..., C] as [groups, ..., C / groups]."""
    return (
        tensor.reshape((*tensor.shape[:-1], groups, tensor.shape[-1] // groups)).moveaxis(-2, 0)
        if groups > 1
        else tensor
    )


class GemmConvolution(Algorithm):
    """Subclasses say how the input is read."""

    op = Conv
    gathers = True
    run_pixels = 1

    def __init__(self, site: Site, op: Conv, *inputs: Tensor) -> None:
        self.site, self.conv = site, ConvOperands.of(op, *inputs)
        self.check()
        x, weight, axes = self.conv.x, self.conv.weight, self.conv.axes
        pixels, taps = (
            x.shape[0] * prod(axis.output for axis in axes),
            prod(weight.shape[1:-1]),
        )
        self.choose(GemmProblem(pixels, weight.shape[0] // op.groups, weight.shape[-1], taps))

    def check(self) -> None:
        """Raises Declined, or sets `run_pixels`."""

    def choose(self, problem: GemmProblem) -> None:
        """Sets `decision` and `cycles`."""
        self.decision = select_gemm(self.site, self.conv.weight, problem)
        gathering = self.gathers * problem.m * problem.taps * GATHER_CYCLES
        self.cycles = self.conv.op.groups * (self.decision.cycles + gathering)

    def emit_product(self, product: Product, rows: Rows | None) -> None:
        product.emit(self.site, rows)

    def emit(self) -> Tensor:
        site, (op, x, weight, bias, residual, axes) = self.site, self.conv
        kernel, pixels, groups = self.decision.kernel, self.decision.problem.m, op.groups
        x = site.dense(x) if self.run_pixels > 1 else site.dense_rows(x)
        a = x if self.gathers else site.reshape(x, (pixels, x.shape[-1]))
        result, y = self.conv.output(site)
        matrix, batch = (pixels, weight.shape[0]), (groups,) if groups > 1 else ()
        grouped = (*batch, weight.shape[0] // groups)
        product = Product(
            self.decision,
            by_group(a, groups),
            pack_panels(site, weight.reshape((*grouped, *weight.shape[1:])), kernel, len(batch)),
            pack_bias(site, bias, grouped, kernel.traits["columns"]),
            by_group(y.reshape(matrix), groups),
            residual and by_group(site.reshape(site.dense_rows(residual), matrix), groups),
            op.epilogue,
            gather_fields(axes, x, self.run_pixels, x.shape[-1] // groups) if self.gathers else None,
        )
        self.emit_product(product, window_rows(axes, x, y) if a.buffer is x.buffer else None)
        return result


class Pointwise(GemmConvolution):
    """The input is already the matrix."""

    name = "pointwise"
    gathers = False

    def check(self) -> None:
        if any(
            (axis.kernel, axis.stride, axis.before, axis.after) != (1, 1, 0, 0) for axis in self.conv.axes
        ):
            raise Declined("needs a 1x1 kernel, stride 1 and no padding")


class Indirect(GemmConvolution):
    """Rows are read through a table of pointers, one per tap."""

    name = "indirect"


class FirstLayer(GemmConvolution):
    """With few channels, a whole row of taps is contiguous and is read as one run."""

    name = "first_layer"

    def check(self) -> None:
        width = self.conv.axes[-1]
        if self.conv.x.shape[-1] > MAX_FIRST_LAYER_CHANNELS or self.conv.op.groups > 1:
            raise Declined(f"needs one group of at most {MAX_FIRST_LAYER_CHANNELS} input channels")
        if width.kernel == 1 or width.dilation > 1:
            raise Declined("needs a kernel wider than 1, with no dilation across")
        self.run_pixels, weight = width.kernel, self.conv.weight
        if weight.buffer.data is None:
            raise Declined("needs constant weights")
        shape = (*weight.shape[:-2], 1, width.kernel * weight.shape[-1])
        runs = self.site.derived(weight, "runs", lambda: Tensor.constant(weight.array.reshape(shape).copy()))
        self.conv = self.conv._replace(weight=runs)
