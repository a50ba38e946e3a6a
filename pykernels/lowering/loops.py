"""The n-dimensional loop of elementwise work."""

from collections.abc import Sequence
from itertools import pairwise
from math import prod
from typing import NamedTuple

from pykernels.errors import UnsupportedError
from pykernels.lowering.site import Site
from pykernels.native.library import core
from pykernels.native.memory import ceil_div, round_up
from pykernels.plan import (
    FIRST_ARRAY_SLOT,
    Fields,
    Rows,
    Schedule,
    Step,
    Tensor,
    coalesce,
    divides,
    larger,
    typical,
)
from pykernels.registry import Kernel

MAP = core.driver("map")
MAX_RANK = 12
LEAST_UNIT, UNITS_PER_THREAD = 4096, 8

Extent = tuple[int, int]  # rows and columns


def overwritable_inputs(schedule: Schedule) -> set[int]:
    """Where the only step is a loop, the inputs that it reads just where it then writes the output."""
    if len(schedule.steps) != 1 or not isinstance(step := schedule.steps[0], Step) or step.driver is not MAP:
        return set()
    y, *sources = step.tensors
    slots = {x.buffer.slot for x in sources}
    slots -= {x.buffer.slot for x in sources if (x.offset, x.strides, x.dtype) != (0, y.strides, y.dtype)}
    return {slot - FIRST_ARRAY_SLOT for slot in slots} if y.offset == 0 and y.is_dense() else set()


class Loop(NamedTuple):
    """At least two axes, the slowest first, with strides for each of `tensors`. The first is the output."""

    tensors: Sequence[Tensor]
    shape: list[int]
    strides: list[list[int]]

    @classmethod
    def over(cls, target: Tensor, *sources: Tensor) -> "Loop":
        """Walks `target` in memory order, in as few axes as all the tensors allow."""
        tensors, order = [target, *(source.broadcast_to(target.shape) for source in sources)], target.order
        walks = [[tensor.strides[axis] for axis in order] for tensor in tensors]
        shape, strides = coalesce([target.shape[axis] for axis in order], walks)
        if len(shape) > MAX_RANK:
            raise UnsupportedError(f"{len(shape)} axes remain after merging; the limit is {MAX_RANK}")
        while len(shape) < 2:
            shape.insert(0, 1)
            for tensor, walk in zip(tensors, strides, strict=True):
                walk.insert(0, tensor.itemsize)
        return cls(tensors, shape, strides)

    def extent(self, elements: int) -> Extent:
        """Whole rows, or a part of one, with at most so many elements."""
        return larger(1, elements // self.shape[-1]), elements

    def unit(self, threads: int) -> Extent:
        """As large as still lets threads even out their work, since each break in a stream costs."""
        return self.extent(larger(LEAST_UNIT, round_up(prod(self.shape) // (UNITS_PER_THREAD * threads))))

    def emit(
        self,
        site: Site,
        kernel: Kernel,
        cycles_per_element: float,
        params: Sequence[float] = (),
        unit: Extent | None = None,
    ) -> None:
        """Adds a step that runs one kernel on all the tensors."""
        stage = {"kernel": kernel, "inputs": list(range(1, len(self.tensors))), "params": list(params)}
        unit = unit or self.unit(site.threads)
        self.emit_stages(site, [stage], cycles_per_element, unit, unit)

    def emit_stages(
        self, site: Site, stages: list[Fields], cycles_per_element: float, unit: Extent, block: Extent
    ) -> None:
        *outer, rows, columns = self.shape
        operands = zip(self.tensors, self.strides, strict=True)
        args = {
            "rank": len(self.shape),
            "shape": self.shape,
            "unit_rows": unit[0],
            "unit_columns": unit[1],
            "block_rows": block[0],
            "block_columns": block[1],
            "operand_count": len(self.tensors),
            "operands": [{"start": tensor, "strides": walk} for tensor, walk in operands],
            "stage_count": len(stages),
            "stages": stages,
        }
        units = prod(outer) * ceil_div(rows, unit[0]) * ceil_div(columns, unit[1])
        cycles = typical(prod(self.shape)) * cycles_per_element + site.rates.cycles(calls=typical(units))
        site.step(MAP, args, units, cycles, rows=self._image_rows(site))

    def _image_rows(self, site: Site) -> Rows | None:
        """The step as units of one image row, if the loop walks a dense image in order."""
        target, *sources = self.tensors
        if target.ndim != 4 or any(slower < faster for slower, faster in pairwise(self.strides[0])):
            return None
        order, (*_, rows, columns) = target.order, self.shape
        images = [x for x in sources if x.is_dense(order) and not x.is_constant]
        if not images or not target.is_dense(order):
            return None
        width = target.shape[order[2]] * target.shape[order[3]]
        if divides(width, columns):
            args = {"unit_rows": 1, "unit_columns": width}
        elif divides(columns, width) and divides(width, rows * columns):
            args = {"unit_rows": width // columns, "unit_columns": columns}
        else:
            return None
        recent = {tensor.buffer for step in site.builder.steps[-1:] for tensor in step.tensors}
        source = max(images, key=lambda x: x.buffer in recent)
        return Rows(source.transpose(order), target.transpose(order), args)
