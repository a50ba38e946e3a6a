"""What a device is."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from pykernels.errors import ArgumentError
from pykernels.ir import Graph, Options
from pykernels.lowering.builder import Builder, NodeRecord
from pykernels.lowering.site import Site
from pykernels.plan import Schedule, Shape
from pykernels.registry import Registry


class Device(Protocol):
    """An accelerator replaces the parts of a graph that it claims with operators of its own, whose steps
    run there and whose notes explain them. It then hands the graph to the "cpu" device for the rest."""

    name: str

    def plan(self, graph: Graph, strides: Sequence[Shape], builder: Builder) -> Schedule:
        """`graph` is the device's to change, and every value has its spec. `strides` are the inputs'."""


Timer = Callable[[], float]  # runs a node, and gives its seconds


class Contest(NamedTuple):
    """How `tune` races one node. It adds each change in turn to the best settings so far."""

    default: str  # describes the choice without settings
    changes: Sequence[str]
    prepare: Callable[[str], Timer | None]  # None for settings that cannot apply, or that bring nothing new


@runtime_checkable
class TunableDevice(Device, Protocol):
    """A device with choices of its own. Settings are NAME=VALUE words, of which the later ones hold."""

    precisions: Sequence[str]  # for the `precision` option
    targets: Sequence[str]  # for the `target` option: machines that it can plan for without having them

    def machine(self, options: Options) -> str:
        """Names the hardware that `options` plan for, or raises if they cannot be met."""

    def contest(self, record: NodeRecord, options: Options) -> Contest | None:
        """None for a node that leaves the device no choice."""


def find_device(registry: Registry, name: str) -> Device:
    devices = registry.entries["devices"]
    if name not in devices:
        raise ArgumentError(f"device is {name!r}; the installed plugins offer {', '.join(devices)}")
    device: Device = devices[name].item
    return device


def tuned_settings(site: Site, machine: str) -> str | None:
    """What the tuning file holds for the site's node."""
    hint = site.options.tuning and site.options.tuning.find(machine, site.record.key)
    return hint.settings if hint else None
