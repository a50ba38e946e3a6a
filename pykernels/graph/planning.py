"""From an optimized graph and its input layouts to a schedule."""

from collections.abc import Sequence

from pykernels.errors import ArgumentError
from pykernels.graph.algorithms import algorithm_names
from pykernels.graph.device import TunableDevice, find_device
from pykernels.graph.ir import Graph
from pykernels.graph.op import Spec
from pykernels.graph.options import Options
from pykernels.graph.shapes import specialize
from pykernels.graph.site import Builder
from pykernels.plan.schedule import Schedule
from pykernels.plan.tensor import Shape
from pykernels.registry.kernels import Kernel
from pykernels.registry.plugins import Registry
from pykernels.registry.selection import library_obstacle

PRECISIONS = ("f32", "bf16")


def _check_device(registry: Registry, options: Options) -> None:
    device = find_device(registry, options.device)
    tunable = device if options.device != "cpu" and isinstance(device, TunableDevice) else None
    precisions = tunable.precisions if tunable else PRECISIONS
    if options.precision not in precisions:
        raise ArgumentError(f"precision is {options.precision!r}; expected one of {', '.join(precisions)}")
    if tunable:
        if options.target not in (None, *tunable.targets):
            raise ArgumentError(f"target is {options.target!r}; expected one of {', '.join(tunable.targets)}")
        tunable.machine(options)
    elif options.target or options.settings:
        raise ArgumentError(f"the device {device.name!r} takes no target and no settings")


def check_options(registry: Registry, options: Options) -> None:
    """Refuses names that no plugin has registered."""
    _check_device(registry, options)
    if options.kernel and not isinstance(registry.find("kernels", options.kernel), Kernel):
        raise ArgumentError(
            f"kernel is {options.kernel!r}; `dispatch-inspector kernels` lists the known names"
        )
    if options.algorithm and options.algorithm not in (known := algorithm_names(registry)):
        raise ArgumentError(f"algorithm is {options.algorithm!r}; expected one of {', '.join(known)}")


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
        raise ArgumentError(
            f"kernel {kernel} cannot apply: {_why_unused(builder.registry.find('kernels', kernel), builder)}"
        )


def _why_unused(kernel: Kernel, builder: Builder) -> str:
    decisions = [decision for record in builder.records for decision in record.decisions]
    reasons = [reason for decision in decisions for loser, reason in decision.excluded if loser is kernel]
    if reasons:
        return "; ".join(list(dict.fromkeys(reasons))[:3])
    return library_obstacle(kernel.library, kernel.isa, builder.cpu) or f"nothing here uses {kernel.contract}"
