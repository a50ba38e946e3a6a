"""A cell that runs once for each position of a sequence. It is planned once, however long that is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pykernels.errors import ArgumentError
from pykernels.ir import Graph, Op, Spec, specialize
from pykernels.lowering import CpuDevice, Site
from pykernels.native.library import core
from pykernels.native.memory import Array
from pykernels.plan import CYCLES_PER_CALL, Step, Tensor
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
        return specialize(
            self.cell, [Spec(x.shape[i < self.sequence_count :], x.dtype) for i, x in enumerate(inputs)]
        )

    def infer(self, *inputs: Spec) -> list[Spec]:
        for old, new in zip(inputs[self._states], self._shaped_cell(inputs).outputs, strict=True):
            if new.spec and new.spec[:2] != old[:2]:
                raise ArgumentError(
                    f"a state is {old.dtype} {old.shape}; expected {new.dtype} {new.spec.shape}"
                )
        return [Spec((inputs[0].shape[0], *x.shape), x.dtype) for x in inputs[self._states]]

    def reference(self, *inputs: Array) -> list[Array]:
        histories = [np.empty(x.shape, x.dtype) for x in self.infer(*map(Spec.of, inputs))]
        operands = list(inputs)
        for t in range(len(inputs[0]))[:: -1 if self.backwards else 1]:
            operands[: self.sequence_count] = [x[t] for x in inputs[: self.sequence_count]]
            for history, y in zip(
                histories, specialize(self.cell, [*map(Spec.of, operands)]).outputs, strict=True
            ):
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
        steps = self._plan_cell(site, self._shaped_cell(inputs), [x.strides[1:] for x in reads])
        _repeat(site, steps, [*reads, *(history[1:] for history in histories)], length)
        return [history[1:][way] for history in histories]

    @staticmethod
    def _plan_cell(site: Site, cell: Graph, strides: Sequence[tuple[int, ...]]) -> list[Step]:
        builder = replace(site.builder, steps=[], records=[], faults=[], copies={})
        planned = CpuDevice().plan(cell, strides, builder).steps
        steps = [step for step in planned if isinstance(step, Step)]
        if len(steps) < len(planned):
            raise Declined(
                next(f"its {x.op.label} {x.notes[-1]}" for x in builder.records if x.slow and x.op)
            )
        if builder.faults or len(steps) > MAX_STEPS:
            raise Declined(f"its cell checks indices, or has over {MAX_STEPS} steps")
        site.record.decisions += [decision for record in builder.records for decision in record.decisions]
        site.note(f"repeats a cell of {len(steps)} steps")
        return steps


def _repeat(site: Site, steps: Sequence[Step], cursors: Sequence[Tensor], length: int) -> None:
    def emit(part: Sequence[Step], first: int, positions: int, units: int) -> None:
        args = {
            "positions": positions,
            "units": units,
            "step_count": len(part),
            "steps": [{"step": step, "units": step.units} for step in part],
            "cursor_count": len(cursors),
            "cursors": [{"start": x[first], "stride": x.strides[0]} for x in cursors],
        }
        site.step(
            REPEAT,
            args,
            units,
            positions * sum(step.cycles for step in part),
            flops=positions * sum(step.flops for step in part),
            scratch=max(step.scratch for step in part),
            chunk_cycles=part[0].chunk_cycles,
        )

    assert len(cursors) <= MAX_CURSORS
    cycles = sum(step.cycles for step in steps)
    # Threads need steps of their own at each position, and planning those pays only for a costly cell.
    if site.threads > 1 and cycles >= 30 * site.rates.barrier:
        for position in range(length):
            for step in steps:
                emit([step], position, 1, step.units)
    else:
        per_call = int(CYCLES_PER_CALL // (cycles + 1)) + 1
        for first in range(0, length, per_call):
            emit(steps, first, min(per_call, length - first), 1)
