"""The contracts of kernels on codes."""

from pykernels.native.cpu import Cpu
from pykernels.ops.gemm.contract import gemm_cycles
from pykernels.ops.window.step import WindowProblem
from pykernels.registry.kernels import Contract, Kernel


def depthwise_cycles(kernel: Kernel, problem: WindowProblem, cpu: Cpu) -> float:
    """A kernel for one geometry interleaves each input once, where the general one does so for every tap."""
    traits = kernel.traits
    per_tap = (0.15 * problem.stride_width if "kernel_width" in traits else 0.6) * traits["instructions"]
    vectors = 2 * -(-problem.channels // traits["block"])
    return problem.output_height * problem.output_width * vectors * (problem.taps * per_tap + 1.5)


def pool_cycles(kernel: Kernel, problem: WindowProblem, cpu: Cpu) -> float:
    vectors = -(-problem.channels // (4 * kernel.traits["lanes"]))
    per_tap = 0.7 if "kernel_width" in kernel.traits else 1.5
    return problem.output_height * problem.output_width * (vectors * (problem.taps * per_tap + 2) + 4)


CODES = Contract("codes", 1, "pykernels.testing.codes:check_codes")
GEMM = Contract("gemm.int8", 1, "pykernels.testing.int8:check_gemm", gemm_cycles)
DEPTHWISE = Contract("depthwise.int8", 1, "pykernels.testing.int8:check_depthwise", depthwise_cycles)
POOL = Contract("pool.*_codes", 1, "pykernels.testing.int8:check_pool", pool_cycles)
