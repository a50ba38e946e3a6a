"""A plan for a range of sizes, from which each call gets a plan of its own in microseconds."""

from collections.abc import Sequence
from typing import Any, TypeVar, cast

from pykernels.native.runtime import ffi
from pykernels.plan.linking import InBlock, OpenLinker
from pykernels.plan.running import Linked, Plan, Workspaces, link, make_ready
from pykernels.plan.schedule import Schedule
from pykernels.plan.size_program import WORD_BYTES, Assembler, Word, filled
from pykernels.plan.steps import PythonStep
from pykernels.plan.symbols import Symbols, mapped
from pykernels.plan.tensor import Buffer, Tensor

T = TypeVar("T")
PLAN = ffi.typeof("pk_plan *")


class Template:
    """Made from a schedule whose numbers are expressions of `symbols`, while those are still in use."""

    def __init__(
        self, schedule: Schedule, input_count: int, symbols: Symbols, workspaces: Workspaces
    ) -> None:
        make_ready(schedule)
        schedule.share_out_all()
        assembler = Assembler(symbols)
        guards = len(symbols.guards)
        linked = link(schedule, input_count, OpenLinker(assembler))
        assert len(symbols.guards) == guards
        self._workspaces, self._owners = workspaces, linked.owners

        def in_words(x: T) -> T:
            return cast(T, mapped(lambda size: Word(assembler.word(size)), x))

        def placed(x: Tensor) -> tuple[Any, ...]:
            self._owners.append(x.buffer.data)
            return x.buffer.slot, in_words((x.shape, x.strides, x.buffer.offset + x.offset)), x.dtype

        self._segments = [
            (segment.function, [*map(placed, segment.tensors)])
            if isinstance(segment, PythonStep)
            else segment
            for segment in linked.segments
        ]
        self._outputs = [([*map(assembler.word, shape)], dtype) for shape, dtype in linked.outputs]
        self._workspace_bytes = assembler.word(linked.workspace_bytes)
        self._faults = [fault._replace(sizes=in_words(fault.sizes)) for fault in linked.faults]
        self.program = assembler.finish()

    def plan_for(self, sizes: Sequence[int]) -> Plan | None:
        """None if it does not serve these values of its symbols' inputs."""
        if (found := self.program.run(sizes)) is None:
            return None
        words, segments, outputs = found[0], [], []
        for segment in self._segments:
            segments.append(_segment(segment, words))
        for shape, dtype in self._outputs:
            outputs.append((tuple(map(words.__getitem__, shape)), dtype))
        fields = segments, outputs, words[self._workspace_bytes], self._faults, (found, self._owners)
        return Plan(tuple.__new__(Linked, fields), self._workspaces, words)


def _segment(segment: Any, words: Any) -> Any:
    if type(segment) is InBlock:
        return ffi.cast(PLAN, words + segment.offset // WORD_BYTES)
    if type(segment) is not tuple:
        return segment
    function, tensors = segment[0], []
    for slot, layout, dtype in segment[1]:
        shape, strides, offset = filled(layout, words)
        tensors.append(Tensor(Buffer(0, slot), shape, strides, dtype, offset))
    return PythonStep(function, tensors)
