"""Shaders in which each thread makes one element of the result from a few that it looks up."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from math import prod

from pykernels_gpu.families import Gpu
from pykernels_gpu.shaders.functions import number
from pykernels_gpu.shaders.writer import (
    Dispatch,
    Output,
    Shader,
    by_lanes,
    lanes_below,
    replaced,
    scaled,
    total,
    unravel,
)
from pykernels_gpu.tensors import Array, Shape, Storage, View


class Map(Shader):
    """`at` holds the coordinates of the thread's slice of the result."""

    def __init__(self, name: str, gpu: Gpu, y: Output) -> None:
        super().__init__(name, gpu, (y.view.storage.count, 1, 1))
        self.stop_at(y.view.storage.count)
        self.y, self.channel, self.at = y, y.view.fastest_axis, self.coordinates(y.view)

    def give(self, value: str) -> Dispatch:
        self.y.store(self, value, "id.x", self.at[self.channel])
        return self.finish()


def elementwise(name: str, gpu: Gpu, expression: str, operands: Sequence[View], y: Output) -> Dispatch:
    """`expression` calls the operands a, b and c. They broadcast."""
    shader = Map(name, gpu, y)
    for letter, x in zip("abc", operands, strict=False):
        shader.add(f"let {letter} = {shader.vector(x.with_rank(len(shader.at)), shader.at, shader.channel)};")
    return shader.give(expression)


def unslice(gpu: Gpu, x: View, y: View) -> Dispatch:
    """Into plain floats in C order, for the host."""
    shader = Shader("unslice", gpu, (prod(x.shape), 1, 1))
    shader.stop_at(prod(x.shape))
    at = [shader.let(f"c{axis}", place) for axis, place in enumerate(unravel("id.x", x.shape))]
    shader.add(f"{shader.bind(y.storage, 'result')}[{total('id.x', y.offset)}] = {shader.scalar(x, at)};")
    return shader.finish()


def rearrange(gpu: Gpu, x: View, strides: Shape, offset: int, y: Output) -> Dispatch:
    """The result is the view of `x`, taken in C order, that has these strides and this offset."""
    shader = Map("rearrange", gpu, y)
    last = y.view.shape[shader.channel] - 1

    def read(lane: int) -> str:
        at = replaced(shader.at, shader.channel, f"min({total(shader.at[shader.channel], lane)}, {last})")
        flat = shader.let(f"flat{lane}", total(*map(scaled, at, strides), offset))
        return shader.scalar(x, unravel(flat, x.shape))

    return shader.give(by_lanes(read))


def assemble(gpu: Gpu, parts: Sequence[tuple[View, Shape]], fill: float, y: Output) -> Dispatch:
    """Places each part with its first element at the given coordinates, and `fill` around them."""
    shader = Map("assemble", gpu, y)
    shader.add(f"var found = vec4f({number(fill)});")
    channel = shader.channel
    for x, starts in parts:
        at = [total(place, -start) for place, start in zip(shader.at, starts, strict=True)]
        overlaps = [
            f"{at[axis]} >= {-3 if axis == channel else 0} && {at[axis]} < {size}"
            for axis, size in enumerate(x.shape)
            if starts[axis] or size < y.view.shape[axis]
        ]
        with shader.when(overlaps):
            inside = f"({lanes_below(at[channel], x.shape[channel])}) & !({lanes_below(at[channel], 0)})"
            value = shader.vector(x, at, channel, is_aligned=starts[channel] % 4 == 0)
            shader.add(f"found = select(found, {value}, {inside});")
    return shader.give("found")


def resample(gpu: Gpu, x: View, tables: Mapping[int, tuple[Array, Array]], y: Output) -> Dispatch:
    """Along each axis of `tables`, output i is the sum of weights[i, t] * input[indices[i, t]]."""
    shader = Map("resample", gpu, y)
    shader.add("var sum = vec4f();")
    at, factors = list(shader.at), []
    with ExitStack() as loops:
        for axis, (indices, weights) in tables.items():
            taps = indices.shape[1]
            entry = total(scaled(at[axis], taps), loops.enter_context(shader.loop(f"tap{axis}", taps)))
            at[axis] = shader.let(
                f"from{axis}", f"{shader.bind(Storage.of(indices, 'i32'), 'indices')}[{entry}]"
            )
            factors += [f"{shader.bind(Storage.of(weights), 'weights')}[{entry}]"] if taps > 1 else []
        shader.add(f"sum += {' * '.join([*factors, shader.vector(x, at, shader.channel)])};")
    return shader.give("sum")
