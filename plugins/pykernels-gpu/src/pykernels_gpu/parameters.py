"""The record that drives the convolution generator, and the problems that it is applied to."""

import re
from dataclasses import dataclass, fields
from itertools import permutations
from math import prod
from typing import Any

import pykernels as pk
from pykernels_gpu.families import Gpu
from pykernels_gpu.shaders.windows import Axis
from pykernels_gpu.tensors import Shape, ceil_div

MAX_UNROLLED_PRODUCTS = 256  # of a 4x4 matrix and a slice

NAMED = {
    "algorithm": ("direct", "winograd"),
    "order": tuple(map("".join, permutations("xyz"))),
    "ids": ("xyz", "linear_xy", "linear_all"),
    "weights": ("global", "constant", "workgroup", "broadcast8", "broadcast16", "broadcast32"),
    "layout": ("O4I4", "I4O4"),
}
NUMBERS = {"block": 3, "group": 3, "unroll": 1, "split": 1}


@dataclass(frozen=True)
class Problem:
    batch: int
    rows: Axis
    columns: Axis
    sources: int  # slices in each group
    outputs: int  # likewise
    groups: int = 1
    has_round_weights: bool = False  # whole numbers or short binary fractions, which leave sums exact

    @classmethod
    def of_pixels(cls, count: int, sources: int, outputs: int, groups: int = 1) -> "Problem":
        """A product that maps each pixel alone, so that they all form one row."""
        return cls(1, Axis(), Axis(count, count), sources, outputs, groups)

    @property
    def pixels(self) -> int:
        return self.batch * self.rows.output * self.columns.output

    @property
    def taps(self) -> int:
        return self.rows.kernel * self.columns.kernel

    def blocks(self, block: Shape) -> Shape:
        """How many there are along x, along y through all images, and along the slices of all groups."""
        return (
            ceil_div(self.columns.output, block[0]),
            self.batch * ceil_div(self.rows.output, block[1]),
            self.groups * ceil_div(self.outputs, block[2]),
        )

    def weight_vectors(self, block: Shape) -> int:
        return self.blocks(block)[2] * self.taps * self.sources * block[2] * 4


@dataclass(frozen=True)
class Parameters:
    algorithm: str = "direct"  # with "winograd", the rest describes its 36 products
    block: Shape = (1, 1, 1)  # the outputs of one thread, along x, y and slices
    group: Shape = (8, 4, 1)
    order: str = "xyz"  # which axis the first, second and third axis of the launch walks
    ids: str = "xyz"
    unroll: int = 1  # source slices in one turn of the inner loop
    split: int = 1  # threads that share each sum
    weights: str = "global"
    layout: str = "I4O4"

    def __str__(self) -> str:
        return " ".join(word(field.name, getattr(self, field.name)) for field in fields(self))

    @property
    def broadcast_width(self) -> int:
        return int(self.weights.removeprefix("broadcast")) if self.weights.startswith("broadcast") else 0

    @property
    def shares_weights(self) -> bool:
        """Whether a work group's threads fetch weights for each other."""
        return self.weights not in ("global", "constant")

    @property
    def threads(self) -> int:
        return prod(self.group) * self.split

    def grid(self, problem: Problem) -> Shape:
        x, y, z = problem.blocks(self.block)
        return {"xyz": (x, y, z), "linear_xy": (x * y, 1, z), "linear_all": (x * y * z, 1, 1)}[self.ids]

    def work_groups(self, problem: Problem) -> int:
        return prod(map(ceil_div, self.grid(problem), self.group))

    def obstacle(self, problem: Problem, gpu: Gpu) -> str | None:
        """Why the shader would be wrong or would not compile, if it would."""
        width = self.broadcast_width
        shared = 16 * (self.threads * prod(self.block) if self.split > 1 else 4 * self.block[2] * self.unroll)
        if self.threads > gpu.max_threads:
            return f"a work group of {self.threads} threads is past the limit of {gpu.max_threads}"
        if prod(self.block) * self.unroll > MAX_UNROLLED_PRODUCTS:
            return f"the block times unroll is more than {MAX_UNROLLED_PRODUCTS}"
        if problem.sources % (self.unroll * self.split):
            return f"unroll times split does not divide the {problem.sources} source slice(s)"
        if shared > gpu.max_shared_bytes:
            return f"it needs {shared:,} bytes of work-group memory, and there are {gpu.max_shared_bytes:,}"
        if self.weights == "constant" and 16 * problem.weight_vectors(self.block) > gpu.max_constant_bytes:
            return f"the weights do not fit the {gpu.max_constant_bytes:,} bytes of constant memory"
        if self.shares_weights and (self.group[2] * self.split > 1 or self.ids == "linear_all"):
            return f"weights={self.weights} needs work groups whose threads all read the same weights"
        if width > gpu.subgroup:
            return f"weights={self.weights} needs subgroups of {width}, and this GPU assures {gpu.subgroup}"
        if width and (self.threads & (self.threads - 1) or self.threads < width):
            return f"weights={self.weights} needs a work group of {width} threads times a power of 2"
        return None


def word(name: str, value: Any) -> str:
    return f"{name}={'x'.join(map(str, value)) if isinstance(value, tuple | list) else value}"


def parse_settings(settings: str | None) -> dict[str, Any]:
    """From words such as "block=2x1x4 weights=global" to fields of Parameters."""
    found: dict[str, Any] = {}
    for name, _, value in (part.partition("=") for part in (settings or "").split()):
        if name in NAMED:
            if value not in NAMED[name]:
                raise pk.ArgumentError(
                    f"the setting {name} is {value!r}; expected one of {', '.join(NAMED[name])}"
                )
            found[name] = value
        elif name in NUMBERS:
            if not re.fullmatch("x".join(["[1-9][0-9]{0,3}"] * NUMBERS[name]), value):
                example = "x".join("2" * NUMBERS[name])
                raise pk.ArgumentError(f"the setting {name} is {value!r}; expected sizes such as {example}")
            numbers = tuple(map(int, value.split("x")))
            found[name] = numbers if len(numbers) > 1 else numbers[0]
        else:
            raise pk.ArgumentError(
                f"unknown setting {name!r}; the settings are {', '.join([*NAMED, *NUMBERS])}"
            )
    return found
