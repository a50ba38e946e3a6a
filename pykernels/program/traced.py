"""Programs whose graphs come from tracing: compiled functions, and single operators."""

import weakref
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, cast

from numpy import ndarray

from pykernels.errors import DTypeError
from pykernels.ir import (
    Graph,
    Op,
    Options,
    Spec,
    Target,
    Traced,
    Value,
    as_list,
    optimize,
    pickled,
    record,
    refuse_masked,
)
from pykernels.native.memory import DType
from pykernels.plan import Workspaces
from pykernels.program.operands import Kind, Quantizations, as_kind, kind_of, record_on_codes, unboxed
from pykernels.program.options import parse_options
from pykernels.program.program import Program, remember
from pykernels.program.staging import StagedProgram
from pykernels.quantization import Quantization, target_of
from pykernels.registry import until_plugins_change

# Single operators run one after another, so they share workspaces; a huge one is not kept.
OPERATOR_WORKSPACES = Workspaces(keep_bytes=64 << 20)


class Trace(NamedTuple):
    graph: Graph
    results: Quantizations  # of each output. A function may choose them by its inputs' shapes.


class TracedProgram(StagedProgram):
    """Traces `record` once for each set of input types and ranks, or of shapes if it reads them."""

    takes_numbers = False  # whether Python numbers among the inputs are traced as weak scalars

    def __init__(self, options: Options, workspaces: Workspaces | None = None) -> None:
        super().__init__(options, workspaces)
        self._traces: dict[Hashable, Trace] = {}
        self._variants: dict[Hashable, Variant] = {}

    def variant_for(self, inputs: Sequence[Any], out: Any) -> Program:
        key = tuple([kind_of(x, self.takes_numbers) for x in inputs]), target_of(out)
        if key[1] is None and key[0].count(None) == len(inputs):
            return self
        if (variant := self._variants.get(key)) is None:
            remember(self._variants, key, variant := Variant(self, *key))
        return variant

    def trace(self, specs: Sequence[Spec]) -> Trace:
        """The graph as recorded, before any rewrite."""
        inputs = [Value(f"input {i}", spec.dtype, spec.ndim) for i, spec in enumerate(specs)]
        results = as_list(self.record(*map(Traced, inputs, specs)))
        if not results or any(result is None for result in results):
            raise DTypeError("the compiled function returned nothing; expected a value or a tuple of them")
        traced = [
            y if isinstance(y, Traced) else Traced.constant(y, "the compiled function's result")
            for y in map(unboxed, results)
        ]
        return Trace(Graph(inputs, [y.value for y in traced]), [*map(target_of, results)])

    def _optimized(self, specs: Sequence[Spec]) -> Trace:
        by_rank = tuple((spec.ndim, spec.dtype) for spec in specs)
        by_shape = tuple((spec.shape, spec.dtype) for spec in specs)
        if (trace := self._traces.get(by_rank) or self._traces.get(by_shape)) is None:
            shape_reads = Traced.shape_reads
            graph, results = self.trace(specs)
            trace = Trace(optimize(graph, Target(self.registry, self.options.cpu(), self.options)), results)
            remember(self._traces, by_rank if Traced.shape_reads == shape_reads else by_shape, trace)
        return trace

    def graph_for(self, specs: Sequence[Spec]) -> Graph:
        return self._optimized(specs).graph

    def graph_for_target(self, specs: Sequence[Spec], target: Target) -> Graph:
        return optimize(self.trace(specs).graph, target)

    def results_for(self, specs: Sequence[Spec]) -> Quantizations:
        return self._optimized(specs).results


class Variant(TracedProgram):
    """Another program, on plain arrays that stand for operands of these `kinds`."""

    def __init__(self, program: TracedProgram, kinds: Sequence[Kind], target: Quantization | None) -> None:
        super().__init__(program.options, program._workspaces)
        self.registry, self.kinds, self.target = program.registry, kinds, target
        self.program = cast(TracedProgram, weakref.proxy(program))  # which owns this

    def input_dtype(self, position: int, given: DType) -> DType:
        return given if self.kinds[position] else self.program.input_dtype(position, given)

    def record(self, *inputs: Any) -> Any:
        return record_on_codes(self.program.record, [*map(as_kind, inputs, self.kinds)], self.target)


class Compiled(TracedProgram):
    def __init__(
        self, function: Callable[..., Any], options: Options, workspaces: Workspaces | None = None
    ) -> None:
        super().__init__(options, workspaces)
        self.function = function

    def record(self, *inputs: Any) -> Any:
        return self.function(*inputs)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickled("compile", self.function, options=self.options)


def compile(function: Callable[..., Any], **options: Any) -> Compiled:
    """Traces a function of pykernels operators, fuses it, and runs it as one native call.

    The function takes arrays and returns one, or a tuple. Arrays that it captures are copied when it is
    traced. The options are those of `pk.load`.
    """
    if not callable(function):
        raise DTypeError(f"compile takes a function, not {type(function).__name__}")
    compiled = Compiled(function, parse_options(options))
    compiled.takes_numbers = True
    return compiled


def operator_for(definition: Op | Callable[..., Any]) -> Compiled:
    """The program of an operator, which is one Op or a function that records several."""
    function = partial(record, definition) if isinstance(definition, Op) else definition
    return Compiled(function, Options(), OPERATOR_WORKSPACES)


def _frozen(value: Any) -> Any:
    refuse_masked(value, "a parameter")
    value = value.tolist() if isinstance(value, ndarray) else value
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


def operator_cache(define: Callable[..., Op | Callable[..., Any]]) -> Callable[..., Compiled]:
    """Turns a function from raw parameters to a checked Op into one that gives its cached program.

    In place of an Op it may return a function of traced values. Lists and arrays reach it as tuples.
    """
    cached = until_plugins_change(lambda *parameters: operator_for(define(*parameters)))

    def lookup(*parameters: Any) -> Compiled:
        try:
            return cached(*parameters)
        except TypeError:  # a parameter cannot be hashed; or else `define` raises again
            parameters = _frozen(parameters)
        with suppress(TypeError):
            return cached(*parameters)
        return operator_for(define(*parameters))

    return lookup
