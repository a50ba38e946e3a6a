"""Checks a case's answer, then times its contestants in turns."""

import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tools.benchmark.case import CACHE, Case, Openers
from tools.benchmark.peers import Call


@dataclass
class Result:
    name: str
    threads: int
    arithmetic: str
    operations: float = 0
    bytes: float = 0
    seconds: dict[str, float] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)

    @property
    def best_peer(self) -> str | None:
        return min(
            (who for who in self.seconds if who != "pykernels"), key=self.seconds.__getitem__, default=None
        )

    @property
    def ratio(self) -> float | None:
        """The fastest peer's time over ours."""
        return (
            self.seconds[self.best_peer] / self.seconds["pykernels"]
            if self.best_peer and "pykernels" in self.seconds
            else None
        )


def _arrays(outputs: Any) -> list[Any]:
    return [np.asarray(y) for y in (outputs if isinstance(outputs, list | tuple) else [outputs])]


def relative_error(outputs: list[Any], expected: list[Any]) -> float:
    errors = [
        np.linalg.norm(got.astype(float) - want) / max(float(np.linalg.norm(want.astype(float))), 1e-30)
        if got.shape == want.shape
        else np.inf
        for got, want in zip(outputs, expected, strict=True)
    ]
    return float(np.max(errors))


def time_in_turns(calls: dict[str, Call], rounds: int, round_seconds: float) -> dict[str, float]:
    """Each contestant's best round, where a round is the median of its later calls."""
    best = dict.fromkeys(calls, float("inf"))
    for _ in range(rounds):
        for who, call in calls.items():
            time.sleep(round_seconds / 2)  # lets the last contestant's workers stop spinning
            stamps = [time.perf_counter()]
            while len(stamps) < 7 or stamps[-1] - stamps[0] < round_seconds:
                call()
                stamps.append(time.perf_counter())
            best[who] = min(best[who], float(np.median(np.diff(stamps[len(stamps) // 2 :]))))
    return best


def time_afresh(openers: Openers, requests: int, rounds: int) -> dict[str, float]:
    """Each contestant's best mean time for a request. Every round opens it anew, so nothing is warm."""
    best = dict.fromkeys(openers, float("inf"))
    for _ in range(rounds):
        for who, opener in openers.items():
            call = opener()
            time.sleep(0.1)
            start = time.perf_counter()
            call()
            best[who] = min(best[who], (time.perf_counter() - start) / requests)
    return best


def run_case(case: Case, threads: int, rounds: int, round_seconds: float) -> Result:
    CACHE.mkdir(exist_ok=True)
    contest = case.contest(threads)
    result = Result(case.name, threads, case.arithmetic, contest.operations)
    calls, answers = {}, {}
    for who, opener in contest.openers.items():
        try:
            call = opener()
            answers[who], calls[who] = _arrays(call()), call
        except Exception as error:  # a peer may be absent, or lack an operator
            result.problems[who] = f"{type(error).__name__}: {' '.join(str(error).split())[:100]}"
    if ours := answers.pop("pykernels", None):
        result.bytes = contest.bytes and contest.bytes + sum(y.nbytes for y in ours)
        error_size = relative_error(ours, next(iter(answers.values()), ours))
        if not error_size <= case.tolerance:
            result.problems["pykernels"] = (
                f"wrong answer: error {error_size:.1e}, where {case.tolerance:.0e} is allowed"
            )
            del calls["pykernels"]
    if contest.requests:
        result.seconds = time_afresh(
            {who: contest.openers[who] for who in calls}, contest.requests, rounds - 2
        )
    else:
        result.seconds = time_in_turns(calls, rounds, round_seconds)
    return result
