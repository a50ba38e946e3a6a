"""Shares a graph between an accelerator and the CPU."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from pykernels.ir import Graph, Node, Op, Spec, Value
from pykernels.lowering.builder import Builder
from pykernels.lowering.device import find_device
from pykernels.lowering.site import Site
from pykernels.plan import Schedule, Shape


@dataclass(frozen=True, eq=False)
class Region(Op):
    """Nodes that can run on a device in one go. A device's subclass adds `lower`."""

    foldable = False

    nodes: list[Node] = field(repr=False)  # in an order that can run
    inputs: list[Value] = field(repr=False)  # what they read from outside, other than constants
    outputs: list[Value] = field(repr=False)

    @property
    def output_count(self) -> int:
        return len(self.outputs)

    def infer(self, *inputs: Spec) -> list[Spec | None]:
        return [value.spec for value in self.outputs]

    @staticmethod
    def site_for(site: Site, node: Node) -> Site:
        """Gives one of the region's nodes its own entry in `explain`."""
        return Site(site.builder, site.builder.record_node(node))


MakeRegion = Callable[[list[Node], list[Value], list[Value]], Region]


def _group(nodes: Sequence[Node], refused: Mapping[Node, str]) -> list[list[Node]]:
    """The claimed nodes, by how often their data has come back to the CPU. So no group waits for itself."""
    returns: dict[Node, int] = {}
    groups = defaultdict(list)
    for node in nodes:
        sources = [value.producer for value in node.inputs if value and value.producer]
        counts = [returns[source] + (node in refused and source not in refused) for source in sources]
        returns[node] = max(counts, default=0)
        if node not in refused:
            groups[returns[node]].append(node)
    return list(groups.values())


def _replace_groups(graph: Graph, refused: Mapping[Node, str], make_region: MakeRegion) -> None:
    nodes, outer = graph.nodes(), list(refused)
    replaced: dict[Value, Value] = {}
    for group in _group(nodes, refused):
        members = set(group)
        needed = {*graph.outputs, *(value for node in nodes if node not in members for value in node.inputs)}
        read = dict.fromkeys(value for node in group for value in node.inputs if value and value.data is None)
        inputs = [value for value in read if value.producer not in members]
        outputs = [value for node in group for value in node.outputs if value in needed]
        outer.append(whole := Node(make_region(group, inputs, outputs), inputs))
        for old, new in zip(outputs, whole.outputs, strict=True):
            assert old.spec
            new.name, replaced[old] = old.name, new.settle(old.spec)
    for node in outer:
        node.inputs = [value and replaced.get(value, value) for value in node.inputs]
    graph.outputs = [replaced.get(value, value) for value in graph.outputs]


def plan_regions(
    graph: Graph,
    strides: Sequence[Shape],
    builder: Builder,
    refused: Mapping[Node, str],
    make_region: MakeRegion,
) -> Schedule:
    """Plans the `refused` nodes on the CPU, with their reasons in `explain`, and the others as regions."""
    claimed = {id(node.outputs[0].spec) for node in graph.nodes() if node not in refused}
    reasons = {id(node.outputs[0].spec): reason for node, reason in refused.items()}
    _replace_groups(graph, refused, make_region)
    schedule = find_device(builder.registry, "cpu").plan(graph, strides, builder)
    for record in builder.records:
        if record.op and (key := id(record.outputs[0])) not in claimed and not isinstance(record.op, Region):
            record.notes.insert(0, f"on the CPU: {reasons.get(key, 'it was made by a rewrite for the CPU')}")
    return schedule
