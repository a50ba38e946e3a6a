"""What a device is."""

from collections.abc import Sequence
from typing import Protocol

from pykernels.errors import ArgumentError
from pykernels.graph.ir import Graph
from pykernels.graph.site import Builder
from pykernels.plan.schedule import Schedule
from pykernels.plan.tensor import Shape
from pykernels.registry.plugins import Registry


class Device(Protocol):
    """An accelerator replaces the parts of a graph that it claims with operators of its own, whose steps
    run there and whose notes explain them. It then hands the graph to the "cpu" device for the rest."""

    name: str

    def plan(self, graph: Graph, strides: Sequence[Shape], builder: Builder) -> Schedule:
        """`graph` is the device's to change, and every value has its spec. `strides` are the inputs'."""


def find_device(registry: Registry, name: str) -> Device:
    devices = registry.entries["devices"]
    if name not in devices:
        raise ArgumentError(f"device is {name!r}; the installed plugins offer {', '.join(devices)}")
    device: Device = devices[name].item
    return device
