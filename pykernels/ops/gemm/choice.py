"""Picks among the flavors of gemm that can compute a float product."""

from contextlib import suppress

from pykernels.graph.arrays import F32
from pykernels.graph.site import Site
from pykernels.ops.checks import flavor
from pykernels.ops.gemm.contract import GemmProblem
from pykernels.plan.tensor import Tensor
from pykernels.registry.selection import Decision, Declined

NO_BF16 = "stays f32: this CPU has no bf16 dot products"


def select_gemm(site: Site, weight: Tensor, problem: GemmProblem, may_round: bool = True) -> Decision:
    """The best kernel for a weight of [N, *depth], which `pack_panels` then packs for it.

    If it `may_round` to bf16, the caller passes its activations through `as_operand`.
    """
    contracts = [f"gemm.{flavor(weight.dtype)}"]
    if weight.dtype == F32 and (weight.buffer.data is not None or weight.shape[-1] % 2 == 0):
        contracts.append("gemm.f32_pairs")
        if may_round and site.options.precision == "bf16":
            contracts.append("gemm.bf16")
    decisions = [site.select(contracts[0], problem)]
    for contract in contracts[1:]:
        with suppress(Declined):
            decisions.append(site.select(contract, problem))
    best = min(
        decisions,
        key=lambda decision: (
            not decision.forced,
            -decision.kernel.traits.get("priority", 0),
            decision.cycles,
        ),
    )
    if contracts[-1] == "gemm.bf16" != decisions[-1].contract and NO_BF16 not in site.record.notes:
        site.note(NO_BF16)
    ranked = sorted((pair for decision in decisions for pair in decision.ranked), key=lambda pair: pair[1])
    site.record.decisions[-len(decisions) :] = [best := best._replace(ranked=tuple(ranked))]
    return best
