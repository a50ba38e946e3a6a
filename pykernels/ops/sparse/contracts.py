"""The sparse and planes contracts, and how a sparse product is tiled."""

from functools import lru_cache
from typing import NamedTuple

from pykernels.native.cpu import Cpu
from pykernels.ops.sparse.pattern import BLOCKS, Pattern
from pykernels.registry.kernels import Contract, Kernel

L1_SHARE = 0.85  # the rest is for the weights and the sums that stream past
L2_BYTES_PER_CYCLE = 52
CYCLES_PER_ROW = 4
MAX_PART_DEPTH = 2**16  # indices have 16 bits


class SparseProblem(NamedTuple):
    pattern: Pattern
    pixels: int


class PlanesProblem(NamedTuple):
    size: int
    stride: int


class Tiling(NamedTuple):
    cycles: float
    strip_vectors: int
    depth_parts: int
    strip_cycles: float  # what one more strip costs, beyond its pixels


@lru_cache(maxsize=4096)
def tiling(kernel: Kernel, problem: SparseProblem, cpu: Cpu) -> Tiling:
    """Wide strips spread each weight's broadcast further, but fewer of their channels fit in L1."""
    block, lanes, pattern = kernel.traits["block"], kernel.traits["lanes"], problem.pattern
    entries, rows = pattern.entries[BLOCKS.index(block)], -(-pattern.outputs // block)
    vectors = -(-problem.pixels // lanes)

    def estimate(widest: int, stays_in_l1: bool) -> Tiling:
        strips = -(-vectors // widest)
        width, strip_bytes = vectors / strips, 4 * lanes * -(-vectors // strips)
        parts = -int(-pattern.depth * strip_bytes // (L1_SHARE * cpu.l1)) if stays_in_l1 else 1
        parts = max(parts, -(-pattern.depth // MAX_PART_DEPTH))
        fetch = 4 * lanes * width / L2_BYTES_PER_CYCLE
        issue = max(0.55 * width + 0.7, 0.55 * block * width, 1.25 * block) + (block == 2) * 0.25 * width
        per_entry = max(issue, 0 if stays_in_l1 else fetch)
        per_row = CYCLES_PER_ROW + block * fetch
        cycles = strips * (entries * per_entry + rows * parts * per_row + pattern.depth * fetch)
        return Tiling(cycles, widest, parts, entries * block / 2 + rows * parts * CYCLES_PER_ROW)

    widths = range(1, kernel.traits["strip"] // lanes + 1)
    return min(estimate(widest, stays_in_l1) for widest in widths for stays_in_l1 in (True, False))


SPARSE = Contract(
    "sparse", 1, "pykernels.testing.sparse:check_sparse", lambda *question: tiling(*question).cycles
)
PLANES = Contract("planes", 1, "pykernels.testing.sparse:check_planes")
