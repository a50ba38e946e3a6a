"""Joins consecutive steps into chains that run band by band, where that saves trips beyond the L2 cache."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from pykernels.native.cpu import Cpu
from pykernels.native.library import core
from pykernels.native.memory import ceil_div, round_up
from pykernels.plan.cutting import barrier_cycles, cheapest_cut, spill_cycles
from pykernels.plan.schedule import balanced_unit
from pykernels.plan.steps import PythonStep, Rows, Step
from pykernels.plan.tensor import ARENA_SLOT, Buffer

CHAIN = core.driver("chain")
MAX_STAGES = 8
HEADER_BYTES = 128
WINDOW_SHARE = 0.4  # of the L2 cache
RESIDENT_SHARE = 0.7  # the windows and all the stages' weights


class Link(NamedTuple):
    step: Step
    rows: Rows
    height: int
    row_bytes: int
    weight_bytes: int

    @classmethod
    def of(cls, step: Step) -> "Link":
        assert step.rows
        target = step.rows.target
        weight_bytes = sum(tensor.buffer.nbytes for tensor in step.tensors if tensor.is_constant)
        return cls(step, step.rows, target.shape[1], target[0, 0].nbytes, weight_bytes)


class Banding(NamedTuple):
    band_rows: int
    extra_cycles: float  # on each thread's clock


def _row_counts(stages: Sequence[Link], band_rows: int, warm: bool) -> list[int]:
    """The rows that each stage's window holds for one band. A warm band finds its overlap computed."""
    counts, fresh = [band_rows], band_rows
    for stage, reader in reversed(list(pairwise(stages))):
        counts.append(min((fresh - 1) * reader.rows.stride + reader.rows.extent, stage.height))
        fresh = min(fresh * reader.rows.stride, counts[-1]) if warm else counts[-1]
    return counts[::-1]


def _window_bytes(stages: Sequence[Link], band_rows: int) -> int:
    counts = _row_counts(stages, band_rows, warm=True)
    return sum(count * stage.row_bytes for count, stage in zip(counts, stages[:-1], strict=False))


def _unit_rows(stages: Sequence[Link], threads: int) -> int:
    """The fewest rows of the last stage that give every stage the multiple that it likes."""
    unit = scale = 1
    for stage in reversed(stages):
        unit, scale = max(unit, stage.rows.multiple // scale), scale * stage.rows.stride
    return balanced_unit(unit, stages[-1].height * stages[-1].rows.target.shape[0], threads)


def _banding(stages: Sequence[Link], threads: int, cpu: Cpu) -> Banding | None:
    """The band height for a chain and what chaining costs, or None if it would not stay in cache."""
    unit, last = _unit_rows(stages, threads), stages[-1]
    least = _window_bytes(stages, unit)
    if least + sum(stage.weight_bytes for stage in stages) > RESIDENT_SHARE * cpu.l2:
        return None
    growth = max(_window_bytes(stages, 2 * unit) - least, 1)
    band_rows = unit * min(
        1 + max(int(WINDOW_SHARE * cpu.l2 - least), 0) // growth, ceil_div(last.height, unit)
    )
    images = last.rows.target.shape[0]
    units = images * ceil_div(last.height, unit)
    overlap = sum(
        max(reader.rows.extent - reader.rows.stride, 0) * stage.row_bytes
        for stage, reader in pairwise(stages)
    )
    per_band = overlap / cpu.rates.l2_bytes + cpu.rates.cycles(calls=12 * len(stages))
    cycles = images * ceil_div(last.height, band_rows) * per_band / threads
    if threads > 1:  # the shares may be uneven, and neighbours both compute the rows at their border
        cycles += sum(stage.step.cycles for stage in stages) * (
            ceil_div(units, threads) / units - 1 / threads
        )
        for stage, count in zip(stages, _row_counts(stages, 1, warm=False), strict=True):
            repeated = max(count - stage.height / last.height, 0)
            cycles += repeated * stage.step.cycles / (images * stage.height)
    return Banding(band_rows, cycles)


def _cut_cycles(stage: Link, threads: int, cpu: Cpu) -> float:
    """What it costs to write a stage's whole output before anything reads it."""
    return 2 * spill_cycles(stage.rows.target.nbytes / threads, cpu) + barrier_cycles(threads, cpu)


def _make_chain(stages: Sequence[Link], band_rows: int, threads: int) -> Step:
    windows = [stage.rows.target.buffer for stage in stages[:-1]]
    first_slot = 1 + max(tensor.buffer.slot for stage in stages for tensor in stage.step.tensors)
    offset, described = HEADER_BYTES, []
    for index, (stage, count) in enumerate(
        zip(stages, _row_counts(stages, band_rows, warm=False), strict=True)
    ):
        step, rows = stage.step, stage.rows
        geometry = {
            "height": stage.height,
            "extent": rows.extent,
            "stride": rows.stride,
            "padding": rows.padding,
        }
        by_rows = replace(step, args=step.args | rows.args)
        described.append({"step": by_rows, "row_bytes": stage.row_bytes, "window_offset": offset} | geometry)
        if index < len(windows):
            windows[index].slot, windows[index].nbytes = first_slot + index, round_up(count * stage.row_bytes)
            offset += windows[index].nbytes
    unit, last = _unit_rows(stages, threads), stages[-1]
    args = {
        "stage_count": len(stages),
        "stages": described,
        "unit_rows": unit,
        "band_rows": band_rows,
        "first_slot": first_slot,
        "scratch_offset": offset,
    }
    images, cycles = last.rows.target.shape[0], sum(stage.step.cycles for stage in stages)
    nodes = list(dict.fromkeys(node for stage in stages for node in stage.step.nodes))
    for node in nodes:
        node.notes.append(f"runs in a chain of {len(stages)} steps, in bands of {band_rows} rows")
    return Step(
        CHAIN,
        args,
        images * ceil_div(last.height, unit),
        cycles,
        flops=sum(stage.step.flops for stage in stages),
        scratch=offset + max(stage.step.scratch for stage in stages),
        chunk_cycles=cycles * band_rows / (images * last.height) / 50,
        nodes=nodes,
        little={kernel: other for stage in stages for kernel, other in stage.step.little.items()},
    )


def _chain_run(run: Sequence[Step], threads: int, cpu: Cpu) -> list[Step]:
    """The cheapest way to cut a run of linked steps into chains."""
    stages = [Link.of(step) for step in run]
    cuts = [_cut_cycles(stage, threads, cpu) for stage in stages]

    def offer(start: int, end: int) -> tuple[float, tuple[list[Link], int]] | None:
        chained = stages[start:end]
        banding = (
            Banding(0, 0) if len(chained) == 1 else _banding(chained, threads, cpu) if cuts[start] else None
        )
        return banding and (banding.extra_cycles + cuts[end - 1], (chained, banding.band_rows))

    chains = cheapest_cut(len(stages), MAX_STAGES, offer)
    return [_make_chain(chained, rows, threads) if rows else chained[0].step for chained, rows in chains]


def _is_link(writer: Step | PythonStep, reader: Step | PythonStep, uses: Counter[Buffer]) -> bool:
    """Whether `reader` alone takes all of `writer`'s output, as the same rows."""
    if not (isinstance(writer, Step) and isinstance(reader, Step) and writer.rows and reader.rows):
        return False
    passed, read = writer.rows.target, reader.rows.source
    is_whole = passed.buffer.slot == ARENA_SLOT and passed.buffer.nbytes == passed.nbytes
    is_same = (read.buffer, read.offset, read.shape[:2], read.nbytes) == (
        passed.buffer,
        0,
        passed.shape[:2],
        passed.nbytes,
    )
    return is_whole and is_same and uses[passed.buffer] == 2 and passed.is_dense() and read.is_dense()


def chain_steps(steps: Sequence[Step | PythonStep], threads: int, cpu: Cpu) -> Iterator[Step | PythonStep]:
    uses = Counter(tensor.buffer for step in steps for tensor in step.tensors)
    ends = [index + 1 for index, pair in enumerate(pairwise(steps)) if not _is_link(*pair, uses)]
    for start, end in pairwise([0, *ends, len(steps)]):
        run = steps[start:end]
        yield from (
            _chain_run([step for step in run if isinstance(step, Step)], threads, cpu)
            if len(run) > 1
            else run
        )
