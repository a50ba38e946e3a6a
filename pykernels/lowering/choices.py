"""Chooses among a node's algorithms, and among the kernels that its little cores could use."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from pykernels.ir import Options, cpu_key
from pykernels.lowering.algorithms import Algorithm
from pykernels.lowering.builder import NodeRecord
from pykernels.native.cpu import Cpu
from pykernels.registry import Declined, Kernel


def tuned_options(options: Options, cpu: Cpu, record: NodeRecord) -> Options:
    """A node's hint acts as its own `algorithm` and `kernel` options, unless the caller gave either."""
    if options.algorithm or options.kernel or not options.tuning:
        return options
    if not (hint := options.tuning.find(cpu_key(cpu), record.key)):
        return options
    record.note_once(f"the tuning file asks for {' with '.join(filter(None, (hint.algorithm, hint.kernel)))}")
    return replace(options, algorithm=hint.algorithm, kernel=hint.kernel)


def choose_algorithm(
    candidates: Iterable[type[Algorithm]], arguments: Sequence[Any], record: NodeRecord, forced: str | None
) -> Algorithm | None:
    """The cheapest algorithm that applies, or None. The reasons go into the record."""
    earlier, offers = record.decisions, []
    for candidate in candidates:
        record.decisions = []
        try:
            offers.append((candidate(*arguments), record.decisions))
        except Declined as reason:
            record.rejected.append((candidate.name, str(reason)))
    record.decisions = earlier
    if not offers:
        return None

    def is_forced(offer: tuple[Algorithm, list[Any]]) -> int:
        return 2 * (offer[0].name == forced) + any(decision.forced for decision in offer[1])

    best, *others = sorted(offers, key=lambda offer: (-is_forced(offer), offer[0].cycles))
    for other in others:
        ratio = other[0].cycles / max(best[0].cycles, 1)
        is_overruled = is_forced(best) > is_forced(other)
        why = "another was asked for" if is_overruled else f"estimated {ratio:.2f}x the time"
        record.rejected.append((other[0].name, why))
    record.algorithm = record.algorithm or type(best[0])
    record.decisions += best[1]
    return best[0]


def _packed_layout(kernel: Kernel) -> Hashable:
    traits = ("lanes", "columns", "step", "block", "signed_input")
    return kernel.contract, kernel.packer, *map(kernel.traits.get, traits)


def little_kernels(record: NodeRecord) -> dict[Kernel, Kernel]:
    """A variant with the trait `little` stands in for a chosen kernel whose packed layout it shares."""
    found: dict[Kernel, Kernel] = {}
    for chosen, other in ((each.kernel, other) for each in record.decisions for other, _ in each.ranked):
        is_stand_in = other.traits.get("little") and _packed_layout(other) == _packed_layout(chosen)
        if is_stand_in and chosen not in (other, *found):
            found[chosen] = other
            record.note_once(f"little cores use {other.name}")
    return found
