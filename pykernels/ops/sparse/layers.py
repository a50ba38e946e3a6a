"""Each operator's channel-major form. Tensors here are [N, C, H, W], and are planes unless stated."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from math import prod
from typing import Any

import numpy as np

from pykernels.graph.arrays import F32
from pykernels.graph.copying import MAX_PLANES
from pykernels.graph.site import Site
from pykernels.native.memory import Array, DType, round_up
from pykernels.ops.convolution.op import Conv
from pykernels.ops.epilogue import Epilogue
from pykernels.ops.resize.sampling import Table
from pykernels.ops.sparse.contracts import PlanesProblem, SparseProblem, tiling
from pykernels.ops.sparse.pattern import packed_bias, packed_product, pattern_of
from pykernels.ops.sparse.stages import LINE_PIXELS, Span, Stage, empty_planes, walk
from pykernels.ops.window.geometry import Axis
from pykernels.plan.steps import Fields
from pykernels.plan.tensor import Shape, Tensor
from pykernels.registry.kernels import Kernel
from pykernels.registry.selection import Declined

MAX_GROUP_CHANNELS = 512  # their partial sums stay in L2
MAX_PLANE_PIXELS = 2**28  # kernels count them in 32 bits
NO_EPILOGUE = Epilogue()
ACTIVATION_CYCLES = 8  # per vector
TRANSPOSE_CYCLES = 7


def require_constants(weight: Tensor, bias: Tensor | None) -> None:
    if not weight.is_constant or (bias and not bias.is_constant) or weight.dtype != F32 or weight.size == 0:
        raise Declined("needs constant float32 weights")


def activation_cycles(epilogue: Epilogue, y: Tensor, kernel: Kernel) -> float:
    return ACTIVATION_CYCLES * prod(y.shape[1:]) / kernel.traits["lanes"] if epilogue.activation else 0


def group_size(share: int, channels: int) -> int:
    """How many outputs of a product are packed together. A thread's share is whole groups."""
    return share if share < channels else round_up(-(-share // -(-share // MAX_GROUP_CHANNELS)), LINE_PIXELS)


def product(
    site: Site, x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None, epilogue: Epilogue
) -> Stage:
    y, pattern = empty_planes((x.shape[0], weight.shape[0], *x.shape[2:])), pattern_of(site, weight)
    problem = SparseProblem(pattern, prod(x.shape[2:]))
    kernel = site.kernel("sparse.f32", problem)
    tiles, block = tiling(kernel, problem, site.cpu), kernel.traits["block"]
    activation = epilogue.activation_args(site, F32)

    def describe(share: int) -> Fields:
        group = group_size(share, pattern.outputs)
        fields = {
            "kernel": kernel,
            **packed_product(site, weight, block, group, -(-pattern.depth // tiles.depth_parts)),
            "bias": packed_bias(site, weight, bias),
            "lanes": kernel.traits["lanes"],
            "strip_vectors": tiles.strip_vectors,
        }
        return {"product": fields, "params": list(epilogue[:2]), "activation": activation}

    return Stage(
        site,
        [x, residual] if residual else [x],
        y,
        describe,
        tiles.cycles + activation_cycles(epilogue, y, kernel),
        tiles.strip_cycles / 2,
        least_cycles=tiling(kernel, problem._replace(pixels=1), site.cpu).cycles,
        flops=2 * pattern.entries[0] * problem.pixels,
        weight_bytes=6 * pattern.entries[0],
        mixes_channels=True,
    )


def _planes_stage(
    site: Site,
    kernel: Kernel,
    x: Tensor,
    y: Tensor,
    call: Fields,
    costs: tuple[float, float],
    source_rows: Callable[[int, int], Span] | None,
    epilogue: Epilogue = NO_EPILOGUE,
    **details: Any,
) -> Stage:
    """`costs` are the cycles per vector, and per column of vectors. A flat plane is one such column."""
    (_, channels, height, width), lanes = y.shape, kernel.traits["lanes"]
    if max(prod(x.shape[2:]), height * width) > MAX_PLANE_PIXELS:
        raise Declined(f"needs images of at most {MAX_PLANE_PIXELS} pixels")
    columns, length = (-(-width // lanes), height) if source_rows else (1, -(-height * width // lanes))
    sizes = {"x_height": x.shape[2], "x_width": x.shape[3], "y_width": width}
    fields = {
        "planes": kernel,
        "planes_call": call | sizes | {"low": epilogue.low, "high": epilogue.high},
        "granule": width if source_rows else 1,
        "activation": epilogue.activation_args(site, F32),
    }
    cycles = channels * columns * (length * costs[0] + costs[1]) + activation_cycles(epilogue, y, kernel)
    piece_cycles = channels * columns * costs[1]
    return Stage(site, [x], y, lambda _: fields, cycles, piece_cycles, source_rows=source_rows, **details)


def _window_rows(axis: Axis, begin: int, end: int) -> Span:
    return begin * axis.stride - axis.before, (end - 1) * axis.stride - axis.before + axis.extent


@lru_cache(maxsize=64)
def edge_bits(height: int, width: int, size: int, lanes: int) -> Array:
    """The `edges` of a pk_planes_call."""
    pixels = np.arange(round_up(height * width, lanes)).reshape(-1, 1, lanes)
    offsets = np.delete(np.arange(size) - size // 2, size // 2)[:, None]
    column, row = pixels % width + offsets, pixels // width + offsets
    inside = np.concatenate([(column >= 0) & (column < width), (row >= 0) & (row < height)], 1)
    return np.asarray(inside @ (1 << np.arange(lanes)), np.uint16)


def depthwise(site: Site, op: Conv, x: Tensor, weight: Tensor, bias: Tensor | None) -> Stage:
    down, across = axes = op.window.axes(x.shape[2:], weight.shape[1:3])
    size, stride, reach = down.kernel, down.stride, down.kernel // 2
    if any((axis.kernel, axis.stride, axis.dilation) != (size, stride, 1) for axis in axes):
        raise Declined("needs a square depthwise kernel with one stride and no dilation")
    if max(across.before, across.after) >= size:
        raise Declined("needs less padding than the kernel's width")
    y = empty_planes((*x.shape[:2], down.output, across.output))

    def tabulate() -> Array:
        table = np.zeros((x.shape[1], 1 + size * size), F32)
        table[:, 0], table[:, 1:] = bias.array if bias else 0, weight.array.reshape(len(table), -1)
        return table

    table = site.derived(weight, ("planes", bias and (bias.buffer, bias.offset)), tabulate)
    call: Fields = {"top": down.before, "left": across.before, "table": table}
    details = {"flops": 2 * size * size * prod(y.shape[1:]), "weight_bytes": table.nbytes}
    if all((axis.stride, axis.before, axis.after) == (1, reach, reach) for axis in axes):
        kernel = site.kernel("planes.flat_depthwise_f32", PlanesProblem(size, 1))
        call["edges"] = edge_bits(*x.shape[2:], size, kernel.traits["lanes"])
        costs, halo = (0.68 * size * size + 0.5, 12), reach * (x.shape[3] + 1)
        return _planes_stage(site, kernel, x, y, call, costs, None, op.epilogue, halo=halo, **details)
    kernel = site.kernel("planes.depthwise_f32", PlanesProblem(size, stride))
    costs = 0.6 * size * size + 3 * stride - 2.5, 4 * size
    return _planes_stage(site, kernel, x, y, call, costs, partial(_window_rows, down), op.epilogue, **details)


def patches(site: Site, x: Tensor, down: Axis, across: Axis) -> Stage:
    """One plane for each tap of each channel, which turns any convolution into a pointwise one."""
    if max(across.before, across.after) > LINE_PIXELS // 2:
        raise Declined(f"needs at most {LINE_PIXELS // 2} columns of padding")
    if down.stride != across.stride:
        raise Declined("needs the same stride down and across")
    kernel = site.kernel("planes.patches_f32", PlanesProblem(1, across.stride))
    row, column, channel = np.indices((down.kernel, across.kernel, x.shape[1])).reshape(3, -1)
    table = np.column_stack(
        [channel, down.before - row * down.dilation, across.before - column * across.dilation]
    ).astype(np.int32, order="C")
    y = empty_planes((x.shape[0], len(table), down.output, across.output))
    costs, rows = (2.5 + across.stride, 8), partial(_window_rows, down)
    return _planes_stage(site, kernel, x, y, {"table": table}, costs, rows, mixes_channels=True)


def convolution(
    site: Site, op: Conv, x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None
) -> list[Stage]:
    require_constants(weight, bias)
    if op.groups > 1:
        if weight.shape[0] != op.groups or weight.shape[-1] != 1 or residual:
            raise Declined("needs one group, or one channel per group")
        return [depthwise(site, op, x, weight, bias)]
    axes = op.window.axes(x.shape[2:], weight.shape[1:3])
    is_pointwise = all((axis.kernel, axis.stride, axis.before, axis.after) == (1, 1, 0, 0) for axis in axes)
    stages = [] if is_pointwise else [patches(site, x, *axes)]
    return [*stages, product(site, stages[0].output if stages else x, weight, bias, residual, op.epilogue)]


def depth_to_space(site: Site, x: Tensor, block: int, order: str) -> Stage:
    if block != 2:
        raise Declined("needs blocks of 2")
    images, channels, height, width = x.shape
    sources = np.arange(channels, dtype=np.int32)
    table = sources.reshape(4, -1).T.copy() if order == "dcr" else sources
    y = empty_planes((images, channels // 4, 2 * height, 2 * width))
    kernel = site.kernel("planes.depth_to_space_f32")
    return _planes_stage(
        site,
        kernel,
        x,
        y,
        {"table": table},
        (4, 2),
        lambda begin, end: (begin // 2, -(-end // 2)),
        mixes_channels=True,
    )


def _two_taps(table: Table | None, size: int) -> dict[str, Array]:
    """The fields of a pk_tap_pairs."""
    indices, weights, outside = table or Table(np.arange(size)[:, None], np.ones((size, 1)), np.zeros(1))
    if indices.shape[1] > 2 or outside.any() or (np.diff(indices.min(1)) < 0).any():
        raise Declined("needs at most two taps, all inside the image and in order")
    second_weight = weights[:, 1] if indices.shape[1] == 2 else np.zeros(len(weights))
    return {
        "first": indices[:, 0].astype(np.int32),
        "second": indices[:, -1].astype(np.int32),
        "first_weight": weights[:, 0].astype(F32),
        "second_weight": second_weight.astype(F32),
    }


def resize(site: Site, x: Tensor, rows: Table | None, columns: Table | None) -> Stage:
    down, across = _two_taps(rows, x.shape[2]), _two_taps(columns, x.shape[3])
    if np.diff(across["first"]).max(initial=0) > 2:
        raise Declined("cannot shrink the width by more than half")
    y = empty_planes((*x.shape[:2], len(down["first"]), len(across["first"])))
    firsts = [*down["first"].tolist(), x.shape[2]]
    lasts = [0, *np.maximum.accumulate(down["second"] + 1).tolist()]
    kernel, call = site.kernel("planes.resize_f32"), {"row_taps": down, "column_taps": across}
    return _planes_stage(site, kernel, x, y, call, (5, 3), lambda begin, end: (firsts[begin], lasts[end]))


class PlaneSweep:
    """Stands in for a Sweep, and makes a stage of each elementwise kernel. An operand that is constant over
    the pixels may be any tensor."""

    def __init__(self, site: Site, shape: Shape) -> None:
        self.site, self.shape = site, shape
        self.stages: list[Stage] = []

    def apply(
        self, contract: str, *inputs: Tensor, dtype: DType, params: Sequence[float] = (), cycles: float = 1
    ) -> Tensor:
        if dtype != F32:
            raise Declined("needs float32 throughout")
        kernel, y = self.site.kernel(contract), empty_planes(self.shape)
        fields, operands = {"map": kernel, "params": list(params)}, [x.broadcast_to(y.shape) for x in inputs]
        cycles = prod(y.shape[1:]) / kernel.traits["lanes"] * (cycles + 2.5)
        self.stages.append(Stage(self.site, operands, y, lambda _: fields, cycles, 5 * y.shape[1]))
        return y

    def finish(self, result: object) -> list[Stage]:
        if not self.stages or result is not self.stages[-1].output:
            raise Declined("it computes nothing")
        return self.stages


def transfer(site: Site, x: Tensor, y: Tensor) -> Stage:
    """Copies into planes or out of them. The other tensor has any strides that can walk its pixels as one."""
    (_, x_channel, x_pixel), (_, y_channel, y_pixel) = walk(x), walk(y)
    channels, pixels_are_rows = x.shape[1], y_pixel != 4
    if x_pixel == y_pixel == 4 or not (y_channel == 4 if pixels_are_rows else x_channel == 4):
        flavor = "any"
    elif 4 * channels == (y_pixel if pixels_are_rows else x_pixel) and channels <= MAX_PLANES:
        flavor = f"{'zip' if pixels_are_rows else 'unzip'}{channels}_x32"
    else:
        flavor = "transpose_x32"
    kernel = site.kernel(f"move.{flavor}")
    per_pixel = channels if flavor == "any" and x_pixel != y_pixel else channels / kernel.traits["lanes"]
    fields = {"move": kernel, "pixels_are_rows": int(pixels_are_rows)}
    cycles = prod(y.shape[2:]) * per_pixel * (1.5 if flavor == "any" else TRANSPOSE_CYCLES)
    return Stage(site, [x], y, lambda _: fields, cycles, 300, mixes_channels="zip" in flavor)
