"""Races the candidates for each node.

A candidate runs inside the whole plan, so that it meets the caches as it would in use. Its plan takes turns
with the best so far, and only the steps that hold the node are compared.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pykernels.inspection.profiling import time_steps
from pykernels.ir import Hint, Spec, Tuning, cpu_key
from pykernels.lowering import Builder, Contest, NodeRecord, Timer, TunableDevice, algorithms_for, find_device
from pykernels.plan import Plan, Schedule, Workspaces
from pykernels.program import Program, describe_spec, write_tuning

MIN_GAIN = 1.03  # less than this is within the noise
MAX_ESTIMATE = 1.6  # a kernel does not race if its estimate is this many times the best of its algorithm
SECONDS_PER_RACE = 0.05

Progress = Callable[[Sequence[Any]], Iterable[Any]]


@dataclass(frozen=True)
class Race:
    node: str  # the first of the nodes that compute the same thing
    count: int  # of those nodes
    default: str
    winner: str
    candidates: int
    speedup: float  # of the steps that hold those nodes


@dataclass(frozen=True)
class TuningResult:
    cpu: str
    threads: int
    races: list[Race]
    seconds_before: float
    seconds_after: float


class Entrant(NamedTuple):
    plan: Plan
    nodes: list[set[str]]  # the keys of each step's nodes


def _choice(record: NodeRecord) -> tuple[str | None, str | None]:
    """A node's algorithm, and its costliest kernel."""
    main = max(record.decisions, key=lambda decision: decision.cycles, default=None)
    return record.algorithm.name if record.algorithm else None, main.kernel.name if main else None


def _label(choice: Iterable[str | None]) -> str:
    return " ".join(filter(None, choice))


class Racetrack:
    def __init__(self, program: Program, inputs: Sequence[Any]) -> None:
        self.program, self.arrays = program, program.arrays_from(inputs)
        self.cpu, self.workspaces = cpu_key(program.options.cpu()), Workspaces()

    def schedule(self, hints: Iterable[Hint]) -> tuple[Builder, Schedule]:
        options = replace(self.program.options, tuning=Tuning(hints))
        specs, strides = [Spec.of(x) for x in self.arrays], [x.strides for x in self.arrays]
        return self.program.schedule(specs, strides, options=options)

    def enter(self, hints: Iterable[Hint]) -> Entrant:
        _, schedule = self.schedule(hints)
        nodes = [{record.key for record in step.nodes} for step in schedule.steps]
        return Entrant(Plan.of(schedule, len(self.arrays), self.workspaces), nodes)

    def candidates(self, defaults: dict[str, NodeRecord]) -> list[Hint]:
        """Plans once with each algorithm, to learn where it applies and how it ranks its kernels."""
        ops = [record.op for record in defaults.values() if record.op]
        names = {algorithm.name for op in ops for algorithm in algorithms_for(self.program.registry, op)}
        found = []
        for algorithm in (None, *sorted(names)):
            builder, _ = self.schedule(Hint(self.cpu, key, algorithm, None) for key in defaults)
            for record in builder.records:
                if record.key in defaults and _choice(record)[0] == algorithm:
                    for kernel in _plausible_kernels(record):
                        if (algorithm, kernel) != _choice(defaults[record.key]):
                            found.append(Hint(self.cpu, record.key, algorithm, kernel))
        return list(dict.fromkeys(found))

    def speedup(self, best: Entrant, challenger: Entrant, node: str) -> float:
        """Steps may join several nodes, so the comparison grows until both plans cover the same ones."""
        region, steps = {node}, best.nodes + challenger.nodes
        while joined := [nodes for nodes in steps if nodes & region and nodes - region]:
            region = region.union(*joined)
        times = time_steps([best.plan, challenger.plan], self.arrays, SECONDS_PER_RACE)
        old, new = (
            runs[:, [bool(nodes & region) for nodes in entrant.nodes]].sum(axis=1) + 1e-9
            for runs, entrant in zip(times, (best, challenger), strict=True)
        )
        return float(np.median(old / new))


def _plausible_kernels(record: NodeRecord) -> list[str | None]:
    """Without a cost model, kernels of a lesser ISA are taken to be slower."""
    if not record.decisions:
        return [None]
    main = max(record.decisions, key=lambda decision: decision.cycles)
    least = min(cycles for _, cycles in main.ranked)
    return [
        kernel.name
        for kernel, cycles in main.ranked
        if (cycles < MAX_ESTIMATE * least if least else kernel.isa == main.kernel.isa)
    ]


def _title(record: NodeRecord) -> str:
    shapes = ", ".join(describe_spec(spec) for spec in record.inputs[:2] if spec)
    return f"{record.name or (record.op.label if record.op else 'Output')}: {shapes}"


def _lasting_gain(measure: Callable[[], float]) -> float | None:
    """A win must repeat, and the later figure counts: the first is biased by having won."""
    return gain if all((gain := measure()) >= MIN_GAIN for _ in range(3)) else None


def _ratio(best: Timer, challenger: Timer) -> float:
    return best() / challenger()


def _climb(contest: Contest) -> tuple[str, int, float]:
    """The best settings, how many raced, and their speedup."""
    settings, best, count, speedup = "", contest.prepare(""), 1, 1.0
    for change in contest.changes:
        words = {word.partition("=")[0]: word for word in f"{settings} {change}".split()}
        if best and (challenger := contest.prepare(trial := " ".join(words.values()))):
            count += 1
            if gain := _lasting_gain(partial(_ratio, best, challenger)):
                settings, best, speedup = trial, challenger, speedup * gain
    return settings, count, speedup


def _race_on_device(
    program: Program, nodes: dict[str, list[NodeRecord]], progress: Progress
) -> tuple[list[Hint], list[Race]]:
    """A device runs many nodes in one step, so it times each alone."""
    hints, races, device = [], [], find_device(program.registry, program.options.device)
    if isinstance(device, TunableDevice):
        for key, records in progress(list(nodes.items())):
            if contest := device.contest(records[0], program.options):
                settings, count, speedup = _climb(contest)
                hints += [Hint(device.machine(program.options), key, settings=settings)] if settings else []
                winner = settings or contest.default
                races.append(Race(_title(records[0]), len(records), contest.default, winner, count, speedup))
    return hints, races


def tune(
    program: Program, *inputs: Any, output: str | os.PathLike[str], progress: Progress = iter
) -> TuningResult:
    """Writes a file for the `tuning` option. It lists the nodes where the default lost."""
    track = Racetrack(program, inputs)
    builder, _ = track.schedule(())
    nodes: dict[str, list[NodeRecord]] = {}
    for record in builder.records:
        nodes.setdefault(record.key, []).append(record)
    defaults = {key: records[0] for key, records in nodes.items()}
    candidates = track.candidates(defaults)
    untuned = best = track.enter(())
    winners: dict[str, Hint] = {}
    speedups = dict.fromkeys(defaults, 1.0)
    for hint in progress(candidates):
        challenger = track.enter((winners | {hint.node: hint}).values())
        if gain := _lasting_gain(partial(track.speedup, best, challenger, hint.node)):
            best, winners[hint.node] = challenger, hint
            speedups[hint.node] *= gain
    device_hints, device_races = _race_on_device(program, nodes, progress)
    write_tuning(hints := [*winners.values(), *device_hints], output)
    races = []
    for key, record in defaults.items():
        if rivals := sum(hint.node == key for hint in candidates):
            default = _label(_choice(record))
            winner = _label((winners[key].algorithm, winners[key].kernel)) if key in winners else default
            races.append(Race(_title(record), len(nodes[key]), default, winner, 1 + rivals, speedups[key]))
    times = time_steps([untuned.plan, track.enter(hints).plan], track.arrays, 5 * SECONDS_PER_RACE)
    before, after = (float(np.median(runs.sum(axis=1))) for runs in times)
    return TuningResult(builder.cpu.name, builder.threads, races + device_races, before, after)
