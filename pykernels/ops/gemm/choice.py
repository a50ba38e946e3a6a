"""Picks among the flavors of gemm that can compute a float product."""

from contextlib import suppress
from functools import lru_cache

from pykernels.graph.arrays import F32
from pykernels.graph.site import Site
from pykernels.native.cpu import Cpu
from pykernels.ops.checks import flavor
from pykernels.ops.gemm.contract import GemmProblem
from pykernels.plan.tensor import Tensor
from pykernels.registry.kernels import Kernel
from pykernels.registry.plugins import Registry
from pykernels.registry.selection import Decision, Declined, select

NO_BF16 = "stays f32: this CPU has no bf16 dot products"
MOST_PAIRED_COLUMNS = 128
TYPICAL_ROWS = 16  # a tile that suits so few rows is nearly as good for many


def select_gemm(site: Site, weight: Tensor, problem: GemmProblem, may_round: bool = True) -> Decision:
    """The best kernel for a weight of [N, *depth], which `pack_panels` then packs for it."""
    contracts = [f"gemm.{flavor(weight.dtype)}"]
    if weight.dtype == F32 and (weight.buffer.data is not None or weight.shape[-1] % 2 == 0):
        contracts += ["gemm.f32_pairs"] if problem.n <= MOST_PAIRED_COLUMNS else []
        contracts += ["gemm.bf16"] if may_round and site.options.precision == "bf16" else []
    question = (site.registry, tuple(contracts), site.cpu, site.options.kernel)
    decision = _select_among(*question, problem)
    if weight.ndim == 2 and weight.is_constant and weight.nbytes > site.cpu.l2 // 2 and not decision.forced:
        decision = _with_layout(
            decision, _select_among(*question, GemmProblem(TYPICAL_ROWS, *weight.shape)).kernel
        )
    if "gemm.bf16" in contracts and not any(kernel.flavor == "bf16" for kernel, _ in decision.ranked):
        site.record.notes += [NO_BF16] * (NO_BF16 not in site.record.notes)
    site.record.decisions.append(decision)
    return decision


@lru_cache(maxsize=4096)
def _select_among(
    registry: Registry, contracts: tuple[str, ...], cpu: Cpu, forced: str | None, problem: GemmProblem
) -> Decision:
    decisions = [select(registry, contracts[0], problem, cpu, forced)]
    for contract in contracts[1:]:
        with suppress(Declined):
            decisions.append(select(registry, contract, problem, cpu, forced))
    best = min(decisions, key=lambda one: (not one.forced, -one.kernel.traits.get("priority", 0), one.cycles))
    return best._replace(
        ranked=tuple(sorted((pair for one in decisions for pair in one.ranked), key=lambda pair: pair[1]))
    )


def _with_layout(decision: Decision, typical: Kernel) -> Decision:
    """A large linear layer meets many row counts. One layout for all of them saves packing it again."""
    layout = (typical.contract, typical.isa, typical.traits["columns"])
    same = [
        pair
        for pair in decision.ranked
        if (pair[0].contract, pair[0].isa, pair[0].traits["columns"]) == layout
    ]
    if not same or decision.kernel.traits.get("priority"):
        return decision
    others = [
        (pair[0], "would need the weights packed a second way")
        for pair in decision.ranked
        if pair not in same and pair[1] <= same[0][1]
    ]
    ranked = tuple(pair for pair in decision.ranked if pair in same or pair[1] > same[0][1])
    return decision._replace(
        contract=typical.contract,
        kernel=same[0][0],
        cycles=same[0][1],
        ranked=ranked,
        excluded=(*others, *decision.excluded),
    )
