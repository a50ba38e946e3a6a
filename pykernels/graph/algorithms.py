"""Algorithms: rival ways to lower one operator, chosen by estimated cost."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar

from pykernels.graph.op import Op
from pykernels.plan.tensor import Tensor
from pykernels.registry.plugins import Registry
from pykernels.registry.selection import Declined

if TYPE_CHECKING:
    from pykernels.graph.site import NodeRecord, Site


class Algorithm:
    """`__init__(site, op, *inputs)` picks kernels and sets `cycles`, or raises Declined. It adds no steps."""

    op: ClassVar[type[Op]]
    name: ClassVar[str]
    key: ClassVar[str]
    cycles: float

    def __init_subclass__(cls) -> None:
        is_concrete = "name" in vars(cls)
        cls.key = f"{cls.op.name}/{cls.name}" if is_concrete else f"{cls.__module__}.{cls.__name__}"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError

    def emit(self) -> Any:
        """Adds the steps, and returns the output tensor or tensors."""
        raise NotImplementedError


@cache
def algorithms_by_op(registry: Registry) -> dict[type[Op], list[type[Algorithm]]]:
    table = defaultdict(list)
    for item in registry.items("operators"):
        if issubclass(item, Algorithm) and "name" in vars(item):
            table[item.op].append(item)
    return {op: sorted(algorithms, key=lambda algorithm: algorithm.name) for op, algorithms in table.items()}


def algorithm_names(registry: Registry) -> list[str]:
    return sorted({algorithm.name for group in algorithms_by_op(registry).values() for algorithm in group})


def node_key(record: "NodeRecord") -> str:
    """Names a node by what it computes, alike in every process and model."""
    inputs = ", ".join(f"{spec.dtype.name}{list(spec.shape)}" if spec else "None" for spec in record.inputs)
    return re.sub(r" at 0x[0-9a-f]+", "", f"{record.op!r} of {inputs}")


def _follow_tuning(site: "Site") -> None:
    """A node's hint acts as its own `algorithm` and `kernel` options, unless the caller gave either."""
    options = site.options
    if options.algorithm or options.kernel or not options.tuning:
        return
    if not (hint := options.tuning.find_for_cpu(site.cpu, node_key(site.record))):
        return
    site.options = replace(options, algorithm=hint.algorithm, kernel=hint.kernel)
    note = f"the tuning file asks for {' with '.join(filter(None, (hint.algorithm, hint.kernel)))}"
    if note not in site.record.notes:
        site.note(note)


def choose_algorithm(site: "Site", op: Op, inputs: Sequence[Tensor | None]) -> Algorithm | None:
    """The cheapest algorithm that applies, or None. The reasons go into the site's record."""
    _follow_tuning(site)
    record, options = site.record, site.options
    earlier, offers = record.decisions, []
    for candidate in algorithms_by_op(site.registry).get(type(op), ()):
        record.decisions = []
        try:
            offers.append((candidate(site, op, *inputs), record.decisions))
        except Declined as reason:
            record.rejected.append((candidate.name, str(reason)))
    record.decisions = earlier
    if not offers:
        return None

    def is_forced(offer: tuple[Algorithm, list[Any]]) -> int:
        return 2 * (offer[0].name == options.algorithm) + any(decision.forced for decision in offer[1])

    best, *others = sorted(offers, key=lambda offer: (-is_forced(offer), offer[0].cycles))
    for other in others:
        ratio = other[0].cycles / max(best[0].cycles, 1)
        why = (
            "another was asked for"
            if is_forced(best) > is_forced(other)
            else f"estimated {ratio:.2f}x the time"
        )
        record.rejected.append((other[0].name, why))
    record.algorithm = record.algorithm or type(best[0])
    record.decisions += best[1]
    return best[0]
