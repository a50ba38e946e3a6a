"""Gives each thread planes of its own between two chains.

If two cores share a plane, each one's prefetcher takes lines far into the other's part, and every one must be
won back. So each part keeps a separate copy of its span, and fetches just the border that it reads.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from pykernels.native.memory import round_up
from pykernels.ops.sparse.chains import Chain, covering, spans_behind
from pykernels.ops.sparse.strips import (
    LINE_PIXELS,
    Span,
    may_hold_pixels,
    place_windows,
    window,
    window_strides,
)
from pykernels.plan import Buffer, Fields, Tensor, larger, smaller


class Divided(NamedTuple):
    """Planes with a copy for each part."""

    operand: Fields  # a pk_strips_operand
    channels: int
    written: Sequence[Span]  # by each part

    def borders(self, part: int, span: Span) -> Iterator[tuple[int, int, int]]:
        """(owner, begin, end) of what other parts wrote of `span`."""
        for owner, (begin, end) in enumerate(self.written):
            shared = larger(begin, span[0]), smaller(end, span[1])
            if owner != part and may_hold_pixels(*shared):
                yield owner, *shared


def spans_read(chain: Chain, part: int) -> dict[Buffer, Span]:
    """The pixels that a part reads of each tensor."""
    spans: dict[Buffer, Span] = {}
    if not may_hold_pixels(*(own := chain.span(part))):
        return spans
    for stage, made in zip(chain.stages, spans_behind(chain.stages, own), strict=True):
        for x in stage.inputs:
            spans[x.buffer] = covering(stage.reads(*made), spans.get(x.buffer))
    return spans


def _window(writer: Chain, readers: Sequence[Chain]) -> Tensor:
    last, longest = writer.stages[-1], 0
    for part in range(writer.parts):
        spans = (spans_read(reader, part).get(last.output.buffer) for reader in readers)
        begin, end = reduce(covering, spans, writer.span(part))
        longest = larger(longest, round_up(end, LINE_PIXELS) - begin)
    return window(last.channels, longest, last.pixels)


def divide_planes(chains: Sequence[Chain], kept: Collection[Buffer]) -> dict[Buffer, Divided]:
    """For every tensor whose writer and readers all work in the same spans. Each part has one pool for them
    all, so that memory which a core has written is reused by that core."""
    parts, lasts = max(chain.parts for chain in chains), [chain.stages[-1] for chain in chains]
    reads = [{x.buffer for stage in chain.stages for x in stage.inputs} for chain in chains]
    writers, windows = {chain.stages[-1].output.buffer: chain for chain in chains}, {}
    for buffer, writer in writers.items() if parts > 1 else ():
        readers = [chain for chain, read in zip(chains, reads, strict=True) if buffer in read]
        is_in_spans = all(chain.parts == parts and not chain.by_channel for chain in (writer, *readers))
        if readers and is_in_spans and buffer not in kept:
            windows[buffer] = _window(writer, readers)
    lives = [
        [held for buffer, held in windows.items() if buffer == written or buffer in read]
        for written, read in zip(writers, reads, strict=True)
    ]
    size = place_windows(lives, lasts)
    pools = Tensor.empty((reduce(larger, (last.output.shape[0] for last in lasts)), parts, size), np.uint8)
    divided = {}
    for buffer, held in windows.items():
        start = pools[..., held.buffer.offset : held.buffer.offset + held.buffer.nbytes]
        operand = {"start": start, "image_stride": parts * size, "part_stride": size, **window_strides(held)}
        divided[buffer] = Divided(operand, held.shape[0], [*map(writers[buffer].span, range(parts))])
    return divided
