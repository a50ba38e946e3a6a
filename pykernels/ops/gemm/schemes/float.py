"""Products of floats, by whichever flavor of gemm suits them best."""

from contextlib import suppress

from pykernels.ir import F32, Op, flavor
from pykernels.lowering import Site
from pykernels.native.cpu import Cpu
from pykernels.ops.gemm.contract import GemmProblem
from pykernels.ops.gemm.op import Product
from pykernels.ops.gemm.packing import pack_bias, pack_panels
from pykernels.ops.gemm.schemes.scheme import Images, Scheme
from pykernels.ops.gemm.step import Panels
from pykernels.ops.window.geometry import Axis
from pykernels.plan import Tensor, divides, typical
from pykernels.registry import Decision, Declined, Kernel, Registry, kept_by_registry, select

NO_BF16 = "stays f32: this CPU has no bf16 dot products"
MOST_PAIRED_COLUMNS = 128
TYPICAL_ROWS = 16  # a tile that suits so few rows is nearly as good for many


def select_gemm(site: Site, weight: Tensor, problem: GemmProblem, may_round: bool = True) -> Decision:
    """The best kernel for a weight of [N, *depth], which `pack_panels` then packs for it."""
    contracts = [f"gemm.{flavor(weight.dtype)}"]
    if weight.dtype == F32 and (weight.has_contents or divides(2, weight.shape[-1])):
        contracts += ["gemm.f32_pairs"] if typical(problem.n) <= MOST_PAIRED_COLUMNS else []
        contracts += ["gemm.bf16"] if may_round and site.options.precision == "bf16" else []
    question = (site.registry, tuple(contracts), site.cpu, site.options.kernel)
    decision = _select_among(*question, typical(problem))
    if weight.ndim == 2 and weight.is_constant and weight.nbytes > site.cpu.l2 // 2 and not decision.forced:
        decision = _with_layout(
            decision, _select_among(*question, GemmProblem(TYPICAL_ROWS, *weight.shape)).kernel
        )
    if "gemm.bf16" in contracts and not any(kernel.flavor == "bf16" for kernel, _ in decision.ranked):
        site.record.note_once(NO_BF16)
    return site.adopt(decision, problem)


@kept_by_registry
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


class FloatScheme(Scheme):
    form = Product

    def select(self, weight: Tensor, problem: GemmProblem, in_runs: bool = False) -> float:
        if weight.dtype.kind != "f":
            raise Declined("needs floats")
        self.decision = select_gemm(self.site, weight, problem, may_round=weight.is_constant)
        return self.decision.cycles

    def rows(self, x: Tensor) -> Tensor:
        return self.site.dense_rows(x)

    def images(self, x: Tensor, axes: tuple[Axis, ...], in_runs: bool) -> Images:
        return Images(self.site.dense(x) if in_runs else self.rows(x), axes)

    def pack(self, weight: Tensor, batch_rank: int) -> Panels:
        site, kernel = self.site, self.decision.kernel
        bias = pack_bias(site, self.bias, weight.shape[: batch_rank + 1], kernel.traits["columns"])
        return Panels(pack_panels(site, weight, kernel, batch_rank), bias)

    def part(self, op: Product, copies: int) -> Op:
        return op
