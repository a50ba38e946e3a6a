"""Convolutions and transposed convolutions on int8 weights, with a range for each image."""

from dataclasses import dataclass
from functools import partial
from math import prod

import numpy as np

from pykernels.graph.arrays import F32
from pykernels.graph.site import Site
from pykernels.ops.convolution.by_gemm import by_group, gather_fields
from pykernels.ops.convolution.op import Conv, ConvOperands
from pykernels.ops.gemm.contract import GemmProblem
from pykernels.ops.quantized.dynamic.activations import DynamicQuantize, range_field
from pykernels.ops.quantized.dynamic.int8 import CONTRACTS, Channels, Dynamic, empty_codes
from pykernels.ops.quantized.formats import INT32
from pykernels.ops.transposed_convolution.op import ConvTranspose
from pykernels.ops.transposed_convolution.phases import sub_convolutions
from pykernels.ops.window.geometry import Axis
from pykernels.plan.tensor import Tensor


def encode_images(site: Site, x: Tensor, kept_axes: int) -> tuple[Tensor, Tensor]:
    """Codes for channels-last `x`, and a range for each image."""
    images, lines, *line = x.shape
    codes = empty_codes(site, x.shape)
    ranges = DynamicQuantize(kept_axes).encode(site, site.reshape(x, (images, lines, prod(line))), codes)
    return codes, ranges[:, 0].broadcast_to((images,))


def padded_codes(site: Site, conv: ConvOperands, ranges: Tensor) -> Tensor:
    """The code of zero differs between images, so the padding is written out around each."""
    codes, axes = conv.x, conv.axes
    if not any(axis.before or axis.after for axis in axes):
        return codes if codes.is_dense() else site.copy(codes, empty_codes(site, codes.shape))
    sizes = (axis.before + axis.input + axis.after for axis in axes)
    padded = empty_codes(site, (codes.shape[0], *sizes, codes.shape[-1]))
    site.copy(range_field(ranges, "zero_point", codes.dtype)[:, *[None] * (codes.ndim - 1)], padded)
    site.copy(codes, padded[:, *(slice(axis.before, axis.before + axis.input) for axis in axes)])
    return padded


def for_each_pixel(site: Site, ranges: Tensor, pixels: int) -> Tensor:
    """The images' ranges, each repeated for so many rows of a product."""
    images = ranges.shape[0]
    if view := ranges[:, None].broadcast_to((images, pixels)).try_reshape((images * pixels,)):
        return view
    repeated = Tensor.empty((images, pixels), ranges.dtype)
    for name in ("scale", "zero_point"):
        site.copy(range_field(ranges, name, INT32)[:, None], range_field(repeated, name, INT32))
    return repeated.reshape((images * pixels,))


def in_groups(matrix: Tensor, groups: int) -> Tensor:
    return by_group(matrix, groups) if groups > 1 else matrix[None]


@dataclass(frozen=True)
class DynamicConv(Dynamic):
    op: Conv

    def lower(
        self, site: Site, x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None
    ) -> Tensor:
        conv = ConvOperands.of(self.op, x, weight, bias, residual)
        codes, ranges = encode_images(site, conv.x, self.kept_axes)
        result, y = conv.output(site)
        self.convolve(site, conv._replace(x=codes), ranges, y)
        return result

    def convolve(self, site: Site, conv: ConvOperands, ranges: Tensor, y: Tensor) -> None:
        """`conv.x` holds codes."""
        codes, weight, groups = padded_codes(site, conv, ranges), conv.weight, self.op.groups
        axes = tuple(Axis(size, *axis[1:5]) for size, axis in zip(codes.shape[1:-1], conv.axes, strict=True))
        is_pointwise = all(axis.kernel == axis.stride == 1 for axis in axes)
        # With no edges to meet, a whole row of taps is one run.
        run_pixels = axes[-1].kernel if groups == 1 and axes[-1].dilation == 1 else 1
        (rows, columns), channels = (prod(y.shape[:-1]), y.shape[-1]), weight.shape[-1]
        taps = prod(weight.shape[1:-1]) // run_pixels
        residual = conv.residual and site.reshape(site.dense_rows(conv.residual), (rows, columns))
        self.product_of(
            site,
            site.select(
                CONTRACTS[codes.dtype], GemmProblem(rows, columns // groups, channels * run_pixels, taps)
            ),
            in_groups(codes.reshape((rows, codes.shape[-1])) if is_pointwise else codes, groups),
            for_each_pixel(site, ranges, prod(y.shape[1:-1])),
            weight,
            conv.bias,
            in_groups(y.reshape((rows, columns)), groups),
            residual=residual and in_groups(residual, groups),
            gather=None if is_pointwise else gather_fields(axes, codes, run_pixels, channels),
        ).emit(site)


@dataclass(frozen=True)
class DynamicConvTranspose(Dynamic):
    op: ConvTranspose

    def lower(self, site: Site, x: Tensor, weight: Tensor, bias: Tensor | None, _: None) -> Tensor:
        order = self.op.forward.order
        codes, ranges = encode_images(site, x.transpose(order), self.kept_axes)
        y = site.output(order, gaps=True)
        for part in sub_convolutions(site, self.op, codes, weight):
            outputs = part.weight.shape[0]
            channels = site.derived(weight, (self.channels, outputs), partial(self._repeated, outputs))
            conv = ConvOperands.of(part.op, part.x, part.weight, bias and part.per_channel(site, bias), None)
            result = Tensor.empty(part.op.output_shape(part.x.shape, part.weight.shape), F32)
            DynamicConv(part.op, channels, epilogue=self.epilogue).convolve(site, conv, ranges, result)
            part.deliver(site, result, y.transpose(order))
        return y

    def _repeated(self, outputs: int) -> Channels:
        """For a convolution that computes several phases at once."""
        return Channels(np.resize(self.channels.scale, outputs), np.resize(self.channels.zero_point, outputs))
