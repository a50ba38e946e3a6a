"""Splits a transposed convolution into plain convolutions that multiply no inserted zeros.

Along each axis, the outputs that are equal modulo the stride make a phase, and all see the same taps.
Nothing here depends on the element type.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import gcd, prod
from typing import NamedTuple

from pykernels.lowering import Site
from pykernels.native.memory import ceil_div
from pykernels.ops.convolution.op import Conv
from pykernels.ops.transposed_convolution.op import ConvTranspose
from pykernels.ops.window.geometry import Axis, Window
from pykernels.plan import Tensor, larger, smaller

MAX_JOINED_CHANNELS = 32  # with more, one phase fills a product's vectors alone


class Phases(NamedTuple):
    """Neighbouring phases of one axis that read the same inputs. Step u of phase p is the output at
    origin + u * stride + p, and its tap t reads input start + u + t * dilation."""

    axis: Axis
    number: int
    origin: int
    steps: int
    start: int
    dilation: int
    taps: int
    first_tap: int  # phase p takes tap t from first_tap + p - t * tap_spacing of the weight
    tap_spacing: int

    @property
    def end(self) -> int:
        return self.start + self.steps + (self.taps - 1) * self.dilation

    @property
    def inputs(self) -> slice | None:
        """Those that it reads. There may be none, which leaves the bias alone."""
        first, stop = larger(self.start, 0), smaller(self.end, self.axis.input)
        return slice(first, stop) if self.taps and first < stop else None

    def geometry(self) -> tuple[slice, int, int, int]:
        """The inputs, and the stride and the padding on each side of a convolution of them."""
        if not (inputs := self.inputs):
            return slice(0, 1), 2, 1, 0  # one output, which sees only padding
        return inputs, 1, inputs.start - self.start, self.end - inputs.stop

    def pieces(self) -> Iterator[tuple[slice, slice]]:
        """Blocks of (steps, phases) that together are the part of the output that padding leaves."""
        stride, last = self.axis.stride, self.steps - 1
        low, high = max(-self.origin, 0), min(self.axis.output - self.origin - last * stride, self.number)
        cuts = sorted((0, int(low > 0), last + (high == self.number), self.steps))
        for begin, end in itertools.pairwise(cuts):
            if begin < end:
                yield slice(begin, end), slice(low if begin == 0 else 0, high if end > last else self.number)


def split_axis(axis: Axis, joins: bool) -> list[Phases]:
    """The phases that have taps."""
    stride, dilation = axis.stride, axis.dilation
    if joins and dilation == 1 and axis.kernel % stride == 0:
        taps, (skipped, cut) = axis.kernel // stride, divmod(axis.before, stride)
        steps = ceil_div(axis.output + cut, stride)
        return [Phases(axis, stride, -cut, steps, skipped - taps + 1, 1, taps, axis.kernel - stride, stride)]
    taps_by_origin = defaultdict(list)
    for tap in range(axis.kernel):
        taps_by_origin[(tap * dilation - axis.before) % stride].append(tap)
    found, common = [], gcd(stride, dilation)
    input_spacing, tap_spacing = dilation // common, stride // common
    for origin, taps_seen in taps_by_origin.items():
        steps, last = max(ceil_div(axis.output - origin, stride), 0), taps_seen[-1]
        start = (origin + axis.before - last * dilation) // stride
        found.append(Phases(axis, 1, origin, steps, start, input_spacing, len(taps_seen), last, tap_spacing))
    return found


class SubConvolution(NamedTuple):
    """A channels-last convolution that computes some phases, each as a further set of output channels."""

    op: Conv
    x: Tensor
    weight: Tensor
    phases: tuple[Phases, ...]

    @property
    def copies(self) -> int:
        return prod(each.number for each in self.phases)

    def per_channel(self, site: Site, vector: Tensor) -> Tensor:
        """A bias, or the like, for this convolution's output channels."""
        return site.reshape(vector.broadcast_to((self.copies, *vector.shape)), (self.copies * vector.size,))

    def deliver(self, site: Site, result: Tensor, y: Tensor) -> None:
        """Copies the convolution's result to its places in the whole channels-last output."""
        phases = self.phases
        counts, steps = [each.number for each in phases], [each.steps for each in phases]
        shape = (y.shape[0], *steps, *counts, y.shape[-1])
        result = result.reshape((*result.shape[:-1], *counts, y.shape[-1])).broadcast_to(shape)
        strides = y.strides[1:-1]
        hops = [each.axis.stride * stride for each, stride in zip(phases, strides, strict=True)]
        shift = sum(each.origin * stride for each, stride in zip(phases, strides, strict=True))
        places = y.strided(shape, (y.strides[0], *hops, *strides, y.strides[-1]), shift)
        for pieces in itertools.product(*(each.pieces() for each in phases)):
            index = (slice(None), *itertools.chain(*zip(*pieces, strict=True)))
            site.copy(result[index], places[index])


def _weight_of(site: Site, weight: Tensor, phases: tuple[Phases, ...]) -> Tensor:
    strides = weight.strides[1:-1]
    counts, taps = [each.number for each in phases], [max(each.taps, 1) for each in phases]
    hops = [-each.tap_spacing * stride for each, stride in zip(phases, strides, strict=True)]
    shift = sum(each.first_tap * stride for each, stride in zip(phases, strides, strict=True))
    outputs, inputs = weight.shape[0], weight.shape[-1]
    view = weight.strided(
        (*counts, outputs, *taps, inputs), (*strides, weight.strides[0], *hops, weight.strides[-1]), shift
    )
    return site.reshape(view, (prod(counts) * outputs, *taps, inputs))


def split_axes(op: ConvTranspose, axes: Sequence[Axis], outputs: int) -> list[list[Phases]]:
    is_narrow = outputs <= MAX_JOINED_CHANNELS
    return [split_axis(axis, op.groups == 1 and (is_narrow or axis.kernel == axis.stride)) for axis in axes]


def sub_convolutions(site: Site, op: ConvTranspose, x: Tensor, weight: Tensor) -> Iterator[SubConvolution]:
    """`x` is channels-last. Convolve each, with its `per_channel` bias, and `deliver` the result."""
    x, axes = site.dense_rows(x), op.axes(x.shape[1:-1], weight.shape[1:-1])
    split = split_axes(op, axes, weight.shape[0])
    live = [[each for each in axis if each.steps and each.inputs] for axis in split]
    combinations = list(itertools.product(*live))
    covered = prod(sum(min(each.steps * each.number, each.axis.output) for each in axis) for axis in live)
    if covered < prod(axis.output for axis in axes):  # the bias goes everywhere first
        tapless = (Phases(axis._replace(stride=1), 1, 0, axis.output, 0, 1, 0, 0, 0) for axis in axes)
        combinations.insert(0, tuple(tapless))
    for phases in combinations:
        inputs, strides, before, after = zip(*(each.geometry() for each in phases), strict=True)
        window = Window(strides, tuple(each.dilation for each in phases), before + after)
        conv = Conv(window, op.groups, epilogue=op.epilogue)
        yield SubConvolution(conv, x[:, *inputs], _weight_of(site, weight, phases), phases)
