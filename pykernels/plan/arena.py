"""Places a plan's intermediate buffers in one block, so that those alive together never overlap."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from heapq import heappop, heappush

import numpy as np

from pykernels.native.memory import check_fits, round_up
from pykernels.plan.sizes import identity, larger, sizes_in, typical
from pykernels.plan.tensor import ARENA_SLOT, Buffer, Tensor

MOST_FITTED = 2048  # fitting compares every pair of buffers

Lives = Mapping[Buffer, Sequence[int]]  # the first and the last moment of each


def _fit(buffers: Sequence[Buffer], lives: Lives, start: int) -> int:
    """Puts each in turn as low as it fits."""
    firsts, lasts = np.array([lives[buffer] for buffer in buffers], np.int64).reshape(-1, 2).T
    begins, ends = np.zeros((2, len(buffers)), np.int64)
    for placed, buffer in enumerate(buffers):
        size, offset, (first, last) = round_up(typical(buffer.nbytes)), start, lives[buffer]
        (rivals,) = ((firsts[:placed] <= last) & (lasts[:placed] >= first)).nonzero()
        for begin, end in sorted(zip(begins[rivals].tolist(), ends[rivals].tolist(), strict=True)):
            if offset + size <= begin:
                break
            offset = end if end > offset else offset
        buffer.offset = begins[placed] = offset
        ends[placed] = offset + size
    return int(ends.max(initial=start))


def _recycle(buffers: Sequence[Buffer], lives: Lives, end: int) -> int:
    """Puts each where one of its size has died, or else at the end."""
    places: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)  # by size: when free, and where
    for buffer in sorted(buffers, key=lambda buffer: lives[buffer][0]):
        size, (first, last) = round_up(typical(buffer.nbytes)), lives[buffer]
        if places[size] and places[size][0][0] < first:
            buffer.offset = heappop(places[size])[1]
        else:
            buffer.offset, end = end, end + size
        heappush(places[size], (last, buffer.offset))
    return end


def _stack(buffers: Sequence[Buffer], lives: Lives, start: int) -> int:
    """For open sizes: each stays above the buffers that it lies above now, however they grow."""
    buffers = sorted(buffers, key=lambda buffer: buffer.offset)
    firsts, lasts = np.array([lives[buffer] for buffer in buffers], np.int64).reshape(-1, 2).T
    ends: list[int] = []
    for placed, buffer in enumerate(buffers):
        (below,) = ((firsts[:placed] <= lasts[placed]) & (lasts[:placed] >= firsts[placed])).nonzero()
        buffer.offset = _highest([ends[rival] for rival in below], start)
        ends.append(buffer.offset + round_up(buffer.nbytes))
    return _highest(ends, start)


def _highest(ends: Iterable[int], start: int) -> int:
    distinct = {identity(end): end for end in ends}.values()
    return reduce(larger, sorted(distinct, key=typical, reverse=True) or [start])


def place_buffers(moments: Iterable[Iterable[Tensor]], start: int = 0) -> int:
    """Sets each arena buffer's offset, given the tensors in use at each moment. Returns the arena's end."""
    lives: dict[Buffer, list[int]] = {}
    for index, tensors in enumerate(moments):
        for tensor in tensors:
            if tensor.buffer.slot == ARENA_SLOT:
                lives.setdefault(tensor.buffer, [index, index])[1] = index
    buffers = sorted(lives, key=lambda buffer: -typical(buffer.nbytes))
    check_fits(start + sum(buffer.nbytes for buffer in buffers[:1]), "an intermediate result")
    end = _recycle(buffers[MOST_FITTED:], lives, _fit(buffers[:MOST_FITTED], lives, typical(start)))
    return _stack(buffers, lives, start) if sizes_in([start, *(buffer.nbytes for buffer in buffers)]) else end
