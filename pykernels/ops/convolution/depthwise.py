"""Convolution with one input channel per group, or with very few."""

from math import prod

import numpy as np

from pykernels.ir import F32, flavor
from pykernels.lowering import Algorithm, Cast, Site
from pykernels.native.memory import Array, ceil_div
from pykernels.ops.convolution.op import Conv, ConvOperands
from pykernels.ops.gemm.packing import repack
from pykernels.ops.window.step import WindowProblem, emit_window
from pykernels.plan import Tensor, typical
from pykernels.registry import Declined


def pack_depthwise(site: Site, weight: Tensor, bias: Tensor | None, lanes: int) -> Tensor:
    """[blocks, 1 + taps, lanes] of f32: each block of channels has its bias, then its taps."""
    channels, taps = weight.shape[0], prod(weight.shape[1:])
    blocks = ceil_div(channels, lanes)
    if weight.is_constant and (bias is None or bias.is_constant):

        def fill(packed: Array) -> None:
            table = np.zeros((blocks * lanes, 1 + taps), F32)
            table[:channels, 0], table[:channels, 1:] = (
                bias.array if bias else 0,
                weight.array.reshape(channels, taps),
            )
            packed[...] = table.reshape(blocks, lanes, 1 + taps).transpose(0, 2, 1)

        return site.packed(weight, ("depthwise", site.digest(bias)), (blocks, 1 + taps, lanes), F32, fill)
    table = site.copy(Tensor.constant(np.zeros((), F32)), Tensor.empty((blocks * lanes, 1 + taps), F32))
    for part, place in (
        (bias, table[:channels, 0]),
        (site.reshape(weight, (channels, taps)), table[:channels, 1:]),
    ):
        if part:
            site.copy(part if part.dtype == F32 else site.lower(Cast(F32), part), place)
    return site.dense(table.reshape((blocks, lanes, 1 + taps)).transpose((0, 2, 1)))


def repeat_channels(site: Site, x: Tensor, channels: int) -> Tensor:
    """Channels-last `x` with contiguous channels, each repeated to make `channels` in all."""
    if x.shape[-1] == channels:
        return site.dense_rows(x)
    repeated = site.copy(x[..., None], Tensor.empty((*x.shape, channels // x.shape[-1]), x.dtype))
    return repeated.reshape((*x.shape[:-1], channels))


class Depthwise(Algorithm):
    op = Conv
    name = "depthwise"

    def __init__(self, site: Site, op: Conv, *inputs: Tensor) -> None:
        self.site, self.conv = site, ConvOperands.of(op, *inputs)
        x, weight = self.conv.x, self.conv.weight
        if weight.shape[-1] != 1 or self.conv.residual:
            raise Declined("needs one input channel per group, and no residual")
        self.decision = site.select(
            f"depthwise.{flavor(x.dtype)}", WindowProblem.of(self.conv.axes, x.shape[0], weight.shape[0])
        )
        multiplier = weight.shape[0] // x.shape[-1]
        self.cycles = self.decision.cycles + (typical(x.size) * multiplier if multiplier > 1 else 0)

    def emit(self) -> Tensor:
        site, (op, x, weight, bias, _, axes), kernel = self.site, self.conv, self.decision.kernel
        weights = repack(site, pack_depthwise(site, weight, bias, kernel.traits["lanes"]), kernel)
        x = repeat_channels(site, x, weight.shape[0])
        result, y = self.conv.output(site)
        emit_window(site, self.decision, axes, x, y, op.epilogue, weights=weights)
        return result


class SmallGroups(Algorithm):
    """Several groups share a vector, where a matrix product for each would leave most lanes empty."""

    op = Conv
    name = "small_groups"

    def __init__(self, site: Site, op: Conv, *inputs: Tensor) -> None:
        self.site, self.conv = site, ConvOperands.of(op, *inputs)
        x, weight = self.conv.x, self.conv.weight
        self.group = weight.shape[-1]
        if op.groups == 1 or self.group not in (2, 4, 8) or weight.shape[0] != x.shape[-1]:
            raise Declined("needs groups of 2, 4 or 8 channels on both sides")
        if not weight.has_contents or self.conv.residual:
            raise Declined("needs constant weights, and no residual")
        self.decision = site.select(
            f"grouped.{flavor(x.dtype)}", WindowProblem.of(self.conv.axes, x.shape[0], weight.shape[0])
        )
        if self.decision.kernel.traits["lanes"] < self.group:
            raise Declined("a group is wider than a vector")
        self.cycles = self.group * self.decision.cycles

    def emit(self) -> Tensor:
        site, (op, x, weight, bias, _, axes) = self.site, self.conv
        turned = site.derived(weight, "turned", lambda: Tensor.constant(by_turn(weight.array)))
        weights, x = (
            pack_depthwise(site, turned, bias, self.decision.kernel.traits["lanes"]),
            site.dense_rows(x),
        )
        result, y = self.conv.output(site)
        emit_window(site, self.decision, axes, x, y, op.epilogue, weights=weights, group=self.group)
        return result


def by_turn(weight: Array) -> Array:
    """[C, *kernel, group] as [C, group, *kernel], where entry i of channel c weighs input channel c ^ i."""
    channels, turns = np.arange(len(weight))[:, None], np.arange(weight.shape[-1])
    return np.ascontiguousarray(weight[channels, ..., (channels ^ turns) % len(turns)])
