"""Depthwise convolution and pooling, and the geometry that they share with convolution."""

from collections.abc import Iterator, Sequence

import numpy as np

from pykernels import plugin
from pykernels_gpu.families import Gpu
from pykernels_gpu.shaders.functions import number
from pykernels_gpu.shaders.maps import Map
from pykernels_gpu.shaders.writer import Dispatch, Output, Shader, by_lanes, scaled, total
from pykernels_gpu.tensors import Array, Storage, View, padded

MAX_UNROLLED_TAPS = 5  # along a row


class Axis(plugin.Axis):
    """A window's axis, with its positions spelled in WGSL."""

    @property
    def reach(self) -> int:
        """The last position that any window reads."""
        return (self.output - 1) * self.stride + self.extent - 1 - self.before

    def position(self, output: str, tap: str) -> str:
        return total(scaled(output, self.stride), scaled(tap, self.dilation), -self.before)

    def locate(self, shader: Shader, name: str, output: str, tap: str) -> tuple[str, list[str]]:
        """A position that is safe to read, and the condition that it is the tap's, if it may not be."""
        position = shader.let(name, self.position(output, tap))
        if not self.before and self.reach < self.input:
            return position, []
        safe = shader.let(f"{name}_safe", f"clamp({position}, 0, {self.input - 1})")
        return safe, [shader.let(f"{name}_inside", f"{safe} == {position}")]


def masked(value: str, conditions: Sequence[str], otherwise: str) -> str:
    """A selection, since multiplying by 0 would let a neighbour's NaN through."""
    return f"select({otherwise}, {value}, {' && '.join(conditions)})" if conditions else value


def _taps(shader: Map, rows: Axis, columns: Axis) -> Iterator[tuple[str, list[str], list[str]]]:
    """Walks a window on [N, H, W, C]. Gives each tap's number, coordinates and conditions."""
    image, y, x, channel = shader.at
    unrolled = columns.kernel if columns.kernel <= MAX_UNROLLED_TAPS else 1
    with shader.loop("ky", rows.kernel) as ky:
        row, row_inside = rows.locate(shader, "row", y, ky)
        with shader.loop("kx", columns.kernel, unrolled) as first:
            for step in range(unrolled):
                kx = total(first, step)
                column, column_inside = columns.locate(shader, f"column{step}", x, kx)
                yield (
                    total(scaled(ky, columns.kernel), kx),
                    [image, row, column, channel],
                    row_inside + column_inside,
                )


def pack_depthwise(weight: Array) -> Array:
    """From [C, *taps, 1] to [slice, tap, 4]."""
    return padded(weight.reshape(len(weight), -1), 0, 4).reshape(-1, 4, weight[0].size).swapaxes(1, 2)


def depthwise(gpu: Gpu, x: View, weights: Storage, rows: Axis, columns: Axis, y: Output) -> Dispatch:
    shader = Map("depthwise", gpu, y)
    multiplier, channel = y.view.shape[3] // x.shape[3], shader.at[3]
    first = shader.let("first", scaled(f"{channel} / 4", rows.kernel * columns.kernel))
    shader.add("var sum = vec4f();")

    def read(at: list[str]) -> str:
        if multiplier == 1:
            return shader.vector(x, at, 3)
        last = x.shape[3] - 1
        return by_lanes(
            lambda lane: shader.scalar(x, [*at[:3], f"min(({channel} + {lane}) / {multiplier}, {last})"])
        )

    for tap, at, inside in _taps(shader, rows, columns):
        weight = f"vec4f({shader.bind(weights, 'weights')}[{total(first, tap)}])"
        shader.add(f"sum += {masked(read(at), inside, 'vec4f()')} * {weight};")
    return shader.give("sum")


def max_pool(gpu: Gpu, x: View, rows: Axis, columns: Axis, y: Output) -> Dispatch:
    shader = Map("max_pool", gpu, y)
    shader.add(f"var most = vec4f({number(-np.inf)});")
    for _, at, inside in _taps(shader, rows, columns):
        shader.add(f"most = maximum(most, {masked(shader.vector(x, at, 3), inside, 'most')});")
    return shader.give("most")


def _counted_taps(axis: Axis, count_padding: bool) -> Storage:
    """For each output. Taps that ceil mode puts past the padding never count."""
    low, high = (-axis.before, axis.input + axis.after) if count_padding else (0, axis.input)
    places = (
        np.add.outer(np.arange(axis.output) * axis.stride, np.arange(axis.kernel) * axis.dilation)
        - axis.before
    )
    return Storage.of(((low <= places) & (places < high)).sum(1))


def average_pool(gpu: Gpu, x: View, rows: Axis, columns: Axis, count_padding: bool, y: Output) -> Dispatch:
    shader = Map("average_pool", gpu, y)
    shader.add("var sum = vec4f();")
    for _, at, inside in _taps(shader, rows, columns):
        shader.add(f"sum += {masked(shader.vector(x, at, 3), inside, 'vec4f()')};")
    counts = [
        f"{shader.bind(_counted_taps(axis, count_padding), 'counts')}[{place}]"
        for axis, place in zip((rows, columns), shader.at[1:3], strict=True)
    ]
    return shader.give(f"sum / ({' * '.join(counts)})")
