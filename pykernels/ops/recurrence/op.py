"""A cell that runs once for each position of a sequence. It is planned once, however long that is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise

import numpy as np

from pykernels.errors import ArgumentError
from pykernels.ir import Graph, Op, Spec, specialize
from pykernels.lowering import CpuDevice, Site
from pykernels.native.library import core
from pykernels.native.memory import Array
from pykernels.plan import CYCLES_PER_CALL, Schedule, Step, Tensor, larger, typical
from pykernels.registry import Declined

REPEAT = core.driver("repeat")
MAX_STEPS, MAX_CURSORS = 32, 16


@dataclass(frozen=True, eq=False)
class Recurrence(Op):
    """(*sequences, *states, *others) -> each state after every position, along a new first axis.

    `cell` takes one item of each sequence, the states and the others, and gives the new states.
    """

    cell: Graph
    sequence_count: int
    backwards: bool = False

    @property
    def output_count(self) -> int:
        return len(self.cell.outputs)

    @property
    def _states(self) -> slice:
        return slice(self.sequence_count, self.sequence_count + self.output_count)

    def _shaped_cell(self, inputs: Sequence[Spec | Tensor]) -> Graph:
        items = [Spec(x.shape[1:], x.dtype) for x in inputs[: self.sequence_count]]
        others = [Spec(x.shape, x.dtype) for x in inputs[self.sequence_count :]]
        return specialize(self.cell, [*items, *others])

    def infer(self, *inputs: Spec) -> list[Spec]:
        for old, new in zip(inputs[self._states], self._shaped_cell(inputs).outputs, strict=True):
            if new.spec and new.spec[:2] != old[:2]:
                raise ArgumentError(f"a state is {old.dtype} {old.shape}; expected {new.dtype} {new.shape}")
        return [Spec((inputs[0].shape[0], *x.shape), x.dtype) for x in inputs[self._states]]

    def reference(self, *inputs: Array) -> list[Array]:
        histories = [np.empty(x.shape, x.dtype) for x in self.infer(*map(Spec.of, inputs))]
        operands = list(inputs)
        for t in range(len(inputs[0]))[:: -1 if self.backwards else 1]:
            operands[: self.sequence_count] = [x[t] for x in inputs[: self.sequence_count]]
            folded = specialize(self.cell, [*map(Spec.of, operands)])
            for history, y in zip(histories, folded.outputs, strict=True):
                history[t] = y.data
            operands[self._states] = [history[t] for history in histories]
        return histories

    def lower(self, site: Site, *inputs: Tensor) -> list[Tensor]:
        length, way = inputs[0].shape[0], slice(None, None, -1 if self.backwards else 1)
        # Position t reads row t of a history, and writes row t + 1.
        histories = [Tensor.empty((length + 1, *x.shape), x.dtype)[way] for x in inputs[self._states]]
        for first, history in zip(inputs[self._states], histories, strict=True):
            site.copy(first, history[0])
        reads = [
            *(x[way] for x in inputs[: self.sequence_count]),
            *histories,
            *(x.broadcast_to((length, *x.shape)) for x in inputs[self._states.stop :]),
        ]
        cell = self._plan_cell(site, self._shaped_cell(inputs), [x.strides[1:] for x in reads])
        _repeat(site, cell, [*reads, *(history[1:] for history in histories)], length)
        return [history[1:][way] for history in histories]

    @staticmethod
    def _plan_cell(site: Site, cell: Graph, strides: Sequence[tuple[int, ...]]) -> Schedule:
        builder = replace(site.builder, steps=[], records=[], faults=[], copies={})
        planned = CpuDevice().plan(cell, strides, builder)
        steps = planned.steps
        if not all(isinstance(step, Step) for step in steps):
            causes = (f"its {x.op.label} {x.notes[-1]}" for x in builder.records if x.slow and x.op)
            raise Declined(next(causes))
        if builder.faults or len(steps) > MAX_STEPS:
            raise Declined(f"its cell checks indices, or has over {MAX_STEPS} steps")
        site.record.decisions += [decision for record in builder.records for decision in record.decisions]
        site.note(f"repeats a cell of {len(steps)} steps")
        return planned


def _repeat(site: Site, cell: Schedule, cursors: Sequence[Tensor], length: int) -> None:
    assert len(cursors) <= MAX_CURSORS
    steps = [step for step in cell.steps if isinstance(step, Step)]
    cycles = sum(step.cycles for step in steps)
    # Threads meet after each step at each position, which pays only for a costly cell.
    is_shared = cycles >= 30 * site.rates.barrier
    shares = [cell.share_out(step) if is_shared else (1, 1) for step in steps]
    entries = [
        {"step": step, "units": step.units, "threads": threads, "chunks": chunks}
        for step, (threads, chunks) in zip(steps, shares, strict=True)
    ]
    args = {"step_count": len(steps), "steps": entries, "cursor_count": len(cursors)}
    flops, scratch = sum(step.flops for step in steps), reduce(larger, (step.scratch for step in steps))
    details = {"scratch": scratch, "inner_threads": max(typical(threads) for threads, _ in shares)}
    per_call = int(CYCLES_PER_CALL // (cycles + 1)) + 1
    for first, end in pairwise([*range(0, typical(length), per_call), length]):
        # Indexing records the guard that an open length reaches `first`.
        starts = [{"start": x[first], "stride": x.strides[0]} for x in cursors]
        count = end - first
        call = args | {"positions": count, "cursors": starts}
        site.step(REPEAT, call, 1, typical(count) * cycles, flops=count * flops, **details)
