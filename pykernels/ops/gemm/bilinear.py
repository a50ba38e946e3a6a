"""What Winograd's and Strassen's methods share: fewer, smaller products between two transforms."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pykernels.graph.arrays import F32
from pykernels.graph.site import Site
from pykernels.native.library import core
from pykernels.native.memory import ALIGNMENT, round_up
from pykernels.ops.gemm import bf16
from pykernels.ops.gemm.choice import select_gemm
from pykernels.ops.gemm.contract import GemmProblem
from pykernels.ops.gemm.packing import pack_panels
from pykernels.ops.gemm.step import Product
from pykernels.plan.tensor import Tensor
from pykernels.registry.selection import Declined

TRANSFORM_WEIGHTS = core.driver("bilinear_weights")

LEAST_BLOCK, LARGEST_BLOCK = 16, 64  # tiles that share one pass over the weights
BLOCK_SHARE = 0.5  # of the L2 cache, for a block's transformed inputs and products
TRANSFORM_CYCLES = 3.5  # per vector of each position
MEMORY_BYTES_PER_CYCLE = 9


class Method(NamedTuple):
    family: str  # of its transform kernels, and also its driver
    tile: int  # the side of a tile of outputs
    span: int  # the side of the inputs that a tile reads
    side: int  # the side of the weights that it reads
    positions: int
    may_round: bool = False  # whether its transforms are mild enough for bf16 products


def _odd_lines(size: int) -> int:
    """Rounds a stride up to an odd number of cache lines, so that its multiples use every cache set."""
    return round_up(size) | ALIGNMENT


class Bilinear:
    """For each of `tiles`, one product of `k` by `n` per position. `decision` is for the direct method, which
    uses the same kernel to redo the tiles that the output transform rejects."""

    def __init__(
        self, site: Site, method: Method, weight: Tensor, direct: GemmProblem, tiles: int, n: int, k: int
    ) -> None:
        if weight.dtype != F32 or not weight.is_constant or not tiles * n * k:
            raise Declined("needs constant f32 weights")
        self.site, self.method, self.tiles, self.k, self.weight = site, method, tiles, k, weight
        fitting = int(BLOCK_SHARE * site.cpu.l2) // (4 * method.positions * (k + min(n, 64)))
        self.blocks = -(-tiles // min(max(fitting, LEAST_BLOCK), LARGEST_BLOCK))
        product = select_gemm(site, weight, GemmProblem(-(-tiles // self.blocks), n, k), method.may_round)
        if product.kernel.packer or {"m", "n", "k", "taps"} & product.kernel.traits.keys():
            raise Declined(f"kernel {product.kernel.name} is too specialized to redo tiles directly")
        self.decision = product._replace(problem=direct)
        self.transforms = {
            part: site.kernel(f"{method.family}.{part}", method) for part in ("input", "output", "weights")
        }
        lanes = self.transforms["input"].traits["lanes"]
        vectors = tiles * method.positions * (-(-k // lanes) + -(-n // lanes) + 1)
        multiplying = self.blocks * method.positions * product.cycles
        fetching = (
            (2 if product.kernel.flavor == "bf16" else 4) * method.positions * n * k / MEMORY_BYTES_PER_CYCLE
        )
        self.cycles = (
            max(multiplying, fetching)
            + min(multiplying, fetching) ** 2 / max(multiplying, fetching) / 4
            + vectors * TRANSFORM_CYCLES
        )

    def _transform_weights(self, taps: Tensor, panels: int) -> Tensor:
        method, kernel, traits = self.method, self.transforms["weights"], self.decision.kernel.traits
        weight, product = self.weight, self.decision.kernel
        size = round_up(self.k, traits.get("step", 1)) * traits["columns"]

        def build(site: Site, target: Tensor) -> None:
            if product.flavor != "bf16":
                transform(site, taps, target)
                return
            # Rounding comes once, after the transform. The f32 taps are not kept.
            exact = pack_panels(site, Tensor.constant(weight.array), replace(product, flavor="f32"))
            transform(site, exact, wide := Tensor.empty(target.shape, F32))
            bf16.narrow(site, wide, target)

        def transform(site: Site, taps: Tensor, target: Tensor) -> None:
            args = {
                "kernel": kernel,
                "taps": taps,
                "positions": target,
                "side": method.side,
                "bytes": 4 * size,
                "position_count": method.positions,
                "position_bytes": target.strides[1],
            }
            site.step(TRANSFORM_WEIGHTS, args, panels, target.size / 4)

        return self.site.prepared(taps, method, (panels, method.positions, round_up(size, 16)), build)

    def emit(self, product: Product, panels: int) -> None:
        site, method, kernel = self.site, self.method, self.decision.kernel
        direct, direct_scratch = product.arguments(site)
        weights, width = self._transform_weights(product.weights, panels), kernel.traits["columns"]
        # Threads take whole blocks where there are enough, and otherwise share a block's panels.
        blocks = min(round_up(self.blocks, site.threads), self.tiles) if self.blocks > 1 or panels == 1 else 1
        most = -(-self.tiles // blocks)
        input_stride, product_stride = _odd_lines(4 * self.k), round_up(4 * width)
        input_position, product_position = _odd_lines(most * input_stride), _odd_lines(most * product_stride)
        direct_offset = method.positions * (input_position + product_position)
        args = {
            "direct": direct,
            "input": self.transforms["input"],
            "output": self.transforms["output"],
            "product": kernel,
            "tile": method.tile,
            "span": method.span,
            "tiles": self.tiles,
            "blocks": blocks,
            "panels": panels,
            "positions": method.positions,
            "depth": self.k,
            "weights": weights,
            "weight_bytes": weights.strides[1],
            "zeros": Tensor.constant(np.zeros(width, F32)),
            "input_tile_stride": input_stride,
            "input_position_stride": input_position,
            "product_offset": method.positions * input_position,
            "product_tile_stride": product_stride,
            "product_position_stride": product_position,
            "direct_offset": direct_offset,
        }
        flops = 2 * int(np.prod(self.decision.problem))
        site.step(
            core.driver(method.family),
            args,
            blocks * panels,
            self.cycles,
            flops=flops,
            scratch=direct_offset + direct_scratch,
        )
