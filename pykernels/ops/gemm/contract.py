"""The gemm contract and its cost model."""

from typing import NamedTuple

from pykernels.native.cpu import Cpu
from pykernels.registry.kernels import Contract, Kernel

MULTIPLY_ADD_LATENCY = 4
L2_BYTES_PER_CYCLE = 32


class GemmProblem(NamedTuple):
    m: int
    n: int
    k: int  # per tap
    taps: int = 1


def gemm_cycles(kernel: Kernel, problem: GemmProblem, cpu: Cpu) -> float:
    """Two multiply-adds and two loads issue per cycle.

    Optional traits: `step` elements of depth per multiply-add, which takes `instructions`.
    """
    traits = kernel.traits
    vectors, steps = traits["columns"] // traits["lanes"], -(-problem.k // traits.get("step", 1))

    def tile(rows: int) -> float:
        multiply_adds, loads = rows * vectors * traits.get("instructions", 1), rows + vectors
        weight_cycles = 4 * traits["columns"] / L2_BYTES_PER_CYCLE
        per_step = max(multiply_adds / 2, loads / 2, MULTIPLY_ADD_LATENCY, weight_cycles) + 0.02 * loads
        return problem.taps * (steps * per_step + rows) + rows * vectors + 10

    whole, rest = divmod(problem.m, traits["rows"])
    return -(-problem.n // traits["columns"]) * (whole * tile(traits["rows"]) + (tile(rest) if rest else 0))


GEMM = Contract("gemm", 1, "pykernels.testing.gemm:check_gemm", gemm_cycles)
