"""The algorithms of transposed convolution."""

from functools import lru_cache
from math import prod

import numpy as np

from pykernels.ir import F32
from pykernels.lowering import Algorithm, Site
from pykernels.native.memory import check_fits
from pykernels.ops.elementwise.binary import Binary
from pykernels.ops.gemm.contract import GemmProblem
from pykernels.ops.gemm.op import Product
from pykernels.ops.gemm.packing import pack_bias, pack_panels
from pykernels.ops.gemm.schemes.float import select_gemm
from pykernels.ops.gemm.schemes.scheme import Scheme
from pykernels.ops.gemm.step import GemmStep, Panels
from pykernels.ops.resize.sampling import Recipe, Table
from pykernels.ops.resize.step import resample
from pykernels.ops.transposed_convolution.op import ConvTranspose
from pykernels.ops.transposed_convolution.phases import split_axes, sub_convolutions
from pykernels.ops.window.geometry import Axis, Window
from pykernels.plan import Tensor, typical
from pykernels.registry import Declined

MAX_OVERLAPPED_CHANNELS = 8


class TransposedAlgorithm(Algorithm):
    op = ConvTranspose

    def __init__(
        self, site: Site, op: Product, x: Tensor, weight: Tensor, bias: Tensor | None, _: None
    ) -> None:
        assert isinstance(op.base, ConvTranspose)
        self.site, self.conv, self.weight, self.bias = site, op.base, weight, bias
        self.x, self.scheme = x.transpose(op.base.order), Scheme.of(site, op, bias)
        self.axes = op.base.axes(self.x.shape[1:-1], weight.shape[1:-1])
        check_fits(prod(site.outputs[0].shape) * x.itemsize, "its result")  # before any table is made
        self.estimate()

    def estimate(self) -> None:
        """Sets `cycles`, or raises Declined."""
        raise NotImplementedError


class SubConvolutions(TransposedAlgorithm):
    name = "sub_convolutions"
    forms = (Product,)

    def estimate(self) -> None:
        site, x, weight = self.site, self.x, self.weight
        phases = prod(axis[0].number for axis in split_axes(self.conv, self.axes, weight.shape[0]))
        problem = GemmProblem(prod(x.shape[:-1]), phases * weight.shape[0], weight.shape[-1])
        self.cycles = self.scheme.select(weight, problem) * prod(weight.shape[1:-1]) / phases
        self.cycles += site.rates.cycles(moved_bytes=typical(prod(site.outputs[0].shape)) * x.itemsize)
        site.record.decisions.pop()  # each convolution makes its own

    def emit(self) -> Tensor:
        site, order = self.site, self.conv.order
        y = site.output(order, gaps=True)
        for part in sub_convolutions(site, self.conv, self.scheme.shared(self.x), self.weight):
            op, bias = self.scheme.part(part.op, part.copies), self.bias and part.per_channel(site, self.bias)
            part.deliver(site, site.lower(op, part.x, part.weight, bias, None), y.transpose(order))
        return y


class Blocks(TransposedAlgorithm):
    """Each pixel has a block of outputs to itself, so a plain product writes whole output rows in place."""

    name = "blocks"

    def estimate(self) -> None:
        x, weight = self.x, self.weight
        if self.conv.groups > 1 or any(
            (axis.kernel, axis.extent, axis.before, axis.output)
            != (axis.stride, axis.stride, 0, axis.input * axis.stride)
            for axis in self.axes
        ):
            raise Declined("needs one group, a kernel as large as the stride, and no padding")
        problem = GemmProblem(x.shape[-2], weight.shape[-2] * weight.shape[0], weight.shape[-1])
        self.decision = select_gemm(self.site, weight, problem)
        lines = typical(prod(x.shape[:-2]))
        per_product = self.decision.cycles + self.site.rates.cycles(calls=4)
        self.cycles = lines * prod(weight.shape[1:-2]) * per_product
        if 2 * weight.nbytes > self.site.cpu.l2:
            self.cycles += lines * weight.nbytes / self.site.rates.l3_bytes

    def emit(self) -> Tensor:
        site, kernel, (width, n, k, _) = self.site, self.decision.kernel, self.decision.problem
        (part,) = sub_convolutions(site, self.conv, self.x, self.weight)
        # The batch is the images, and each axis but the last as its pixels and then its taps.
        taps = [size for each in part.phases[:-1] for size in (1, each.number)]
        x = part.x[:, *[slice(None), None] * (len(taps) // 2)]
        batch = (x.shape[0], *map(max, x.shape[1:-2], taps))
        panels = pack_panels(site, part.weight.reshape((*taps, n, k)), kernel, len(taps))
        bias = self.bias and part.per_channel(site, self.bias)[:n]
        bias = pack_bias(site, bias, (n,), kernel.traits["columns"])
        y = site.output(order := self.conv.order)
        c = y.transpose(order).reshape((*batch, width, n))
        GemmStep(self.decision, x, Panels(panels, bias), c, epilogue=self.conv.epilogue).emit(site)
        return y


@lru_cache(maxsize=128)
def _overlaps(axis: Axis) -> Table:
    """For each output, the places in a row of whole blocks that add up to it."""
    reach = np.arange(axis.output)[:, None] + axis.before
    taps = reach % axis.stride + np.arange(0, axis.kernel, axis.stride)
    pixels = (reach - taps) // axis.stride
    present = (taps < axis.kernel) & (pixels >= 0) & (pixels < axis.input)
    if not present.any(1).all():
        raise Declined("needs a tap for every output")
    return Table.of(pixels * axis.kernel + taps, present.astype(float))


class OverlapAdd(TransposedAlgorithm):
    """Makes each pixel's block apart, and then adds where blocks overlap. With few output channels, the
    taps fill the product's vectors, where one phase would not."""

    name = "overlap_add"

    def estimate(self) -> None:
        x, weight = self.x, self.weight
        if x.dtype != F32 or x.ndim != 4 or self.conv.groups > 1 or weight.shape[0] > MAX_OVERLAPPED_CHANNELS:
            raise Declined(f"needs f32, 2-D, and one group of at most {MAX_OVERLAPPED_CHANNELS} outputs")
        if not all(axis.stride < axis.kernel == axis.extent <= 2 * axis.stride for axis in self.axes):
            raise Declined("needs a kernel of one to two strides, with no dilation")
        self.recipes = [Recipe(_overlaps, (axis,), axis.output) for axis in self.axes]
        for recipe in self.recipes:
            typical(recipe).table()  # which may decline
        problem = GemmProblem(prod(x.shape[:-1]), prod(weight.shape[:-1]), weight.shape[-1])
        per_sum = self.site.rates.cycles(operations=1.2, moved_bytes=x.itemsize)
        adding = typical(problem.m) * problem.n * per_sum
        self.cycles = select_gemm(self.site, weight, problem).cycles + adding
        self.site.record.decisions.pop()

    def emit(self) -> Tensor:
        site, order = self.site, self.conv.order
        window = Window(self.weight.shape[1:-1], (1, 1), (0,) * 4)
        blocks = site.lower(ConvTranspose(window), self.x, self.weight, None, None)
        y = Tensor.empty([site.outputs[0].shape[axis] for axis in order], F32)
        resample(site, blocks, y, *self.recipes)
        if self.bias:
            y = site.lower(Binary("add"), y, self.bias)
        for op in self.conv.epilogue.unary_ops():
            y = site.lower(op, y)
        return y.transpose(np.argsort(order).tolist())
