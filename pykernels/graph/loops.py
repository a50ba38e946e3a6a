"""The n-dimensional loop that elementwise operators and copies share."""

from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING, NamedTuple

from pykernels.errors import UnsupportedError
from pykernels.native.library import core
from pykernels.plan.tensor import Tensor, coalesce
from pykernels.registry.kernels import Kernel

if TYPE_CHECKING:
    from pykernels.graph.site import Site

MAP = core.driver("map")
MAX_RANK = 12
UNIT_ELEMENTS = 8192


class Loop(NamedTuple):
    """At least two axes, the slowest first, with strides for each of `tensors`. The first is the output."""

    tensors: Sequence[Tensor]
    shape: list[int]
    strides: list[list[int]]

    @classmethod
    def over(cls, target: Tensor, *sources: Tensor) -> "Loop":
        """Walks `target` in memory order, in as few axes as all the tensors allow."""
        tensors, order = [target, *(source.broadcast_to(target.shape) for source in sources)], target.order
        shape, strides = coalesce(
            [target.shape[axis] for axis in order], [[t.strides[axis] for axis in order] for t in tensors]
        )
        if len(shape) > MAX_RANK:
            raise UnsupportedError(f"{len(shape)} axes remain after merging; the limit is {MAX_RANK}")
        while len(shape) < 2:
            shape.insert(0, 1)
            for tensor, walk in zip(tensors, strides, strict=True):
                walk.insert(0, tensor.itemsize)
        return cls(tensors, shape, strides)

    def emit(
        self,
        site: "Site",
        kernel: Kernel,
        cycles_per_element: float,
        params: Sequence[float] = (),
        unit: tuple[int, int] | None = None,
    ) -> None:
        *outer, rows, columns = self.shape
        unit_rows, unit_columns = unit or (max(1, UNIT_ELEMENTS // columns), UNIT_ELEMENTS)
        args = {
            "kernel": kernel,
            "rank": len(self.shape),
            "shape": self.shape,
            "unit_rows": unit_rows,
            "unit_columns": unit_columns,
            "operand_count": len(self.tensors),
            "operands": [
                {"start": tensor, "strides": walk}
                for tensor, walk in zip(self.tensors, self.strides, strict=True)
            ],
            "params": list(params),
        }
        units = prod(outer) * -(-rows // unit_rows) * -(-columns // unit_columns)
        site.step(MAP, args, units, prod(self.shape) * cycles_per_element + 50 * units)
