"""From an optimized graph and its input layouts to a schedule."""

from collections.abc import Sequence

from pykernels.errors import ArgumentError
from pykernels.graph.algorithms import algorithms_by_op
from pykernels.graph.device import find_device
from pykernels.graph.ir import Graph
from pykernels.graph.op import Spec
from pykernels.graph.options import Options
from pykernels.graph.shapes import specialize
from pykernels.graph.site import Builder
from pykernels.plan.schedule import Schedule
from pykernels.plan.tensor import Shape
from pykernels.registry.plugins import Registry


def check_options(registry: Registry, options: Options) -> None:
    """Refuses names that no plugin has registered."""
    find_device(registry, options.device)
    if options.kernel and options.kernel not in registry.entries["kernels"]:
        raise ArgumentError(
            f"kernel is {options.kernel!r}; `dispatch-inspector kernels` lists the known names"
        )
    if options.algorithm:
        known = {algorithm.name for group in algorithms_by_op(registry).values() for algorithm in group}
        if options.algorithm not in known:
            raise ArgumentError(
                f"algorithm is {options.algorithm!r}; expected one of {', '.join(sorted(known))}"
            )


def make_schedule(
    graph: Graph, specs: Sequence[Spec], strides: Sequence[Shape], builder: Builder
) -> Schedule:
    schedule = find_device(builder.registry, builder.options.device).plan(
        specialize(graph, specs), strides, builder
    )
    if schedule.steps:
        _check_forced_choices(builder)
    return schedule


def _check_forced_choices(builder: Builder) -> None:
    """A forced choice holds wherever it applies, and must apply somewhere."""
    kernel, algorithm, records = builder.options.kernel, builder.options.algorithm, builder.records
    rejections = dict.fromkeys(pair for record in records for pair in record.rejected)
    if algorithm and not any(record.algorithm and record.algorithm.name == algorithm for record in records):
        reasons = [reason for name, reason in rejections if name == algorithm] or [
            "it is for another operator"
        ]
        raise ArgumentError(f"algorithm {algorithm} cannot apply: {'; '.join(reasons)}")
    if kernel and not any(decision.forced for record in records for decision in record.decisions):
        texts = [reason for _, reason in rejections] + [note for record in records for note in record.notes]
        contract = builder.registry.entries["kernels"][kernel].item.contract
        unused = f"kernel {kernel} cannot apply: nothing here uses {contract}"
        raise ArgumentError(next((text for text in texts if kernel in text), unused))
