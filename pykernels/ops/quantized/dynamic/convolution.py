"""Convolutions on int8 weights, with a range for each image."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from pykernels.graph.site import Site
from pykernels.native.memory import DType
from pykernels.ops.convolution.by_gemm import by_group, gather_fields
from pykernels.ops.convolution.op import Conv, ConvOperands
from pykernels.ops.gemm.contract import GemmProblem
from pykernels.ops.quantized.dynamic.activations import DynamicQuantize, range_field
from pykernels.ops.quantized.dynamic.int8 import Dynamic, code_type
from pykernels.ops.quantized.formats import INT32
from pykernels.ops.window.geometry import Axis
from pykernels.plan.tensor import Tensor


def in_groups(matrix: Tensor, groups: int) -> Tensor:
    return by_group(matrix, groups) if groups > 1 else matrix[None]


@dataclass(frozen=True)
class DynamicWindows(Dynamic):
    def padded_codes(
        self, site: Site, x: Tensor, padding: Sequence[tuple[int, int]], dtype: DType
    ) -> tuple[Tensor, Tensor]:
        """Codes for channels-last `x`, and a range for each image.

        The code of zero differs between images, so the padding is written out around each.
        """
        images, *sizes, channels = x.shape
        codes = Tensor.empty(x.shape, dtype)
        lines = site.reshape(x, (images, sizes[0], prod(sizes[1:]) * channels))
        ranges = DynamicQuantize(self.kept_axes).encode(site, lines, codes)[:, 0].broadcast_to((images,))
        if not any(map(any, padding)):
            return codes, ranges
        around = list(zip(sizes, padding, strict=True))
        padded = Tensor.empty((images, *(size + sum(pad) for size, pad in around), channels), dtype)
        site.copy(range_field(ranges, "zero_point", dtype)[:, *[None] * (x.ndim - 1)], padded)
        site.copy(codes, padded[:, *(slice(pad[0], pad[0] + size) for size, pad in around)])
        return padded, ranges


def for_each_pixel(site: Site, ranges: Tensor, pixels: int) -> Tensor:
    """The images' ranges, each repeated for so many rows of a product."""
    images = ranges.shape[0]
    if view := ranges[:, None].broadcast_to((images, pixels)).try_reshape((images * pixels,)):
        return view
    repeated = Tensor.empty((images, pixels), ranges.dtype)
    for name in ("scale", "zero_point"):
        site.copy(range_field(ranges, name, INT32)[:, None], range_field(repeated, name, INT32))
    return repeated.reshape((images * pixels,))


@dataclass(frozen=True)
class DynamicConv(DynamicWindows):
    op: Conv

    def lower(
        self, site: Site, x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None
    ) -> Tensor:
        conv = ConvOperands.of(self.op, x, weight, bias, residual)
        groups, channels, width = self.op.groups, weight.shape[-1], conv.axes[-1]
        # With no edges to meet, a whole row of taps is one run.
        run_pixels = width.kernel if groups == 1 and width.dilation == 1 else 1
        pixels = prod(axis.output for axis in conv.axes)
        matrix = (x.shape[0] * pixels, weight.shape[0])
        taps = prod(weight.shape[1:-1]) // run_pixels
        problem = GemmProblem(matrix[0], matrix[1] // groups, channels * run_pixels, taps)
        decision = site.select("dynamic.int8", problem)

        padding = [(axis.before, axis.after) for axis in conv.axes]
        codes, ranges = self.padded_codes(site, conv.x, padding, code_type(decision.kernel))
        axes = tuple(Axis(size, *axis[1:5]) for size, axis in zip(codes.shape[1:-1], conv.axes, strict=True))
        is_pointwise = all(axis.kernel == axis.stride == 1 for axis in axes)
        result, y = conv.output(site)
        self.product_of(
            site,
            decision,
            in_groups(codes.reshape((matrix[0], codes.shape[-1])) if is_pointwise else codes, groups),
            for_each_pixel(site, ranges, pixels),
            weight,
            bias,
            in_groups(y.reshape(matrix), groups),
            residual=conv.residual
            and in_groups(site.reshape(site.dense_rows(conv.residual), matrix), groups),
            gather=None if is_pointwise else gather_fields(axes, codes, run_pixels, channels),
        ).emit(site)
        return result
