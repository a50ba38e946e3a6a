"""Places a plan's intermediate buffers in one block, so that those alive together never overlap."""

from collections.abc import Sequence

import numpy as np

from pykernels.native.memory import check_fits, round_up
from pykernels.plan.steps import PythonStep, Step
from pykernels.plan.tensor import ARENA_SLOT, Buffer


def place_buffers(steps: Sequence[Step | PythonStep], start: int = 0) -> int:
    """Sets each arena buffer's offset, largest first and as low as it fits. Returns the end of the arena."""
    lives: dict[Buffer, list[int]] = {}
    for index, step in enumerate(steps):
        for tensor in step.tensors:
            if tensor.buffer.slot == ARENA_SLOT:
                lives.setdefault(tensor.buffer, [index, index])[1] = index

    buffers = sorted(lives, key=lambda buffer: -buffer.nbytes)
    check_fits(start + sum(buffer.nbytes for buffer in buffers[:1]), "an intermediate result")
    firsts, lasts = np.array([lives[buffer] for buffer in buffers], np.int64).reshape(-1, 2).T
    begins, ends = np.zeros((2, len(buffers)), np.int64)
    for placed, buffer in enumerate(buffers):
        size, offset, (first, last) = round_up(buffer.nbytes), start, lives[buffer]
        (rivals,) = ((firsts[:placed] <= last) & (lasts[:placed] >= first)).nonzero()
        for begin, end in sorted(zip(begins[rivals].tolist(), ends[rivals].tolist(), strict=True)):
            if offset + size <= begin:
                break
            offset = max(offset, end)
        buffer.offset = begins[placed] = offset
        ends[placed] = offset + size
    return int(ends.max(initial=start))
