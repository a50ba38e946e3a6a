"""Cuts a run of steps into chains, within which results stay in the L2 cache."""

from collections.abc import Callable
from typing import TypeVar

from pykernels.native.cpu import Cpu

Chain = TypeVar("Chain")


def spill_cycles(size: float, cpu: Cpu) -> float:
    """For one thread to write, or to read, its part of a tensor that lies between two chains."""
    spilled = min(max(2 * size / cpu.l2 - 0.5, 0), 1)
    return spilled * size / cpu.rates.l3_bytes


def barrier_cycles(threads: int, cpu: Cpu) -> float:
    return cpu.rates.barrier if threads > 1 else 0


def cheapest_cut(
    count: int, longest: int, offer: Callable[[int, int], tuple[float, Chain] | None]
) -> list[Chain]:
    """`offer(start, end)` gives the cycles and the chain for those steps. It may refuse two or more steps,
    and is then not asked about more with the same end."""
    cycles = [0.0]  # for each prefix
    last: list[tuple[int, Chain]] = []  # its last chain, and where that starts
    for end in range(1, count + 1):
        options = []
        for start in reversed(range(max(end - longest, 0), end)):
            if (offered := offer(start, end)) is None:
                break
            options.append((cycles[start] + offered[0], start, offered[1]))
        least, start, chain = min(options, key=lambda option: option[0])
        cycles.append(least)
        last.append((start, chain))
    chains = []
    while count:
        count, chain = last[count - 1]
        chains.append(chain)
    return chains[::-1]
