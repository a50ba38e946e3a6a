"""The transposed convolution operator, in one to three spatial dimensions."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pykernels.errors import ArgumentError
from pykernels.native.memory import Array
from pykernels.ops.convolution.op import Conv
from pykernels.ops.gemm.op import Weighted
from pykernels.ops.window.geometry import Axis, Window, join_shape, split_shape
from pykernels.plan import Shape


@dataclass(frozen=True)
class ConvTranspose(Weighted):
    """Input i adds tap t of the weight to output i * stride + t * dilation - padding.

    The weight is [O, *kernel, I / groups] in either layout. Padding crops the output; "same" crops it to
    `sizes`, or else to the input's size times the stride.
    """

    window: Window
    groups: int = 1
    channels_first: bool = False
    output_padding: Shape | None = None
    sizes: Shape | None = None  # of the output, which override what the trailing padding would give

    def result_rank(self, ranks: Sequence[int | None]) -> int | None:
        return self.window.rank + 2

    @property
    def forward(self) -> Conv:
        """The convolution with the same parameters, which shares the layout and the weight's checks."""
        return Conv(self.window, self.groups, self.channels_first)

    @property
    def channel_axis(self) -> int:
        return self.forward.channel_axis

    def axes(self, inputs: Shape, kernel: Shape) -> tuple[Axis, ...]:
        window, axes = self.window, []
        for i, (size, taps) in enumerate(zip(inputs, kernel, strict=True)):
            stride, dilation = window.stride[i], window.dilation[i]
            full = (size - 1) * stride + (taps - 1) * dilation + 1
            full += self.output_padding[i] if self.output_padding else 0
            if isinstance(window.padding, str):
                output = self.sizes[i] if self.sizes else size * stride
                before = (max(full - output, 0) + (window.padding == "same_lower")) // 2
            else:
                before = window.padding[i]
                output = self.sizes[i] if self.sizes else full - before - window.padding[i + window.rank]
            if output < 1 and size:
                raise ArgumentError(
                    f"an input of size {inputs} gives no output with padding {window.padding}"
                )
            axes.append(Axis(size, output if size else 0, taps, stride, dilation, before))
        return tuple(axes)

    def output_shape(self, x: Shape, weight: Shape) -> Shape:
        self.forward.check_weight(weight)
        batch, sizes, channels = split_shape(x, self.window.rank, self.channels_first)
        if channels != weight[-1] * self.groups:
            raise ArgumentError(f"the input has shape {x}; expected {weight[-1] * self.groups} channels")
        outputs = [axis.output for axis in self.axes(sizes, weight[1:-1])]
        return join_shape(batch, outputs, weight[0], self.channels_first)

    def product(self, x: Array, weight: Array) -> Array:
        x = x.transpose(self.forward.order)
        axes, outputs = self.axes(x.shape[1:-1], weight.shape[1:-1]), len(weight) // self.groups
        room = [axis.before + axis.output + axis.input * axis.stride + axis.extent for axis in axes]
        y = np.zeros((len(x), *room, self.groups, outputs), x.dtype)
        grouped = x.reshape(*x.shape[:-1], self.groups, weight.shape[-1])
        for tap in itertools.product(*map(range, weight.shape[1:-1])):
            reached = [
                slice(t * axis.dilation, t * axis.dilation + axis.input * axis.stride, axis.stride)
                for t, axis in zip(tap, axes, strict=True)
            ]
            taps = np.moveaxis(weight, 0, -2)[tap].reshape(self.groups, outputs, weight.shape[-1])
            y[:, *reached] += np.einsum("...gi,goi->...go", grouped, taps, optimize=weight.shape[-1] > 1)
        y = y[:, *(slice(axis.before, axis.before + axis.output) for axis in axes)]
        return y.reshape(*y.shape[:-2], len(weight)).transpose(np.argsort(self.forward.order))
