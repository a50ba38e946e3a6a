"""The algorithms named "sparse": for a lone layer, which pays for both changes of layout, and in a region."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from math import inf, prod

from pykernels.graph.algorithms import Algorithm, algorithms_by_op
from pykernels.graph.op import Op
from pykernels.graph.site import Builder, NodeRecord, Site
from pykernels.ops.convolution.op import Conv
from pykernels.ops.linear.op import Dense, as_matrix
from pykernels.ops.sparse import layers
from pykernels.ops.sparse.contracts import SparseProblem, tiling
from pykernels.ops.sparse.pattern import MIN_SPARSITY, looks_sparse, pattern_of
from pykernels.ops.sparse.region import ChannelMajor, Region, enter
from pykernels.ops.sparse.stages import Stage
from pykernels.ops.sparse.step import emit_stages
from pykernels.ops.weighted import Weighted
from pykernels.ops.window.geometry import Window
from pykernels.plan.tensor import Tensor
from pykernels.registry.selection import Declined

NAME = "sparse"
LONE_CYCLES = 5000  # a lone dense layer is one kernel call, and needs no workspace


def trial_site(builder: Builder) -> Site:
    """A site whose steps and decisions are thrown away."""
    return Site(Builder(builder.registry, builder.cpu, 1, builder.options), NodeRecord("", None))


def caution(pixels: int) -> float:
    """Sparse estimates are raised by this, so that a close call stays dense. With few pixels both methods
    are bound by fetching their weights, which the estimates know less well."""
    return 1.25 + 1.5 * max(1 - pixels / 12, 0)


def lone_cycles(pixels: int, work: float, transfers: float) -> float:
    """The caller's arrays are seldom in cache or aligned, and more threads do not move them much faster."""
    return caution(pixels) * (work + 1.7 * transfers + LONE_CYCLES)


def total_cycles(stages: Sequence[Stage]) -> float:
    return sum(stage.cycles * stage.output.shape[0] for stage in stages)


def require_zeros(site: Site, x: Tensor, weight: Tensor) -> None:
    """A forced algorithm needs none, and another forced algorithm rules this one out."""
    if site.options.algorithm not in (None, NAME):
        raise Declined("another was forced")
    if x.size == 0 or weight.size == 0:
        raise Declined("the product is empty")
    is_forced = site.options.algorithm or (site.options.kernel or "").startswith(NAME)
    if not is_forced and not looks_sparse(site, weight):
        raise Declined(f"under {MIN_SPARSITY:.0%} of the weights are zero")


def describe(sparsity: float, block: str, even: float) -> str:
    verdict = "dense wins at any sparsity" if even > 1 else f"breaks even with dense at {max(even, 0):.0%}"
    return f"{sparsity:.0%} zeros, in blocks of {block}; {verdict}"


def describe_choice(site: Site, weight: Tensor, output: Tensor, cycles: float, dense_cycles: float) -> str:
    """A layer's sparsity, block size and break-even point. `output` is [N, C, H, W]."""
    pattern, pixels = pattern_of(site, weight), prod(output.shape[2:])
    kernel = trial_site(site.builder).kernel("sparse.f32", SparseProblem(pattern, pixels))

    def product_cycles(density: float) -> float:
        scale = density / max(1 - pattern.sparsity, 1e-9)
        entries = tuple(round(max(count, 1e-9 * weight.size) * scale) for count in pattern.entries)
        problem = SparseProblem(pattern._replace(entries=entries), pixels)
        return caution(pixels) * output.shape[0] * tiling(kernel, problem, site.cpu).cycles

    at_none, at_half = product_cycles(0), product_cycles(0.5)
    spare = dense_cycles - (cycles - product_cycles(1 - pattern.sparsity)) - at_none
    even = 1 - 0.5 * spare / max(at_half - at_none, 1)
    return describe(pattern.sparsity, str(kernel.traits["block"]), even)


def as_image(site: Site, tensor: Tensor) -> Tensor:
    """[..., C] as [1, C, 1, rows]."""
    matrix = tensor.try_reshape((prod(tensor.shape[:-1]), tensor.shape[-1])) or as_matrix(site, tensor)
    return matrix.transpose((1, 0))[None, :, None]


class LoneLayer(Algorithm):
    def __init__(self, site: Site, op: Weighted, *inputs: Tensor) -> None:
        self.site, self.layer, self.inputs = site, op, inputs
        x, weight, bias, _ = inputs
        layers.require_constants(weight, bias)
        require_zeros(site, x, weight)
        trial = trial_site(site.builder)
        trial.outputs = site.outputs
        stages, _ = self.stages(trial)
        site.record.decisions += trial.record.decisions
        work = total_cycles([stage for stage in stages if stage.flops])
        self.cycles = lone_cycles(stages[-1].pixels, work, total_cycles(stages) - work)
        dense = dense_cycles(site, op, inputs)
        site.note(describe_choice(site, weight, stages[-1].output, self.cycles, dense))

    def stages(self, site: Site) -> tuple[list[Stage], Tensor]:
        """All the work, and the node's output."""
        raise NotImplementedError

    def emit(self) -> Tensor:
        stages, y = self.stages(self.site)
        emit_stages(self.site.builder, stages)
        return y


def dense_cycles(site: Site, op: Op, inputs: Sequence[Tensor | None]) -> float:
    """The least that any other algorithm offers."""
    trial, offers = trial_site(site.builder), []
    trial.outputs = site.outputs
    for rival in algorithms_by_op(site.registry)[type(op)]:
        if rival.name != NAME:
            with suppress(Declined):
                offers.append(rival(trial, op, *inputs).cycles)
    return min(offers, default=inf)


class SparseLinear(LoneLayer):
    """The rows of the input take the place of pixels."""

    op = Dense
    name = NAME

    def stages(self, site: Site) -> tuple[list[Stage], Tensor]:
        (x, weight, bias, residual), y = self.inputs, site.output(gaps=True)

        entries = [enter(site, as_image(site, tensor)) for tensor in (x, residual) if tensor]
        planes = entries[0].output, weight, bias, residual and entries[1].output
        product = layers.product(site, *planes, self.layer.epilogue)
        return [*entries, product, layers.transfer(site, product.output, as_image(site, y))], y


class SparseConvolution(LoneLayer):
    op = Conv
    name = NAME

    def stages(self, site: Site) -> tuple[list[Stage], Tensor]:
        op, (x, weight, bias, residual) = self.layer, self.inputs
        assert isinstance(op, Conv)
        if op.window.rank > 2 or op.groups > 1:
            raise Declined("needs one or two spatial axes and one group")
        region, y = Region(op.channels_first), site.output(op.order, gaps=True)
        image = y
        if op.window.rank == 1:  # as an image one pixel high
            (axis,) = op.window.axes((x.shape[op.order[1]],), weight.shape[1:2])
            window = Window((axis.stride,) * 2, (1, axis.dilation), (0, axis.before, 0, axis.after))
            lifted = (*[slice(None)] * op.order[1], None)
            op, weight = replace(op, window=window), weight[:, None]
            x, image, residual = x[lifted], y[lifted], residual and residual[lifted]
        entries = [enter(site, region.as_planes(tensor)) for tensor in (x, residual) if tensor]
        work = layers.convolution(site, op, entries[0].output, weight, bias, residual and entries[1].output)
        return [*entries, *work, layers.transfer(site, work[-1].output, region.as_planes(image))], y


class SparseInRegion(Algorithm):
    op = ChannelMajor
    name = NAME

    def __init__(self, site: Site, op: ChannelMajor, *inputs: Tensor | None) -> None:
        self.site, self.node, self.inputs = site, op, inputs
        self.stages = op.region.stages(site, op.op, *inputs)
        self.cycles = total_cycles(self.stages)

    def emit(self) -> Tensor:
        self.site.note(self.node.note)
        return self.node.region.add(self.stages, self.node.readers, self.inputs)
