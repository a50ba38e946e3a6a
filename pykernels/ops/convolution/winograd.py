"""3x3 convolution by Winograd's method, which needs up to four times fewer multiplications."""

from math import prod
from typing import ClassVar

from pykernels.ops.convolution.by_gemm import GemmConvolution
from pykernels.ops.gemm.bilinear import Bilinear, Method
from pykernels.ops.gemm.contract import GemmProblem
from pykernels.ops.gemm.step import Product
from pykernels.plan.steps import Rows
from pykernels.registry.kernels import Contract
from pykernels.registry.selection import Declined

WINOGRAD = Contract("winograd", 1, "pykernels.testing.winograd:check_winograd")


class Winograd(GemmConvolution):
    tile: ClassVar[int]
    stride: ClassVar[int] = 1

    def check(self) -> None:
        geometry = [(axis.kernel, axis.stride, axis.dilation) for axis in self.conv.axes]
        if geometry != [(3, self.stride, 1)] * 2 or self.conv.op.groups > 1:
            raise Declined(f"needs a 3x3 kernel, stride {self.stride}, no dilation and one group")

    def choose(self, problem: GemmProblem) -> None:
        span = (self.tile - 1) * self.stride + 3
        tiles = self.conv.x.shape[0] * prod(-(-axis.output // self.tile) for axis in self.conv.axes)
        method = Method("winograd", self.tile, span, side=3, positions=span**2, may_round=self.tile == 2)
        self.bilinear = Bilinear(self.site, method, self.conv.weight, problem, tiles, problem.n, problem.k)
        self.decision, self.cycles = self.bilinear.decision, self.bilinear.cycles

    def emit_product(self, product: Product, rows: Rows | None) -> None:
        self.bilinear.emit(product, product.weights.shape[0])


class LargeWinograd(Winograd):
    name = "winograd_4x4"
    tile = 4


class SmallWinograd(Winograd):
    """Saves less arithmetic, but its weights are less than half the size."""

    name = "winograd_2x2"
    tile = 2


class StridedWinograd(Winograd):
    name = "winograd_stride_2"
    tile = stride = 2
