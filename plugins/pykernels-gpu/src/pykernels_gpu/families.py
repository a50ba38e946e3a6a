"""What planning knows about a GPU: its family's preferences, and its own limits."""

import re
import tomllib
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import TypedDict


class Blocks(TypedDict):
    waves: int  # per compute unit, at one output per thread, from which these blocks are used
    shapes: list[list[int]]  # (x, y, slices), the preferred first


@dataclass(frozen=True)
class Family:
    name: str
    matches: str  # a pattern for the adapter's type, vendor and name
    compute_units: int  # typical; WebGPU does not tell
    units_by_name: dict[str, int]  # for members that are far from typical
    wave: int  # threads that run in step
    subgroup: int  # the most lanes that a shader can count on; some compilers pick a width for each shader
    max_iterations: int  # of all the loops of one thread
    blocks: list[Blocks]
    group: list[int]
    order: str
    ids: list[str]  # those to choose among
    weights: str
    layout: str
    unroll: int  # at most
    busy_waves: int  # per compute unit; with fewer, threads split each sum between them
    max_split: int
    constant_bytes: int  # a filter up to this size is read from constant memory
    winograd_slices: int  # the fewest source and output slices for which the transforms pay
    winograd_tiles: int


@cache
def families() -> dict[str, Family]:
    rows = tomllib.loads((files("pykernels_gpu") / "families.toml").read_text())
    return {name: Family(name, **rows["unknown"] | row) for name, row in rows.items()}


def family_of(description: str) -> Family:
    return next(family for family in families().values() if re.search(family.matches, description))


@dataclass(frozen=True)
class Gpu:
    """The default limits are those that a desktop GPU of any family meets."""

    name: str
    family: Family
    subgroup: int  # 0 without subgroup operations
    has_f16: bool = True
    max_buffer_bytes: int = 1 << 30
    max_constant_bytes: int = 1 << 16
    max_shared_bytes: int = 1 << 14
    max_threads: int = 256  # in a work group
    max_groups: int = 65535  # along one axis of a launch

    @classmethod
    def typical(cls, name: str) -> "Gpu":
        return cls(f"a typical GPU of the family {name}", families()[name], families()[name].subgroup)

    @property
    def compute_units(self) -> int:
        known = (
            units for pattern, units in self.family.units_by_name.items() if re.search(pattern, self.name)
        )
        return next(known, self.family.compute_units)
