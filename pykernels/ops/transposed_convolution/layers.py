"""The public transposed convolution classes."""

from typing import Any

from pykernels.ir import is_channels_first, whole_number, whole_numbers
from pykernels.ops.convolution.layers import WindowedLayer
from pykernels.ops.transposed_convolution.op import ConvTranspose
from pykernels.ops.unary.epilogue import Epilogue
from pykernels.ops.window.geometry import Window


class TransposedConvolution(WindowedLayer):
    def __init__(
        self,
        weight: Any,
        bias: Any = None,
        *,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        activation: Any = None,
        layout: str = "nhwc",
        **options: Any,
    ) -> None:
        name, rank = type(self).__name__, len(self.kernel_axes)
        op = ConvTranspose(
            Window.parse(name, rank, stride, dilation, padding),
            whole_number(groups, f"{name}: groups", 1),
            is_channels_first(layout, name),
            whole_numbers(output_padding, f"{name}: output_padding", 0, rank),
            epilogue=Epilogue.parse(activation, name),
        )
        super().__init__(op, weight, bias, options)


class ConvTranspose1d(TransposedConvolution):
    """For [N, W, C] and a weight of [O, KW, I/groups]. The parameters are those of ConvTranspose2d."""

    kernel_axes = ("KW",)


class ConvTranspose2d(TransposedConvolution):
    """Transposed convolution of [N, H, W, C] by a weight of [O, KH, KW, I/groups].

    `padding` crops the output, and "same" makes it `stride` times the input. `output_padding` extends its
    bottom and right. The other parameters are those of Conv2d.
    """

    kernel_axes = ("KH", "KW")


class ConvTranspose3d(TransposedConvolution):
    """For [N, D, H, W, C] and a weight of [O, KD, KH, KW, I/groups]. Otherwise as ConvTranspose2d."""

    kernel_axes = ("KD", "KH", "KW")
