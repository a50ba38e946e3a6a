"""The "gpu" device, and the operator that stands for the nodes that it claims."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from textwrap import indent

import pykernels as pk
from pykernels.plugin import (
    Builder,
    Contest,
    Declined,
    Graph,
    Node,
    NodeRecord,
    Options,
    Region,
    Schedule,
    Site,
    Tensor,
    Value,
    optimize_for_any_device,
    plan_regions,
    tuned_settings,
)
from pykernels_gpu import layers, operators, tuning
from pykernels_gpu.adapter import open_adapter
from pykernels_gpu.choice import Choice, choose
from pykernels_gpu.families import Gpu, families
from pykernels_gpu.parameters import Problem, parse_settings
from pykernels_gpu.recipe import PRECISIONS, Recipe, shape_of
from pykernels_gpu.running import Runner, check_limits, place_storages

LOCAL = "local"  # the target that is the adapter itself


def _choose(site: Site, problem: Problem, gpu: Gpu) -> tuple[Choice, str]:
    """By the caller's settings, else the tuning file's, else the family's. Also says which."""
    remarks: list[str] = []
    for settings, origin in (
        (site.options.settings, "the settings option"),
        (tuned_settings(site, gpu.name), "the tuning file"),
    ):
        try:
            if settings:
                return choose(problem, gpu, parse_settings(settings)), "; ".join([f"by {origin}", *remarks])
        except Declined as reason:
            remarks.append(f"{origin} cannot apply: {reason}")
        except pk.ArgumentError as error:
            warnings.warn(f"skipping an entry of {origin}: {error}", stacklevel=1)
    return choose(problem, gpu, {}), "; ".join([f"by the row for {gpu.family.name}", *remarks])


def _list(values: Sequence[Value]) -> str:
    return ", ".join(f"{value.name} {list(shape_of(value))}".lstrip() for value in values)


@dataclass(frozen=True, eq=False)
class GpuRegion(Region):
    gpu: Gpu = field(kw_only=True, repr=False)

    def lower(self, site: Site, *inputs: Tensor) -> list[Tensor]:
        recipe = Recipe(self.gpu, site.options.precision, site.derived)
        recipe.receive(self.inputs, [x.order for x in inputs])
        choices = [self._lower_node(recipe, self.site_for(site, node), node) for node in self.nodes]
        recipe.deliver(self.outputs)
        check_limits(recipe.dispatches, self.gpu)
        self._explain(site, recipe)
        outputs = [site.output(index=index) for index in range(len(self.outputs))]
        widths = [choice.parameters.broadcast_width for choice in choices if choice]
        site.python_step(Runner(recipe, max(widths, default=0)), *inputs, *outputs)
        return outputs

    def _lower_node(self, recipe: Recipe, site: Site, node: Node) -> Choice | None:
        start, choice, origin = len(recipe.dispatches), None, ""
        if problem := layers.problem_of(node):
            choice, origin = _choose(site, problem, self.gpu)
            layers.lower_convolution(recipe, node, problem, choice)
        else:
            operators.lower(node.op, recipe, node)
        added = recipe.dispatches[start:]
        site.note(f"on the GPU: {', '.join(dispatch.name for dispatch in added) or 'a view'}")
        if choice:
            site.note(str(choice.parameters))
            site.note(f"chosen {origin}; {choice.reason}")
        for dispatch in added if site.options.target else ():
            site.note(
                f"shader {dispatch.name}, in {dispatch.groups} work groups:\n"
                f"{indent(dispatch.source, '    ')}"
            )
        return choice

    def _explain(self, site: Site, recipe: Recipe) -> None:
        upload, download = recipe.inputs[0].storage, recipe.outputs[0].storage
        buffers = set(place_storages(recipe.dispatches, [upload, download], self.gpu).values())
        constants = {
            storage for dispatch in recipe.dispatches for storage in dispatch.bindings if storage.contents
        }
        site.note(f"the next {len(self.nodes)} node(s) run on {self.gpu.name}")
        site.note(f"upload: {upload.nbytes:,} bytes, for {_list(self.inputs)}")
        site.note(
            f"one submission of {len(recipe.dispatches)} dispatch(es) in {site.options.precision}; "
            f"{len(buffers)} working buffer(s) of {sum(size for size, _ in buffers):,} bytes, "
            f"weights {sum(storage.nbytes for storage in constants):,} bytes"
        )
        site.note(f"download: {download.nbytes:,} bytes, for {_list(self.outputs)}")


def _gpu_for(options: Options) -> Gpu:
    return Gpu.typical(options.target) if options.target in families() else open_adapter().gpu


def _check_settings(nodes: Sequence[Node], gpu: Gpu, settings: str) -> None:
    """As with a forced kernel, they hold wherever they apply, and must apply somewhere."""
    reasons = []
    for problem in filter(None, map(layers.problem_of, nodes)):
        try:
            choose(problem, gpu, parse_settings(settings))
        except Declined as reason:
            reasons.append(str(reason))
        else:
            return
    causes = "; ".join(dict.fromkeys(reasons)) or "no convolution or linear layer runs on the GPU"
    raise pk.ArgumentError(f"the settings {settings!r} cannot apply: {causes}")


class GpuDevice:
    name = "gpu"
    precisions = tuple(PRECISIONS)

    @property
    def targets(self) -> list[str]:
        return [*families(), LOCAL]

    def machine(self, options: Options) -> str:
        parse_settings(options.settings)
        gpu = _gpu_for(options)
        if options.precision != "f32" and not gpu.has_f16:
            raise pk.UnsupportedError(f"precision is {options.precision!r}, but {gpu.name} lacks shader-f16")
        return gpu.name

    def plan(self, graph: Graph, strides: Sequence[tuple[int, ...]], builder: Builder) -> Schedule:
        options, gpu = builder.options, _gpu_for(builder.options)
        optimize_for_any_device(graph, builder)
        refused = operators.refusals(nodes := graph.nodes())
        if options.settings:
            _check_settings([node for node in nodes if node not in refused], gpu, options.settings)
        return plan_regions(graph, strides, builder, refused, partial(GpuRegion, gpu=gpu))

    def contest(self, record: NodeRecord, options: Options) -> Contest | None:
        return tuning.contest(record, _gpu_for(options), options.precision)
