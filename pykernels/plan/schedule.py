"""A finished list of steps with its memory laid out. Making one opens no library and packs nothing."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from pykernels.errors import Error
from pykernels.native.cpu import Cpu
from pykernels.native.memory import ceil_div, round_up
from pykernels.plan.arena import place_buffers
from pykernels.plan.sizes import clamped, identity, if_at_least, larger, sizes_in, smaller, typical
from pykernels.plan.steps import PythonStep, Step
from pykernels.plan.tensor import CONSTANT_SLOT, Buffer, Tensor

MAX_CHUNKS_PER_THREAD = 8
FAULT_BYTES = 16


class Fault(NamedTuple):
    """Two int64 that a step may set at run time: a flag, and the value that `error` reports."""

    record: Tensor
    error: Callable[..., Error]  # takes the value, and then `sizes`
    sizes: tuple[int, ...] = ()


def balanced_unit(preferred: int, rows: int, threads: int) -> int:
    """The rows in a unit: `preferred`, unless there would be too few units for threads to share evenly."""
    units = ceil_div(typical(rows), preferred)
    return 1 if units % threads and units < MAX_CHUNKS_PER_THREAD * threads else preferred


def _work(step: Step) -> int:
    """A number that grows as the step's cycles do."""
    if sizes_in(step.flops):
        return step.flops
    sizes = [tensor.size for tensor in step.tensors if tensor.is_open]
    return max(sizes, key=typical) * 1024 if sizes else int(step.cycles)


class Schedule:
    """The workspace of a run holds the fault records, the arena, then each thread's scratch."""

    def __init__(
        self,
        steps: Sequence[Step | PythonStep],
        outputs: Sequence[Tensor],
        threads: int,
        cpu: Cpu,
        faults: Sequence[Fault] = (),
    ) -> None:
        self.cpu = cpu
        self.steps, self.outputs, self.threads, self.faults = steps, outputs, threads, faults
        self.arena_bytes = place_buffers(
            (step.tensors for step in steps), round_up(len(faults) * FAULT_BYTES)
        )
        for index, fault in enumerate(faults):
            fault.record.buffer.offset = index * FAULT_BYTES
        needs = {identity(step.scratch): step.scratch for step in steps if isinstance(step, Step)}
        self.scratch_bytes = round_up(reduce(larger, needs.values(), 0))

    @property
    def workspace_bytes(self) -> int:
        return self.arena_bytes + self.threads * self.scratch_bytes

    def share_out(self, step: Step) -> tuple[int, int]:
        """How many threads a step gets, and how many chunks they take it in.

        A thread must get much more work than it costs to wait for it. Threads of uneven speed always
        get small chunks, so that the last on a slow one is soon over.
        """
        if self.threads == 1:
            return 1, 1
        work, barrier = _work(step), self.cpu.rates.barrier
        per_cycle = max(typical(work), 1) / max(step.cycles, 1)
        threads = clamped(work // math.ceil(3 * barrier * per_cycle), 1, clamped(step.units, 1, self.threads))
        each = work // (threads * math.ceil(max(15 * barrier, 50 * step.chunk_cycles) * per_cycle))
        each = MAX_CHUNKS_PER_THREAD if self.cpu.little_cores else clamped(each, 1, MAX_CHUNKS_PER_THREAD)
        return threads, if_at_least(threads, 2, smaller(step.units, threads * each), 1)

    def share_out_all(self) -> None:
        """With open sizes this may add guards. After it, linking adds none."""
        for step in self.steps:
            if isinstance(step, Step):
                self.share_out(step)

    def constants(self) -> list[Buffer]:
        return list(
            {
                tensor.buffer: None
                for step in self.steps
                for tensor in step.tensors
                if tensor.buffer.slot == CONSTANT_SLOT
            }
        )
