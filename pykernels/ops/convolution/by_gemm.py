"""Convolution as a matrix product whose rows are output pixels. No matrix of patches is ever built."""

from math import prod
from typing import ClassVar

import numpy as np

from pykernels.ir import Op
from pykernels.lowering import Algorithm, Site
from pykernels.ops.convolution.op import Conv, ConvOperands
from pykernels.ops.gemm.contract import GemmProblem
from pykernels.ops.gemm.op import Product
from pykernels.ops.gemm.schemes.scheme import Images, Scheme
from pykernels.ops.gemm.step import GemmStep
from pykernels.ops.window.geometry import axis_fields, window_rows
from pykernels.plan import Fields, Rows, Tensor, typical
from pykernels.registry import Declined


def gather_fields(images: Images, run_pixels: int, channels: int) -> Fields:
    """A pk_gather that reads `channels` of each pixel."""
    x, axes, fill = images
    padding = np.full(run_pixels * channels, fill, x.dtype)
    runs = {"run_pixels": run_pixels, "run_bytes": padding.nbytes, "padding": padding}
    return axis_fields(axes, x, x) | runs | {"image_stride": x.strides[0]}


def by_group(tensor: Tensor, groups: int) -> Tensor:
    """[..., C] as [groups, ..., C / groups]."""
    if groups == 1:
        return tensor
    return tensor.reshape((*tensor.shape[:-1], groups, tensor.shape[-1] // groups)).moveaxis(-2, 0)


class GemmConvolution(Algorithm):
    """Subclasses say how the input is read."""

    op = Conv
    forms: ClassVar[tuple[type[Op], ...]] = (Product,)
    gathers = True
    run_pixels = 1  # neighbouring taps that are read as one

    def __init__(self, site: Site, op: Product, *inputs: Tensor) -> None:
        self.site, self.conv = site, ConvOperands.of(op, *inputs)
        self.scheme = Scheme.of(site, op, self.conv.bias)
        self.check()
        x, (outputs, *kernel, channels), run = self.conv.x, self.conv.weight.shape, self.run_pixels
        pixels = x.shape[0] * prod(axis.output for axis in self.conv.axes)
        self.choose(GemmProblem(pixels, outputs // self.conv.op.groups, run * channels, prod(kernel) // run))

    def check(self) -> None:
        """Raises Declined, or sets `run_pixels`."""

    def choose(self, problem: GemmProblem) -> None:
        """Sets `cycles`, and the scheme's decision."""
        multiplying = self.scheme.select(self.conv.weight, problem, self.run_pixels > 1)
        pointers = typical(problem.m) * problem.taps if self.gathers else 0
        self.cycles = self.conv.op.groups * (multiplying + self.site.rates.cycles(operations=3 * pointers))

    def emit_step(self, step: GemmStep, rows: Rows | None) -> None:
        self.scheme.emit(step, rows)

    def emit(self) -> Tensor:
        site, (op, x, weight, _, residual, axes) = self.site, self.conv
        groups, channels = op.groups, weight.shape[-1]
        x, axes, _ = images = self.scheme.images(x, axes, self.run_pixels > 1)
        if self.run_pixels > 1 and channels % self.scheme.decision.kernel.traits.get("step", 1):
            weight = site.reshape(weight, (*weight.shape[:-2], self.run_pixels * channels))
        a = x if self.gathers else site.matrix(x)
        result, y = self.conv.output(site)
        batch = (groups,) if groups > 1 else ()
        step = self.scheme.step(
            by_group(a, groups),
            weight.reshape((*batch, weight.shape[0] // groups, *weight.shape[1:])),
            len(batch),
            by_group(y.reshape((prod(y.shape[:-1]), y.shape[-1])), groups),
            residual and by_group(site.matrix(residual), groups),
            gather_fields(images, self.run_pixels, channels) if self.gathers else None,
        )
        self.emit_step(step, window_rows(axes, x, y) if a.buffer is x.buffer else None)
        return result


class Pointwise(GemmConvolution):
    """The input is already the matrix."""

    name = "pointwise"
    gathers = False

    def check(self) -> None:
        if not all(axis.is_pointwise for axis in self.conv.axes):
            raise Declined("needs a 1x1 kernel, stride 1 and no padding")


class Indirect(GemmConvolution):
    """Rows are read through a table of pointers, one per tap."""

    name = "indirect"


class FirstLayer(GemmConvolution):
    """With few channels, a whole row of taps is contiguous and is read as one run."""

    name = "first_layer"

    def check(self) -> None:
        width, most = self.conv.axes[-1], self.scheme.most_run_channels
        if self.conv.x.shape[-1] > most or self.conv.op.groups > 1:
            raise Declined(f"needs one group of at most {most} input channels")
        if width.kernel == 1 or width.dilation > 1:
            raise Declined("needs a kernel wider than 1, with no dilation across")
        if not self.conv.weight.has_contents:
            raise Declined("needs constant weights")
        self.run_pixels = width.kernel
