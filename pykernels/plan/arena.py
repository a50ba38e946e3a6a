"""Places a plan's intermediate buffers in one block, so that those alive together never overlap."""

from collections.abc import Sequence

from pykernels.native.memory import round_up
from pykernels.plan.steps import PythonStep, Step
from pykernels.plan.tensor import ARENA_SLOT, Buffer


def place_buffers(steps: Sequence[Step | PythonStep], start: int = 0) -> int:
    """Sets each arena buffer's offset, largest first and as low as it fits. Returns the end of the arena."""
    lives: dict[Buffer, list[int]] = {}
    for index, step in enumerate(steps):
        for tensor in step.tensors:
            if tensor.buffer.slot == ARENA_SLOT:
                lives.setdefault(tensor.buffer, [index, index])[1] = index

    taken: list[list[tuple[int, int]]] = [[] for _ in steps]
    end = start
    for buffer in sorted(lives, key=lambda buffer: -buffer.nbytes):
        first, last = lives[buffer]
        during, size, offset = taken[first : last + 1], round_up(buffer.nbytes), start
        for begin, stop in sorted({span for spans in during for span in spans}):
            if offset + size <= begin:
                break
            offset = max(offset, stop)
        buffer.offset = offset
        for spans in during:
            spans.append((offset, offset + size))
        end = max(end, offset + size)
    return end
