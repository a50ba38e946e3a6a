"""Times each step of a plan, and sets it against this machine's limits."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any

import numpy as np

from pykernels.inspection.limits import Limits, measure_limits
from pykernels.native.memory import Array
from pykernels.plan import Plan
from pykernels.program import NodeReport, Part, Program, StagedProgram, StepReport, joined_reports

MIN_RUNS = 3
FIGURES = ("step", "µs", "time", "GFLOP/s", "GB/s")


@dataclass(frozen=True)
class StepProfile:
    index: int  # in the order of running
    stage: int
    name: str
    op: str
    group: str  # the operator and algorithm, or the driver of a step that joins several nodes
    shapes: str
    kernels: list[str]
    threads: int
    start: float  # seconds from the start of the run
    seconds: float
    flops: int
    bytes: int  # of the tensors that it reads and writes, each counted once
    flavor: str  # the arithmetic limit that applies
    level: str  # the nearest cache that could hold those bytes, or "memory"
    compute_share: float  # of the arithmetic limit
    bandwidth_share: float  # of the bandwidth of `level`


@dataclass(frozen=True)
class Profile:
    cpu: str
    threads: int
    runs: int
    seconds: float  # the sum of the steps' medians
    limits: Limits
    steps: list[StepProfile]  # slowest first

    @property
    def summary(self) -> str:
        return (
            f"{self.seconds * 1e3:.3f} ms in {len(self.steps)} step(s) on {self.threads} thread(s) "
            f"of {self.cpu}; medians of {self.runs} runs"
        )

    def figures(self, step: StepProfile) -> list[str]:
        """A step's row in a table, under the headings FIGURES."""
        times = [f"{step.seconds * 1e6:.1f}", f"{step.seconds / self.seconds:.1%}"]
        compute = f"{step.flops / step.seconds / 1e9:.0f} ({step.compute_share:.0%} of {step.flavor})"
        bandwidth = f"{step.bytes / step.seconds / 1e9:.0f} ({step.bandwidth_share:.0%} of {step.level})"
        return [str(step.index), *times, compute if step.flops else "", bandwidth]


def time_steps(plans: Sequence[Plan], arrays: Sequence[Array], seconds: float) -> list[Array]:
    """Runs the plans in turn, so that drift touches all alike. Gives each one's times as [runs, steps]."""
    outputs = [np.empty(shape, dtype) for shape, dtype in plans[0].outputs]
    for plan in plans:
        plan.run([*arrays, *outputs])
    times: list[list[list[float]]] = [[] for _ in plans]
    deadline = time.perf_counter() + seconds
    while len(times[0]) < MIN_RUNS or time.perf_counter() < deadline:
        for plan, runs in zip(plans, times, strict=True):
            runs.append([])
            plan.run([*arrays, *outputs], runs[-1])
    return [np.array(runs) for runs in times]


def _timer(part: Part) -> Callable[[list[float]], None]:
    """Runs one stage, and appends the times of its steps."""
    runner, arrays = part
    if isinstance(runner, Program):
        plan = runner.plan_for(arrays)
        return partial(plan.run, [*arrays, *(make() for make in plan.output_makers)])

    def run(seconds: list[float]) -> None:
        start = time.perf_counter()
        runner.results(arrays)
        seconds.append(time.perf_counter() - start)

    return run


def _time_parts(parts: Sequence[Part], seconds: float) -> Array:
    """As [runs, steps]. The first run only warms up."""
    timers, runs, deadline = [*map(_timer, parts)], list[list[float]](), inf
    while len(runs) <= MIN_RUNS or time.perf_counter() < deadline:
        runs.append([])
        for timer in timers:
            timer(runs[-1])
        deadline = min(deadline, time.perf_counter() + seconds)
    return np.array(runs[1:])


def profile(program: StagedProgram, *inputs: Any, seconds: float = 1.0) -> Profile:
    """Runs an operator, a compiled function or a model on `inputs` for about `seconds`."""
    parts = program.parts(program.arrays_from(inputs))
    report = joined_reports([runner.explain(*arrays) for runner, arrays in parts])
    times = _time_parts(parts, seconds)
    limits, medians = measure_limits(report.threads, program.options.max_isa), np.median(times, axis=0)
    cpu = program.options.cpu()
    capacities = {"l2": cpu.l2 * report.threads, "l3": cpu.l3, "memory": np.inf}

    def profile_step(index: int, step: StepReport) -> StepProfile:
        nodes, took = [report.nodes[position] for position in step.nodes], max(float(medians[index]), 1e-9)
        flavor = _flavor(nodes, limits)
        level = next(level for level, capacity in capacities.items() if step.bytes <= capacity)
        return StepProfile(
            index=index,
            stage=nodes[0].stage,
            name=" + ".join(node.name for node in nodes if node.name),
            op=" + ".join(node.title for node in nodes),
            group=nodes[0].title if len(nodes) == 1 else step.driver,
            shapes=f"{', '.join(nodes[0].inputs[:2])} -> {', '.join(nodes[-1].outputs)}",
            kernels=step.kernels or [step.driver],
            threads=step.threads,
            start=float(medians[:index].sum()),
            seconds=took,
            flops=step.flops,
            bytes=step.bytes,
            flavor=flavor,
            level=level,
            compute_share=step.flops / took / limits.operations_per_second[flavor],
            bandwidth_share=step.bytes / took / limits.bytes_per_second[level],
        )

    steps = [profile_step(index, step) for index, step in enumerate(report.steps)]
    steps.sort(key=lambda step: -step.seconds)
    return Profile(report.cpu, report.threads, len(times), float(medians.sum()), limits, steps)


def _flavor(nodes: Sequence[NodeReport], limits: Limits) -> str:
    contracts = " ".join(kernel.contract for node in nodes for kernel in node.kernels)
    is_8_bit = any("int8[" in spec for node in nodes for spec in node.inputs[:2])
    wanted = "bf16" if "bf16" in contracts else "int8" if is_8_bit else "f32"
    return wanted if wanted in limits.operations_per_second else "f32"
