"""3x3 convolution by Winograd's method, which needs up to four times fewer multiplications."""

from math import prod
from typing import ClassVar, NamedTuple

import numpy as np

from pykernels.graph.arrays import F32
from pykernels.graph.site import Site
from pykernels.native.library import core
from pykernels.native.memory import ALIGNMENT, round_up
from pykernels.ops.convolution.by_gemm import GemmConvolution
from pykernels.ops.gemm.choice import select_gemm
from pykernels.ops.gemm.contract import GemmProblem
from pykernels.ops.gemm.step import Product
from pykernels.plan.steps import Rows
from pykernels.plan.tensor import Tensor
from pykernels.registry.kernels import Contract, Kernel
from pykernels.registry.selection import Declined

WINOGRAD = Contract("winograd", 1, "pykernels.testing.winograd:check_winograd")
CONVOLVE, TRANSFORM_WEIGHTS = core.driver("winograd"), core.driver("winograd_weights")

LEAST_BLOCK, LARGEST_BLOCK = 16, 48  # tiles that share one pass over the weights
BLOCK_SHARE = 0.5  # of the L2 cache, for a block's transformed inputs and products
TRANSFORM_CYCLES = 3.5  # per vector of each position
MEMORY_BYTES_PER_CYCLE = 9


class WinogradProblem(NamedTuple):
    tile: int


def _odd_lines(size: int) -> int:
    """Rounds a stride up to an odd number of cache lines, so that its multiples use every cache set."""
    return round_up(size) | ALIGNMENT


class Winograd(GemmConvolution):
    tile: ClassVar[int]

    def check(self) -> None:
        op, x, weight, _, _, axes = self.conv
        if [(axis.kernel, axis.stride, axis.dilation) for axis in axes] != [(3, 1, 1)] * 2 or op.groups > 1:
            raise Declined("needs a 3x3 kernel, stride 1, no dilation and one group")
        if x.dtype != F32 or not weight.is_constant or not weight.size:
            raise Declined("needs constant f32 weights")

    def choose(self, direct: GemmProblem) -> None:
        site, n, k, positions = self.site, direct.n, direct.k, (self.tile + 2) ** 2
        self.tiles = self.conv.x.shape[0] * prod(-(-axis.output // self.tile) for axis in self.conv.axes)
        fitting = int(BLOCK_SHARE * site.cpu.l2) // (4 * positions * (k + min(n, 64)))
        self.blocks = -(-self.tiles // min(max(fitting, LEAST_BLOCK), LARGEST_BLOCK))
        product = select_gemm(
            site, self.conv.weight, GemmProblem(-(-self.tiles // self.blocks), n, k), may_round=False
        )
        if product.kernel.packer or {"m", "taps"} & product.kernel.traits.keys():
            raise Declined(f"kernel {product.kernel.name} is too specialized to redo non-finite tiles")
        self.decision = product._replace(problem=direct)
        self.transforms = {
            part: site.kernel(f"winograd.{part}", WinogradProblem(self.tile))
            for part in ("input", "output", "weights")
        }
        lanes = self.transforms["input"].traits["lanes"]
        vectors = self.tiles * positions * (-(-k // lanes) + -(-n // lanes) + 1)
        fetching = 4 * positions * n * k / MEMORY_BYTES_PER_CYCLE
        self.cycles = (
            max(self.blocks * positions * product.cycles, fetching)
            + fetching / 4
            + vectors * TRANSFORM_CYCLES
        )

    def _transformed(self, taps: Tensor, kernel: Kernel) -> Tensor:
        panels, positions, size = taps.shape[0], (self.tile + 2) ** 2, taps[0, 0, 0].size

        def build(site: Site, target: Tensor) -> None:
            args = {
                "kernel": kernel,
                "taps": taps,
                "positions": target,
                "bytes": 4 * size,
                "position_count": positions,
            }
            site.step(TRANSFORM_WEIGHTS, args, panels, target.size / 4)

        return self.site.prepared(taps, "winograd", (panels, positions, size), build)

    def emit_product(self, product: Product, rows: Rows | None) -> None:
        site, kernel, (m, n, k, taps) = self.site, self.decision.kernel, self.decision.problem
        direct, direct_scratch = product.arguments(site)
        weights = self._transformed(product.weights, self.transforms["weights"])
        (panels, positions, _), width = weights.shape, kernel.traits["columns"]
        # Threads take whole blocks where there are enough, and otherwise share a block's panels.
        blocks = min(round_up(self.blocks, site.threads), self.tiles) if self.blocks > 1 or panels == 1 else 1
        most = -(-self.tiles // blocks)
        input_stride, product_stride = _odd_lines(4 * k), round_up(4 * width)
        input_position, product_position = _odd_lines(most * input_stride), _odd_lines(most * product_stride)
        direct_offset = positions * (input_position + product_position)
        args = {
            "direct": direct,
            "input": self.transforms["input"],
            "output": self.transforms["output"],
            "product": kernel,
            "tile": self.tile,
            "tiles": self.tiles,
            "blocks": blocks,
            "weights": weights,
            "weight_bytes": weights.strides[1],
            "panel_columns": width,
            "tile_rows": kernel.traits["rows"],
            "zeros": Tensor.constant(np.zeros(width, F32)),
            "input_tile_stride": input_stride,
            "input_position_stride": input_position,
            "product_offset": positions * input_position,
            "product_tile_stride": product_stride,
            "product_position_stride": product_position,
            "direct_offset": direct_offset,
        }
        site.step(
            CONVOLVE,
            args,
            blocks * panels,
            self.cycles,
            flops=2 * m * n * k * taps,
            scratch=direct_offset + direct_scratch,
        )


class SmallWinograd(Winograd):
    """Saves less arithmetic, but its weights are less than half the size."""

    name = "winograd_2x2"
    tile = 2


class LargeWinograd(Winograd):
    name = "winograd_4x4"
    tile = 4
