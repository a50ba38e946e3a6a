"""Winograd's F(4x4, 3x3). Between its two transforms lies a pointwise convolution with 36 groups."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from pykernels_gpu.families import Gpu
from pykernels_gpu.parameters import Problem
from pykernels_gpu.shaders.functions import number
from pykernels_gpu.shaders.windows import masked
from pykernels_gpu.shaders.writer import Dispatch, Output, Shader, scaled, total, unravel
from pykernels_gpu.tensors import Array, Storage, ceil_div, padded

TILE, SPAN = 4, 6
# How far a tile's products may exceed its weakest pixel. On noise, one tile in a thousand passes 56.
MAX_CANCELLATION = 128

# With infinity. They keep the matrices' entries closer to 1 than 0, ±1 and ±2 do, which matters in f16.
POINTS = np.array([0, 0.5**0.5, -(0.5**0.5), 2**0.5, -(2**0.5)])


def _evaluation(terms: int) -> Array:
    """From a polynomial's coefficients to its values at the points."""
    return np.vstack([np.vander(POINTS, terms, increasing=True), np.eye(terms)[-1]])


_interpolation = np.linalg.inv(_evaluation(SPAN)).T
_scales = np.array([row[np.abs(row) > 1e-9][-1] for row in _interpolation])[:, None]
INPUT_MATRIX = (_interpolation / _scales).round(12)
WEIGHT_MATRIX = _evaluation(3) * _scales
OUTPUT_MATRIX = _evaluation(TILE).T


def _tiles(problem: Problem) -> tuple[int, int, int]:
    return problem.batch, ceil_div(problem.rows.output, TILE), ceil_div(problem.columns.output, TILE)


def products(problem: Problem) -> Problem:
    images, down, across = _tiles(problem)
    return Problem.of_pixels(images * down * across, problem.sources, problem.outputs, SPAN**2)


def obstacle(problem: Problem, gpu: Gpu) -> str | None:
    geometry = {(axis.kernel, axis.stride, axis.dilation) for axis in (problem.rows, problem.columns)}
    if geometry != {(3, 1, 1)} or problem.groups > 1:
        return "Winograd needs a 3x3 kernel, stride 1, no dilation and one group"
    tensors = products(problem).pixels * max(problem.sources, problem.outputs)
    if 16 * SPAN**2 * max(tensors, 4 * problem.sources * (problem.outputs + 8)) > gpu.max_buffer_bytes:
        return "Winograd's transformed tensors would not fit a buffer"
    if TILE**2 * 9 * (problem.sources + 4) > gpu.family.max_iterations:
        return "Winograd's loops would be too long for this device"
    return None


def transform_weights(weight: Array) -> Array:
    """From [O, 3, 3, I] to the [36 * O, I] of the products, with O in whole slices."""
    taps = padded(weight, 0, 4).transpose(1, 2, 0, 3).reshape(9, -1)
    return np.asarray(np.kron(WEIGHT_MATRIX, WEIGHT_MATRIX) @ taps, np.float32).reshape(-1, weight.shape[-1])


def _combine(shader: Shader, name: str, matrix: Array, values: Sequence[str]) -> list[str]:
    def term(factor: float, value: str) -> str:
        return "0" if factor == 0 else value if factor == 1 else f"{number(factor)} * {value}"

    return [shader.let(f"{name}_{i}", total(*map(term, row, values))) for i, row in enumerate(matrix)]


def _start(name: str, gpu: Gpu, problem: Problem, slices: int) -> tuple[Shader, list[str]]:
    """One thread for each slice of each tile. Gives the slice, the image, and the tile's row and column."""
    count = slices * products(problem).pixels
    shader = Shader(name, gpu, (count, 1, 1))
    shader.stop_at(count)
    places = unravel("id.x", (slices, *_tiles(problem)))
    return shader, list(map(shader.let, ("slice", "image", "tile_y", "tile_x"), places))


def _index(problem: Problem, height: int, width: int, at: Sequence[str]) -> str:
    return total(*map(scaled, at, (problem.batch * height * width, height * width, width, 1)))


def _read(shader: Shader, problem: Problem, x: Storage, at: Sequence[str]) -> str:
    return f"vec4f({shader.bind(x)}[{_index(problem, problem.rows.input, problem.columns.input, at)}])"


def transform_input(gpu: Gpu, problem: Problem, x: Storage, y: Storage) -> Dispatch:
    shader, (slice_, image, tile_y, tile_x) = _start("winograd_input", gpu, problem, problem.sources)
    _, down, across = _tiles(problem)
    rows = problem.rows._replace(output=down, kernel=SPAN, stride=TILE)
    columns = problem.columns._replace(output=across, kernel=SPAN, stride=TILE)
    seen_columns = [columns.locate(shader, f"column{i}", tile_x, str(i)) for i in range(SPAN)]
    halves = []
    for j in range(SPAN):
        row, row_inside = rows.locate(shader, f"row{j}", tile_y, str(j))
        values = []
        for i, (column, inside) in enumerate(seen_columns):
            value = _read(shader, problem, x, (slice_, image, row, column))
            values.append(shader.let(f"in{j}_{i}", masked(value, row_inside + inside, "vec4f()")))
        halves.append(_combine(shader, f"half{j}", INPUT_MATRIX, values))
    for i, line in enumerate(zip(*halves, strict=True)):
        for j, value in enumerate(_combine(shader, f"out{i}", INPUT_MATRIX, line)):
            index = total("id.x", (j * SPAN + i) * (y.count // SPAN**2))
            shader.add(f"{shader.bind(y, 'result')}[{index}] = {y.element}({value});")
    return shader.finish()


def transform_output(
    gpu: Gpu, problem: Problem, sums: Storage, x: Storage, weights: Storage, y: Output
) -> Dispatch:
    """The transforms smear a NaN, an infinity or a large value's rounding error over a whole tile. Such a
    tile is computed again directly, from `x` and from `weights` in I4O4 for a block of one slice."""
    shader, (slice_, image, tile_y, tile_x) = _start("winograd_output", gpu, problem, problem.outputs)
    height, width = problem.rows.output, problem.columns.output
    halves = []
    shader.add("var peak = vec4f();")
    for j in range(SPAN):
        places = [total("id.x", (j * SPAN + i) * (sums.count // SPAN**2)) for i in range(SPAN)]
        values = [
            shader.let(f"in{j}_{i}", f"vec4f({shader.bind(sums, 'sums')}[{at}])")
            for i, at in enumerate(places)
        ]
        for value in values:
            shader.add(f"peak = max(peak, abs({value}));")
        halves.append(_combine(shader, f"half{j}", OUTPUT_MATRIX, values))
    tile = [
        _combine(shader, f"out{i}", OUTPUT_MATRIX, line) for i, line in enumerate(zip(*halves, strict=True))
    ]

    def inside(row: str, column: str) -> list[str]:
        return [f"{place} < {end}" for place, end in ((row, height), (column, width)) if end % TILE]

    def store(value: str, row: str, column: str) -> None:
        with shader.when(inside(row, column)):
            y.store(
                shader, value, _index(problem, height, width, (slice_, image, row, column)), scaled(slice_, 4)
            )

    top, left = scaled(tile_y, TILE), scaled(tile_x, TILE)
    pixels = [
        (tile[i][j], total(top, j), total(left, i))
        for j, i in product(range(min(TILE, height)), range(min(TILE, width)))
    ]
    shader.add(f"let least = largest(peak) / {number(MAX_CANCELLATION)};")
    shader.add(f"var is_sound = is_finite({total(*(value for line in tile for value in line))});")
    for value, row, column in pixels:
        with shader.when(inside(row, column)):
            shader.add(f"is_sound = is_sound && largest(abs({value})) >= least;")
    with shader.when(["is_sound"]):
        for pixel in pixels:
            store(*pixel)
        shader.add("return;")
    with shader.loop("pixel", TILE**2):
        row, column = (
            shader.let("y", total(top, f"pixel / {TILE}")),
            shader.let("x", total(left, f"pixel % {TILE}")),
        )
        _sum_directly(shader, problem, x, weights, (slice_, image, row, column))
        store("sum", row, column)
    return shader.finish()


def _sum_directly(shader: Shader, problem: Problem, x: Storage, weights: Storage, at: Sequence[str]) -> None:
    slice_, image, y_at, x_at = at
    rows, columns = problem.rows, problem.columns
    shader.add("var sum = vec4f();")
    with shader.loop("tap", 9):
        row, row_inside = rows.locate(shader, "row", f"min({y_at}, {rows.output - 1})", "tap / 3")
        column, inside = columns.locate(shader, "column", f"min({x_at}, {columns.output - 1})", "tap % 3")
        with shader.loop("s", problem.sources) as s:
            value = _read(shader, problem, x, (s, image, row, column))
            shader.add(f"let seen = {masked(value, row_inside + inside, 'vec4f()')};")
            shader.add(f"let w = (({slice_} * 9 + tap) * {problem.sources} + {s}) * 4;")
            for k, lane in enumerate("xyzw"):
                shader.add(f"sum += vec4f({shader.bind(weights, 'weights')}[w + {k}]) * seen.{lane};")
