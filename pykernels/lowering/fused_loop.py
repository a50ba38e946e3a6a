"""Runs any number of elementwise kernels in one pass over memory, in turn on each L1-sized block."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pykernels.lowering.loops import Loop
from pykernels.lowering.site import Site
from pykernels.native.memory import DType
from pykernels.plan import Fields, Tensor, identity, typical
from pykernels.registry import Declined, Kernel

# As in csrc/drivers/map.h. A temporary keeps room for the vector that a spread kernel writes too far.
MAX_OPERANDS, MAX_STAGES, MAX_TEMPORARIES, TEMPORARY_BYTES = 12, 24, 8, 8192 - 256
SHORT_ROW = 128  # elements; shorter rows are joined into one
TINY_BLOCK = 64  # elements


class Temporary(NamedTuple):
    """The result of a stage."""

    stage: int
    dtype: DType

    def as_dtype(self, dtype: Any) -> "Temporary":
        return Temporary(self.stage, np.dtype(dtype))


Operand = Tensor | Temporary


class KernelCall(NamedTuple):
    kernel: Kernel
    inputs: Sequence[Operand]
    dtype: DType
    params: Sequence[float]
    operations: float  # per vector


class FusedLoop:
    """Collects the stages that compute a node's output. Every tensor broadcasts to that output."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self._stages: list[KernelCall] = []

    def apply(
        self,
        contract: str,
        *inputs: Operand,
        dtype: DType,
        params: Sequence[float] = (),
        operations: float = 2,
    ) -> Temporary:
        self._stages.append(KernelCall(self.site.kernel(contract), inputs, dtype, params, operations))
        return Temporary(len(self._stages) - 1, dtype)

    def finish(self, result: Operand) -> Tensor:
        """Adds the step that writes `result`, which is the last stage's or else a tensor."""
        shape = self.site.outputs[0].shape
        if isinstance(result, Tensor):
            return result.broadcast_to(shape)
        read = [x for stage in self._stages for x in stage.inputs if isinstance(x, Tensor)]
        sources = list({_identity(x): x for x in read}.values())
        order = max(sources, key=lambda x: typical(x.size)).broadcast_to(shape).order
        y = self.site.output(order, gaps=bool(shape) and typical(shape[order[-1]]) >= 8)
        loop = self._loop(y, sources)
        stages = self._assign_places(loop, sources)
        operations = sum(stage.operations / stage.kernel.traits["lanes"] for stage in self._stages)
        traffic = sum(typical(x.nbytes) for x in (y, *sources)) / typical(y.size) / self.site.rates.l2_bytes
        unit = block = loop.unit(self.site.threads)
        if len(stages) > 1:
            block = loop.extent(TEMPORARY_BYTES // max(stage["output_bytes"] for stage in stages))
        loop.emit_stages(self.site, stages, max(self.site.rates.cycles(operations), traffic), unit, block)
        return y

    def _loop(self, y: Tensor, sources: Sequence[Tensor]) -> Loop:
        """A loop in whose last axis each input is contiguous or constant."""
        loop = Loop.over(y, *sources)
        usable = [
            x if walk[-1] in (0, x.itemsize) else self.site.dense(x[(None,) * (y.ndim - x.ndim)], y.order)
            for x, walk in zip(sources, loop.strides[1:], strict=True)
        ]
        if any(new is not old for new, old in zip(usable, sources, strict=True)):
            loop = Loop.over(y, *usable)
        shape = typical(loop.shape)
        if shape[-2] * shape[-1] < TINY_BLOCK:  # a longer axis makes better rows
            longest = shape.index(max(shape[:-1]))
            for axes in (loop.shape, *loop.strides):
                axes[longest], axes[-2] = axes[-2], axes[longest]
        return loop

    def _assign_places(self, loop: Loop, sources: Sequence[Tensor]) -> list[Fields]:
        """The driver's stages: first those that join short rows, then ours."""
        *_, rows, columns = loop.shape
        is_flat = dict(enumerate(walk[-2] == columns * walk[-1] for walk in loop.strides))
        free = list(range(MAX_OPERANDS, MAX_OPERANDS + MAX_TEMPORARIES))
        places: dict[Any, int] = {}
        stages: list[Fields] = []

        def add(kernel: Kernel, inputs: list[int], size: int, is_last: bool = False, **fields: Any) -> int:
            if not free or len(stages) == MAX_STAGES or len(loop.tensors) > MAX_OPERANDS:
                raise Declined("one pass cannot hold so many values")
            output = 0 if is_last else free.pop()
            flat = all(is_flat.get(place, True) for place in (output, *inputs))
            fields |= {"kernel": kernel, "output": output, "inputs": inputs, "output_bytes": size}
            stages.append(fields | {"is_flat": int(flat)})
            return output

        joins_rows = is_flat[0] and typical(rows) >= 4 and typical(columns) < SHORT_ROW
        for place, x in enumerate(sources, 1):
            places[_identity(x)] = place
            if joins_rows and not is_flat[place]:
                kernel, repeats = self.site.kernel(f"spread.x{8 * x.itemsize}"), not loop.strides[place][-2]
                places[_identity(x)] = add(kernel, [place], x.itemsize, repeats_row=int(repeats))
        reads = [[_identity(x) for x in stage.inputs] for stage in self._stages]
        last_reader = {key: index for index, keys in enumerate(reads) for key in keys if type(key) is int}
        for index, (kernel, _, dtype, params, _) in enumerate(self._stages):
            inputs = [places[key] for key in reads[index]]
            is_last = index == len(self._stages) - 1
            places[index] = add(kernel, inputs, dtype.itemsize, is_last, params=list(params))
            free += [places[writer] for writer, reader in last_reader.items() if reader == index]
        return stages


def _identity(x: Operand) -> Hashable:
    """For a temporary, the number of its stage."""
    if isinstance(x, Temporary):
        return x.stage
    return x.buffer, x.itemsize, identity((x.offset, x.shape, x.strides))
