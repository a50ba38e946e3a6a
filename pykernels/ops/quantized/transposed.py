"""Transposed convolutions of codes."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from pykernels.graph.site import Site
from pykernels.ops.quantized.convolution import QuantizedConv
from pykernels.ops.quantized.product import Channels, QuantizedProduct
from pykernels.ops.transposed_convolution.op import ConvTranspose
from pykernels.ops.transposed_convolution.phases import sub_convolutions
from pykernels.plan.tensor import Tensor


@dataclass(frozen=True)
class QuantizedConvTranspose(QuantizedProduct):
    op: ConvTranspose

    def _repeated_channels(self, count: int) -> Channels:
        """For a sub-convolution that computes `count` phases side by side."""
        return Channels(
            *(x if x is None or x.size == 1 else np.tile(x, count) for x in vars(self.channels).values())
        )

    def lower(self, site: Site, x: Tensor, weight: Tensor, residual: None) -> Tensor:
        order = self.op.forward.order
        y = site.output(order, gaps=True)
        for part in sub_convolutions(site, self.op, x.transpose(order), weight):
            count = part.weight.shape[0] // weight.shape[0]
            channels = site.derived(weight, (self.channels, count), partial(self._repeated_channels, count))
            conv = QuantizedConv(part.op, self.source, channels, self.target, epilogue=self.epilogue)
            part.deliver(site, site.lower(conv, part.x, part.weight, None), y.transpose(order))
        return y
