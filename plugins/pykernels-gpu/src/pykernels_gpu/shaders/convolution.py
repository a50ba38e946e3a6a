"""The convolution generator. Each thread sums a block of outputs over all taps and source slices."""

from collections.abc import Callable
from itertools import product
from math import prod

from pykernels_gpu.families import Gpu
from pykernels_gpu.parameters import Parameters, Problem
from pykernels_gpu.shaders.windows import masked
from pykernels_gpu.shaders.writer import Dispatch, Output, Shader, scaled, total, unravel
from pykernels_gpu.tensors import Array, Storage, ceil_div, padded


def pack_weights(weight: Array, groups: int, block_slices: int, layout: str) -> Array:
    """From [O, *taps, I] to the order of reading: [block, tap, source slice, slice in the block, 4, 4]."""
    by_group = weight.reshape(groups, len(weight) // groups, -1, weight.shape[-1])
    whole = padded(padded(by_group, 1, 4 * block_slices), 3, 4)
    matrices = whole.reshape(-1, block_slices, 4, whole.shape[2], whole.shape[3] // 4, 4)
    return matrices.transpose(0, 3, 4, 1, *((2, 5) if layout == "O4I4" else (5, 2)))


class Convolution(Shader):
    """A block's columns lie a whole grid apart, so that neighbouring threads touch neighbouring memory."""

    def __init__(
        self, gpu: Gpu, problem: Problem, p: Parameters, x: Storage, weights: Storage, sums: str
    ) -> None:
        super().__init__("convolution", gpu, p.grid(problem), p.group, p.order, p.split)
        self.problem, self.p, self.vector_type = problem, p, f"vec4<{sums}>"
        self.source, self.weights = self.bind(x), self.bind(weights, "weights")
        self.outputs = list(product(range(p.block[2]), range(p.block[1]), range(p.block[0])))
        self.sums = [f"sum_s{s}_y{j}_x{i}" for s, j, i in self.outputs]
        self._find_block()
        for name in self.sums:
            self.add(f"var {name} = {self.vector_type}();")
        self._sum_taps()
        if p.split > 1:
            self._join_parts()

    def _find_block(self) -> None:
        problem, p = self.problem, self.p
        blocks, grid = problem.blocks(p.block), p.grid(problem)
        ragged = [axis for axis in range(3) if grid[axis] % p.group[axis]]
        self.live = [f"id.{'xyz'[axis]} < {grid[axis]}" for axis in ragged]
        if self.live and not (p.shares_weights or p.split > 1):
            self.add(f"if (!({' && '.join(self.live)})) {{ return; }}")
            self.live, ragged = [], []
        # Spare threads that must stay, to help the others or to reach barriers, repeat the last block.
        ids = [
            f"min(id.{name}, {grid[axis] - 1})" if axis in ragged else f"id.{name}"
            for axis, name in enumerate("xyz")
        ]
        if p.ids == "linear_all":
            ids = unravel(ids[0], blocks[::-1])[::-1]
        elif p.ids == "linear_xy":
            ids[1], ids[0] = unravel(ids[0], blocks[1::-1])
        if (
            p.group[2] == 1 and p.ids != "linear_all"
        ):  # so that compilers see that all threads read one weight
            ids[2] = f"i32({self.group_place[2]})"
        x, y, self.z = (self.let(f"block_{name}", place) for name, place in zip("xyz", ids, strict=True))
        image, row = unravel(y, (problem.batch, blocks[1] // problem.batch))
        group, first = unravel(self.z, (problem.groups, blocks[2] // problem.groups))
        self.image, self.group_index = self.let("image", image), self.let("group_index", group)
        self.first_slice = self.let("first_slice", scaled(first, p.block[2]))
        self.xs = [self.let(f"x{i}", total(x, i * blocks[0])) for i in range(p.block[0])]
        self.ys = [self.let(f"y{j}", total(scaled(row, p.block[1]), j)) for j in range(p.block[1])]

    def _sum_taps(self) -> None:
        problem, p, rows, columns = self.problem, self.p, self.problem.rows, self.problem.columns
        plane, share = problem.batch * rows.input * columns.input, problem.sources // p.split
        part = self.let("part", f"i32(local_index) / {prod(p.group)}" if p.split > 1 else "0")
        xs = [f"min({x}, {columns.output - 1})" if columns.output % p.block[0] else x for x in self.xs]
        ys = [f"min({y}, {rows.output - 1})" if rows.output % p.block[1] else y for y in self.ys]
        with self.loop("ky", rows.kernel) as ky:
            seen_rows = [rows.locate(self, f"row{j}", y, ky) for j, y in enumerate(ys)]
            with self.loop("kx", columns.kernel) as kx:
                seen_columns = [columns.locate(self, f"column{i}", x, kx) for i, x in enumerate(xs)]
                pixels = {}
                for (j, (row, row_inside)), (i, (column, inside)) in product(
                    enumerate(seen_rows), enumerate(seen_columns)
                ):
                    index = total(scaled(total(scaled(self.image, rows.input), row), columns.input), column)
                    pixels[j, i] = self.let(f"pixel_y{j}_x{i}", index), row_inside + inside
                tap = total(scaled(self.z, problem.taps), scaled(ky, columns.kernel), kx)
                with self.loop("s", share, p.unroll) as counter:
                    s = total(scaled(part, share), counter)
                    start = self.let("w", scaled(total(scaled(tap, problem.sources), s), 4 * p.block[2]))
                    base = self.let(
                        "plane", scaled(total(scaled(self.group_index, problem.sources), s), plane)
                    )
                    weight = self._fetch_weights(start, 4 * p.block[2] * p.unroll)
                    for step in range(p.unroll):
                        with self.block():
                            for (j, i), (pixel, inside) in pixels.items():
                                value = (
                                    f"{self.vector_type}({self.source}[{total(base, step * plane, pixel)}])"
                                )
                                self.add(
                                    f"let in_y{j}_x{i} = {masked(value, inside, f'{self.vector_type}()')};"
                                )
                            self._multiply(weight, 4 * p.block[2] * step)

    def _fetch_weights(self, start: str, count: int) -> Callable[[int], str]:
        """Makes `count` weight vectors ready. The result gives the expression for each."""
        p, width = self.p, self.p.broadcast_width
        if p.weights == "workgroup":
            self.declarations.append(f"var<workgroup> staged: array<{self.vector_type}, {count}>;")
            self.add("workgroupBarrier();")
            for first in range(0, count, p.threads):
                index = total("i32(local_index)", first)
                with self.when([f"{index} < {count}"] if first + p.threads > count else []):
                    self.add(f"staged[{index}] = {self.vector_type}({self.weights}[{total(start, index)}]);")
            self.add("workgroupBarrier();")
            return lambda k: f"staged[{k}]"
        if width:  # in f32, as broadcasts of f16 are a further feature
            for first in range(0, count, width):
                index = total(start, first, f"i32(subgroup_lane % {min(width, count - first)})")
                self.add(f"let held{first // width} = vec4f({self.weights}[{index}]);")
            return lambda k: f"{self.vector_type}(subgroupBroadcast(held{k // width}, {k % width}u))"
        return lambda k: f"{self.vector_type}({self.weights}[{total(start, k)}])"

    def _multiply(self, weight: Callable[[int], str], first: int) -> None:
        for k in range(4 * self.p.block[2]):
            self.add(f"let w{k} = {weight(first + k)};")
        for name, (s, j, i) in zip(self.sums, self.outputs, strict=True):
            source, vectors = f"in_y{j}_x{i}", [f"w{4 * s + k}" for k in range(4)]
            if self.p.layout == "O4I4":
                self.add(
                    f"{name} += {self.vector_type}({', '.join(f'dot({w}, {source})' for w in vectors)});"
                )
            else:
                terms = [f"{w} * {source}.{lane}" for w, lane in zip(vectors, "xyzw", strict=True)]
                self.add(f"{name} = {name} + {' + '.join(terms)};")

    def _join_parts(self) -> None:
        """The first part of each sum collects the others, in a fixed order."""
        threads, team = self.p.threads, prod(self.p.group)
        self.declarations.append(
            f"var<workgroup> parts: array<{self.vector_type}, {threads * len(self.sums)}>;"
        )
        for k, name in enumerate(self.sums):
            self.add(f"parts[{total('local_index', k * threads)}] = {name};")
        self.add("workgroupBarrier();")
        self.add("if (part > 0) { return; }")
        with self.loop("other", threads, team, start=str(team)) as other:
            for k, name in enumerate(self.sums):
                self.add(f"{name} += parts[{total('i32(local_index)', other, k * threads)}];")

    def store(self, y: Output) -> Dispatch:
        problem, block = self.problem, self.p.block
        height, width = problem.rows.output, problem.columns.output
        for name, (s, j, i) in zip(self.sums, self.outputs, strict=True):
            own_slice = total(self.first_slice, s)
            edges = [
                (self.xs[i], width, (i + 1) * ceil_div(width, block[0]) > width),
                (self.ys[j], height, 0 < height % block[1] <= j),
                (own_slice, problem.outputs, 0 < problem.outputs % block[2] <= s),
            ]
            with self.when([*self.live, *(f"{place} < {end}" for place, end, may_pass in edges if may_pass)]):
                where = total(scaled(self.group_index, problem.outputs), own_slice)
                row = total(scaled(self.image, height), self.ys[j])
                y.store(
                    self,
                    name,
                    total(scaled(where, problem.pixels), scaled(row, width), self.xs[i]),
                    scaled(where, 4),
                )
        return self.finish()
