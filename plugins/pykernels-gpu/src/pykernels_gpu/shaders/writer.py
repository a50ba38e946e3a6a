"""Writes one shader: its bindings, its launch, and reads and writes of tensors. Sizes are literals in it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import NamedTuple

from pykernels_gpu.families import Gpu
from pykernels_gpu.shaders.functions import HELPERS
from pykernels_gpu.tensors import Shape, Storage, View, ceil_div, in_slices

GROUP_THREADS = 64  # of shaders that are not tuned

BUILT_INS = {
    "group_id": "@builtin(workgroup_id) group_id: vec3u",
    "local_index": "@builtin(local_invocation_index) local_index: u32",
    "subgroup_lane": "@builtin(subgroup_invocation_id) subgroup_lane: u32",
}


class Dispatch(NamedTuple):
    name: str
    source: str
    bindings: list[Storage]
    groups: Shape
    iterations: int  # the most that one thread's loops make in all


def scaled(term: str, factor: int) -> str:
    if term == "0" or factor == 0:
        return "0"
    return term if factor == 1 else f"({term}) * {factor}" if " " in term else f"{term} * {factor}"


def total(*terms: str | int) -> str:
    return " + ".join(str(term) for term in terms if str(term) != "0").replace("+ -", "- ") or "0"


def unravel(index: str, sizes: Sequence[int]) -> list[str]:
    """The coordinates of a flat index, which is less than the product of `sizes`."""
    coordinates = []
    for axis, size in enumerate(sizes):
        inner, outer = prod(sizes[axis + 1 :]), prod(sizes[:axis])
        quotient = index if inner == 1 else f"{index} / {inner}"
        coordinates.append("0" if size == 1 else quotient if outer == 1 else f"{quotient} % {size}")
    return coordinates


class Shader:
    """Each thread finds its place in `grid` as `id`, which may lie past the end.

    `order` says which axis of the grid the first, second and third axis of the launch walks. A work group
    holds `copies` threads for each place. It is declared flat, which subgroup operations require.
    """

    def __init__(
        self,
        name: str,
        gpu: Gpu,
        grid: Shape,
        group: Shape = (GROUP_THREADS, 1, 1),
        order: str = "xyz",
        copies: int = 1,
    ) -> None:
        self.name, self.threads = name, prod(group) * copies
        self.declarations: list[str] = []
        self._lines: list[str] = []
        self._names: dict[Storage, str] = {}
        self._indent, self._repeats, self._iterations = 1, 1, 0
        counts = [ceil_div(grid[axis], group[axis]) for axis in map("xyz".index, order)]
        walked = [f"group_id.{axis}" for axis in "xyz"]
        if max(counts) > gpu.max_groups:  # the groups are numbered, and launched as rows of a rectangle
            self.add(f"let group_number = group_id.y * {gpu.max_groups} + group_id.x;")
            self.add(f"if (group_number >= {prod(counts)}) {{ return; }}")
            walked = unravel("group_number", counts[::-1])[::-1]
            counts = [gpu.max_groups, ceil_div(prod(counts), gpu.max_groups), 1]
        self.groups = tuple(counts)
        self.group_place = [walked[order.index(axis)] for axis in "xyz"]
        self.add(f"let local_id = vec3u({', '.join(unravel('local_index', (copies, *group[::-1]))[:0:-1])});")
        self.add(f"let id = vec3i(vec3u({', '.join(self.group_place)}) * vec3u{group} + local_id);")

    def stop_at(self, count: int) -> None:
        self.add(f"if (id.x >= {count}) {{ return; }}")

    def add(self, line: str) -> None:
        self._lines.append("  " * self._indent + line)

    def let(self, name: str, value: str) -> str:
        """Names a value, unless it is a plain number or a name already."""
        if value.isdigit() or value.isidentifier():
            return value
        self.add(f"let {name} = {value};")
        return name

    @contextmanager
    def block(self, head: str = "") -> Iterator[None]:
        self.add(f"{head} {{".lstrip())
        self._indent += 1
        yield
        self._indent -= 1
        self.add("}")

    @contextmanager
    def when(self, conditions: Sequence[str]) -> Iterator[None]:
        with self.block(f"if ({' && '.join(conditions)})" if conditions else ""):
            yield

    @contextmanager
    def loop(self, name: str, end: int, step: int = 1, start: str = "0") -> Iterator[str]:
        """Gives the counter. Where there is a single turn, there is no loop."""
        turns = ceil_div(end, step)
        if turns == 1 and start == "0":
            yield "0"
            return
        outer, self._repeats = self._repeats, self._repeats * turns
        self._iterations += self._repeats + outer  # and the turn that finds the end
        with self.block(f"for (var {name} = {start}; {name} < {end}; {name} += {step})"):
            yield name
        self._repeats = outer

    def bind(self, storage: Storage, name: str = "source") -> str:
        """The storage's name in this shader. Only the one called "result" can be written."""
        if storage not in self._names:
            self._names[storage] = f"{name}{len(self._names)}" if name in self._names.values() else name
        return self._names[storage]

    def coordinates(self, view: View) -> list[str]:
        """Of the element `id.x` of a new sliced view. The channel is the first of its slice."""
        assert view.channel is not None
        sizes = list(in_slices(view.shape, view.channel))
        first, *places = unravel("id.x", [sizes.pop(view.channel), *sizes])
        places.insert(view.channel, scaled(first, 4))
        return [self.let(f"c{axis}", place) for axis, place in enumerate(places)]

    def address(self, view: View, at: Sequence[str]) -> str:
        """Axes of size 1 broadcast."""
        terms = [
            scaled(f"({place}) >> 2" if axis == view.channel and place != "0" else place, stride)
            for axis, (place, stride, size) in enumerate(zip(at, view.strides, view.shape, strict=True))
            if size > 1
        ]
        return total(*(f"({term})" if term.endswith(">> 2") else term for term in terms), view.offset)

    def scalar(self, view: View, at: Sequence[str]) -> str:
        element = f"{self.bind(view.storage)}[{self.address(view, at)}]"
        if view.channel is None:
            return element
        return f"f32({element}[{f'({at[view.channel]}) & 3' if view.shape[view.channel] > 1 else 0}])"

    def vector(self, view: View, at: Sequence[str], axis: int, is_aligned: bool = True) -> str:
        """Four neighbours along `axis`. Those outside the view are junk."""
        if view.shape[axis] == 1:
            return f"vec4f({self.scalar(view, at)})"
        if view.channel == axis and is_aligned:
            return f"vec4f({self.bind(view.storage)}[{self.address(view, at)}])"
        return by_lanes(
            lambda lane: self.scalar(
                view, replaced(at, axis, f"clamp({total(at[axis], lane)}, 0, {view.shape[axis] - 1})")
            )
        )

    def finish(self) -> Dispatch:
        body = "\n".join(self._lines)
        helpers: list[str] = []
        for name, helper in HELPERS.items():
            if any(f"{name}(" in text for text in (body, *helpers)):
                helpers.append(helper)
        parameters = ", ".join(text for name, text in BUILT_INS.items() if name in body)
        parts = [
            *(["enable f16;"] if any(storage.scalar == "f16" for storage in self._names) else []),
            *(_declare(index, *pair) for index, pair in enumerate(self._names.items())),
            *self.declarations,
            *helpers,
            f"@compute @workgroup_size({self.threads})",
            f"fn main({parameters}) {{\n{body}\n}}",
        ]
        return Dispatch(self.name, "\n".join(parts), list(self._names), self.groups, self._iterations)


def _declare(index: int, storage: Storage, name: str) -> str:
    space = (
        "uniform" if storage.is_uniform else "storage, read_write" if name == "result" else "storage, read"
    )
    length = f", {storage.count}" if storage.is_uniform else ""
    return f"@group(0) @binding({index}) var<{space}> {name}: array<{storage.element}{length}>;"


def by_lanes(scalar: Callable[[int], str]) -> str:
    return f"vec4f({', '.join(map(scalar, range(4)))})"


def replaced(at: Sequence[str], axis: int, place: str) -> list[str]:
    return [place if index == axis else old for index, old in enumerate(at)]


def lanes_below(first: str, end: int) -> str:
    return f"vec4i(0, 1, 2, 3) + ({first}) < vec4i({end})"


class Output(NamedTuple):
    """A sliced result, and all that happens to a value on its way there."""

    view: View
    steps: tuple[str, ...] = ()  # from `unary_steps`
    bias: Storage | None = None
    residual: Storage | None = None  # laid out like the result

    def store(self, shader: Shader, value: str, index: str, channel: str) -> None:
        """`channel` is the first of the slice."""
        assert self.view.channel is not None
        channels, storage = self.view.shape[self.view.channel], self.view.storage
        with shader.block():
            index = shader.let("at", index)
            shader.add(f"var v = vec4f({value});")
            if self.bias:
                shader.add(f"v += {shader.bind(self.bias, 'bias')}[({channel}) >> 2];")
            if self.residual:
                shader.add(f"v += vec4f({shader.bind(self.residual, 'residual')}[{index}]);")
            for step in self.steps:
                shader.add(f"v = {step};")
            if channels % 4:
                shader.add(f"v = select(vec4f(), v, {lanes_below(channel, channels)});")
            shader.add(f"{shader.bind(storage, 'result')}[{index}] = {storage.element}(v);")
