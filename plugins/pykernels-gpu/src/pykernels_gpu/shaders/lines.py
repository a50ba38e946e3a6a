"""Reductions and softmax. A team of threads walks each line, and joins its results in work-group memory."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from math import inf, prod

from pykernels_gpu.families import Gpu
from pykernels_gpu.shaders.functions import number
from pykernels_gpu.shaders.writer import GROUP_THREADS, Dispatch, Output, Shader, lanes_below, scaled, unravel
from pykernels_gpu.tensors import View, ceil_div, in_slices

ELEMENTS_PER_THREAD = 4  # with fewer, joining costs more than sharing saves

# name -> (the value that changes nothing, how two values join)
REDUCTIONS = {
    "sum": (0.0, "{} + {}"),
    "mean": (0.0, "{} + {}"),
    "max": (-inf, "maximum({}, {})"),
    "min": (inf, "minimum({}, {})"),
}


class Lines(Shader):
    def __init__(self, name: str, gpu: Gpu, x: View, axes: Sequence[int]) -> None:
        self.x, self.channel = x, x.fastest_axis
        sizes = in_slices(x.shape, self.channel)
        self.along = {axis: sizes[axis] for axis in sorted(axes)}
        across = {axis: size for axis, size in enumerate(sizes) if axis not in axes}
        self.length, self.count = prod(self.along.values()), prod(across.values())
        wanted = 1 << (ceil_div(self.length, ELEMENTS_PER_THREAD) - 1).bit_length()
        self.team = min(wanted, gpu.max_threads, 256)
        teams = max(GROUP_THREADS // self.team, 1)
        super().__init__(name, gpu, (self.team, self.count, 1), (self.team, teams, 1))
        if self.team > 1:
            self.declarations.append(f"var<workgroup> partial: array<vec4f, {self.team * teams}>;")
        # Threads past the end repeat the last line, as all must reach the barriers.
        self.start = self._place(["0"] * len(sizes), self.let("line", f"min(id.y, {self.count - 1})"), across)

    def _place(self, at: list[str], index: str, sizes: dict[int, int]) -> list[str]:
        at = list(at)
        for axis, place in zip(sizes, unravel(index, list(sizes.values())), strict=True):
            at[axis] = self.let(f"c{axis}", scaled(place, 4 if axis == self.channel else 1))
        return at

    @contextmanager
    def walk(self) -> Iterator[tuple[list[str], str]]:
        """The coordinates and the value of each element that falls to this thread."""
        with self.loop("step", self.length, self.team, "id.x") as step:
            at = self._place(self.start, step, self.along)
            yield at, self.let("element", self.vector(self.x, at, self.channel))

    def reduce(self, name: str, function: str, term: Callable[[str], str] = str) -> str:
        """Gives the whole team the result for its line."""
        neutral, join = f"vec4f({number(REDUCTIONS[function][0])})", REDUCTIONS[function][1].format
        self.add(f"var {name} = {neutral};")
        with self.walk() as (at, element):
            value = term(element)
            if self.channel in self.along:
                value = (
                    f"select({neutral}, {value}, {lanes_below(at[self.channel], self.x.shape[self.channel])})"
                )
            self.add(f"{name} = {join(name, value)};")
        if self.team > 1:
            mine = "partial[local_index]"
            self.add(f"{mine} = {name};")
            self.add("workgroupBarrier();")
            with self.block(f"for (var half = {self.team // 2}u; half > 0; half /= 2)"):
                with self.when(["local_id.x < half"]):
                    self.add(f"{mine} = {join(mine, 'partial[local_index + half]')};")
                self.add("workgroupBarrier();")
            self.add(f"{name} = partial[local_index - local_id.x];")
            self.add("workgroupBarrier();")
        if self.channel in self.along:
            for swizzle in ("yxwz", "zwxy"):
                self.add(f"{name} = {join(name, f'{name}.{swizzle}')};")
        return name


def reduce(gpu: Gpu, function: str, x: View, axes: Sequence[int], y: Output) -> Dispatch:
    """The result keeps the reduced axes, and is sliced along `x.fastest_axis`."""
    shader = Lines(function, gpu, x, axes)
    result = shader.reduce("result_so_far", function)
    if function == "mean":
        result += f" / {number(prod(x.shape[axis] for axis in axes))}"
    with shader.when(["id.x == 0", f"id.y < {shader.count}"]):
        y.store(shader, result, shader.address(y.view, shader.start), shader.start[shader.channel])
    return shader.finish()


def softmax(gpu: Gpu, x: View, axis: int, is_log: bool, y: Output) -> Dispatch:
    shader = Lines("softmax", gpu, x, [axis])
    shader.reduce("most", "max")
    shader.reduce("sum", "sum", lambda element: f"keep_nan({element} - most, exp({element} - most))")
    with shader.when([f"id.y < {shader.count}"]), shader.walk() as (at, element):
        value = f"{element} - most - log(sum)" if is_log else f"exp({element} - most) / sum"
        y.store(shader, f"keep_nan(sum, {value})", shader.address(y.view, at), at[shader.channel])
    return shader.finish()
