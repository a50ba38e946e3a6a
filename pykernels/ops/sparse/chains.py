"""Cuts a list of stages into chains, and shares each chain out between threads."""

import math
from collections.abc import Collection, Sequence
from itertools import pairwise
from math import gcd, prod
from typing import NamedTuple

from pykernels.native.cpu import Cpu
from pykernels.native.memory import ceil_div, round_up
from pykernels.native.rates import Rates
from pykernels.ops.sparse.strips import LINE_PIXELS, Span, Strip, walk
from pykernels.plan import Buffer, Tensor, barrier_cycles, cheapest_cut, larger, smaller, spill_cycles

MAX_STAGES = 16
BAND_SHARE = 0.6  # of the L2 cache, for all that one band touches
BAND_PIXELS = 64  # at least; narrower strips waste the broadcasts
WHOLE_SHARE = 0.7  # for a stage's input and output, if there is only one band


class Chain(NamedTuple):
    """Only the last stage's output is ever whole. Each image is cut into `parts`, and those into `bands`."""

    cycles: float  # on the clock
    stages: Sequence[Strip]
    parts: int
    bands: int
    by_channel: bool  # the parts are groups of channels, rather than spans of pixels

    def channel_parts(self, index: int) -> int:
        """How many groups of channels a stage is cut into."""
        return self.parts if self.by_channel and index >= first_divisible(self.stages) else 1

    def span(self, part: int) -> Span:
        """The pixels of the output that a part writes."""
        last = self.stages[-1]
        whole = 0, last.pixels
        return whole if self.by_channel else cut_evenly(whole, last.granule, self.parts, part)


def image_bytes(tensor: Tensor) -> int:
    return 4 * prod(tensor.shape[1:])


def cut_evenly(span: Span, granule: int, count: int, index: int) -> Span:
    granules = ceil_div(span[1] - span[0], granule)
    begin, end = (span[0] + ceil_div(granules * i, count) * granule for i in (index, index + 1))
    return smaller(begin, span[1]), smaller(end, span[1])


def covering(span: Span, other: Span | None) -> Span:
    return (smaller(span[0], other[0]), larger(span[1], other[1])) if other else span


def spans_behind(stages: Sequence[Strip], span: Span) -> list[Span]:
    """What each stage must make for the last one to make `span`."""
    wanted, spans = {stages[-1].output.buffer: span}, []
    for stage in reversed(stages):
        spans.append(made := stage.widened(*wanted[stage.output.buffer]))
        for x in stage.inputs:
            wanted[x.buffer] = covering(stage.reads(*made), wanted.get(x.buffer))
    return spans[::-1]


def channel_share(channels: int, parts: int) -> int:
    return round_up(ceil_div(channels, parts), LINE_PIXELS)


def first_divisible(stages: Sequence[Strip]) -> int:
    """The stage from which parts can take their own channels. Each part repeats the ones before it."""
    return max((index for index, stage in enumerate(stages) if stage.mixes_channels), default=0)


def _shares(stages: Sequence[Strip], parts: int, by_channel: bool, rates: Rates) -> tuple[list[float], float]:
    """How much of each stage falls to the busiest part, and its cycles for other parts' data."""
    first, last = stages[0], stages[-1]
    source, written = first.inputs[0], image_bytes(last.output)
    if by_channel or parts == 1:
        repeated = first_divisible(stages)
        read = sum(map(image_bytes, first.inputs)) / (1 if repeated or first.mixes_channels else parts)
        share = min(channel_share(last.channels, parts) / last.channels, 1)
        crossing = (read + written / parts) * (1 - 1 / parts) / rates.crossing_bytes
        return [1] * repeated + [share] * (len(stages) - repeated), crossing
    # Neighbouring spans both make the rows at their border.
    spans = spans_behind(stages, cut_evenly((0, last.pixels), last.granule, parts, min(1, parts - 2)))
    shares = [
        round_up(max(end - begin, 0), stage.granule) / round_up(stage.pixels, stage.granule)
        for stage, (begin, end) in zip(stages, spans, strict=True)
    ]
    begin, end = first.reads(*spans[0])
    border = max(4 * source.shape[1] * (end - begin) - image_bytes(source) / parts, 0)
    fetching = 2 * border / rates.crossing_bytes if walk(source)[2] == 4 else 0
    return shares, fetching + (rates.cycles(calls=5 * last.channels) if walk(last.output)[2] == 4 else 0)


def _banding(stages: Sequence[Strip], shares: list[float], read: float, cpu: Cpu) -> tuple[int, float]:
    """The bands for one part that reads so many bytes, and the cycles for what still overflows L2."""
    sizes = [read, *(share * image_bytes(stage.output) for share, stage in zip(shares, stages, strict=True))]
    if len(stages) == 1 or max(map(sum, pairwise(sizes))) <= WHOLE_SHARE * cpu.l2:
        return 1, 0
    weight_bytes = sum(stage.weight_bytes for stage in stages)
    room = BAND_SHARE * cpu.l2 - weight_bytes - sum(stage.overlap_bytes for stage in stages)
    pixels = min(stage.pixels * share for share, stage in zip(shares, stages, strict=True))
    bands = int(min(math.ceil(sum(sizes) / max(room, cpu.l2 / 4)), max(pixels // BAND_PIXELS, 1)))
    overflow = min(max((sum(sizes) / bands - room) / cpu.l2, 0), 1)
    return bands, overflow * (2 * sum(sizes[1:-1]) + (bands - 1) * weight_bytes) / cpu.rates.l3_bytes


def _estimate(stages: Sequence[Strip], parts: int, by_channel: bool, threads: int, cpu: Cpu) -> Chain:
    made = {stage.output.buffer for stage in stages}
    sources = {x.buffer: image_bytes(x) for stage in stages for x in stage.inputs if x.buffer not in made}
    images, whole = stages[-1].output.shape[0], [*sources.values(), image_bytes(stages[-1].output)]
    shares, cycles = _shares(stages, parts, by_channel, cpu.rates)
    bands, spilling = _banding(stages, shares, sum(sources.values()) / parts, cpu)
    cycles += spilling
    for share, stage in zip(shares, stages, strict=True):
        own = share * stage.cycles + (bands - 1) * stage.piece_cycles
        cycles += own if by_channel else max(own + (1 - share) * stage.piece_cycles, stage.least_cycles)
    rounds = images * parts / threads  # of parts, on each thread
    cycles += sum(spill_cycles(size * images / threads, cpu) for size in whole) / rounds
    if images * parts == 1:  # one thread gathers what the others wrote, and they fetch its result
        cycles += sum(whole) * (1 - 1 / threads) / cpu.rates.crossing_bytes
    cycles = cycles * ceil_div(images * parts, threads) + barrier_cycles(min(threads, images * parts), cpu)
    return Chain(cycles, stages, parts, bands, by_channel)


def _best_sharing(stages: Sequence[Strip], threads: int, cpu: Cpu) -> Chain:
    parts = threads // gcd(threads, stages[-1].output.shape[0])
    ways = [(1, False), (parts, False), (parts, True)] if parts > 1 else [(1, False)]
    return min((_estimate(stages, *way, threads, cpu) for way in ways), key=lambda chain: chain.cycles)


def cut_into_chains(stages: Sequence[Strip], kept: Collection[Buffer], threads: int, cpu: Cpu) -> list[Chain]:
    """The cheapest cut. `kept` are the outputs that something beyond these stages will read."""
    last_reader = {x.buffer: index for index, stage in enumerate(stages) for x in stage.inputs}
    estimates = [stage.typical() for stage in stages]

    def offer(start: int, end: int) -> tuple[float, Chain] | None:
        output = stages[start].output.buffer
        if start < end - 1 and (output in kept or last_reader.get(output, end) >= end):
            return None
        chain = _best_sharing(estimates[start:end], threads, cpu)
        return chain.cycles, chain._replace(stages=stages[start:end])

    return cheapest_cut(len(stages), MAX_STAGES, offer)
