"""Programs whose graphs come from tracing: compiled functions, and single operators."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy import ndarray

from pykernels.errors import DTypeError
from pykernels.graph.arrays import refuse_masked
from pykernels.graph.ir import Graph, Value
from pykernels.graph.op import Op, Spec, as_list
from pykernels.graph.options import Options
from pykernels.graph.pickling import pickled
from pykernels.graph.program import Program, find_override, remember
from pykernels.graph.rewriting import optimize
from pykernels.graph.tracing import Traced, WeakScalar, record
from pykernels.native.cpu import Cpu
from pykernels.native.memory import DType
from pykernels.plan.running import Workspaces

# Single operators run one after another, so they share workspaces; a huge one is not kept.
OPERATOR_WORKSPACES = Workspaces(keep_bytes=64 << 20)
INTEGER_LIMITS = [np.iinfo(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]


class ForeignResult(DTypeError):
    """A trace gave a value that takes calls over, as a quantized array does."""

    def __init__(self, result: Any) -> None:
        super().__init__(f"the compiled function returned a {type(result).__name__}; expected plain arrays")
        self.result = result


class TracedProgram(Program):
    """Traces `record` once for each set of input types and ranks, or of shapes if it reads them."""

    def __init__(self, options: Options, workspaces: Workspaces | None = None) -> None:
        super().__init__(options, workspaces)
        self._graphs: dict[Hashable, Graph] = {}

    def trace(self, specs: Sequence[Spec]) -> Graph:
        """The graph as recorded, before any rewrite."""
        inputs = [Value(f"input {i}", spec.dtype, spec.ndim) for i, spec in enumerate(specs)]
        results = as_list(self.record(*map(Traced, inputs, specs)))
        if not results or any(result is None for result in results):
            raise DTypeError("the compiled function returned nothing; expected a value or a tuple of them")
        for y in results:
            if not isinstance(y, Traced) and find_override("call", y):
                raise ForeignResult(y)
        traced = [
            y if isinstance(y, Traced) else Traced.constant(y, "the compiled function's result")
            for y in results
        ]
        return Graph(inputs, [y.value for y in traced])

    def new_graph(self, specs: Sequence[Spec]) -> Graph:
        return optimize(self.trace(specs), self.registry.items("rewrites"), self.options)

    def graph_for(self, specs: Sequence[Spec]) -> Graph:
        by_rank = tuple((spec.ndim, spec.dtype) for spec in specs)
        by_shape = tuple((spec.shape, spec.dtype) for spec in specs)
        graph = self._graphs.get(by_rank) or self._graphs.get(by_shape)
        if graph is None:
            shape_reads = Traced.shape_reads
            graph = self.new_graph(specs)
            key = by_rank if Traced.shape_reads == shape_reads else by_shape
            remember(self._graphs, key, graph)
        return graph


class Compiled(TracedProgram):
    def __init__(
        self, function: Callable[..., Any], options: Options, workspaces: Workspaces | None = None
    ) -> None:
        super().__init__(options, workspaces)
        self.function = function
        self._foreign_result: Any = None

    def _hand_over(self, action: str, own: Callable[[], Any], inputs: Sequence[Any], *more: Any) -> Any:
        """Once the function is known to return a value that takes calls over, they go to that value."""
        if self._foreign_result is None:
            try:
                return own()
            except ForeignResult as found:
                self._foreign_result = found.result
        return find_override(action, self._foreign_result)(self, inputs, *more)

    def _call_generally(self, inputs: Sequence[Any], out: Any) -> Any:
        return self._hand_over("call", partial(super()._call_generally, inputs, out), inputs, out)

    def bind(self, *inputs: Any, out: Any = None) -> Any:
        return self._hand_over("bind", partial(super().bind, *inputs, out=out), inputs, out)

    def explain(self, *inputs: Any, cpu: Cpu | None = None, out: Any = None) -> Any:
        own = partial(super().explain, *inputs, cpu=cpu, out=out)
        return self._hand_over("explain", own, inputs, out, cpu)

    def record(self, *inputs: Any) -> Any:
        return self.function(*inputs)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickled("compile", self.function, options=self.options)


def _types_that_hold(x: Any) -> frozenset[DType] | None:
    """The integer types that hold a Python number, or None for anything else."""
    if type(x) is int:
        return frozenset(limits.dtype for limits in INTEGER_LIMITS if limits.min <= x <= limits.max)
    return frozenset() if type(x) is float else None


class CompiledFunction(Compiled):
    """What `compile` gives. Calls with Python numbers go to a variant that traces those as weak scalars."""

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        super().__init__(function, options)
        self._variants: dict[Hashable, Compiled] = {}

    def _hand_over(self, action: str, own: Callable[[], Any], inputs: Sequence[Any], *more: Any) -> Any:
        key = tuple(map(_types_that_hold, inputs))
        if all(fits is None for fits in key) or any(isinstance(x, Traced) for x in inputs):
            return super()._hand_over(action, own, inputs, *more)
        if (variant := self._variants.get(key)) is None:
            variant = Compiled(partial(_call_with_weak_scalars, self.function, key), self.options)
            remember(self._variants, key, variant)
        arrays = [x if fits is None else np.asarray(x) for x, fits in zip(inputs, key, strict=True)]
        method: Any = variant if action == "call" else getattr(variant, action)
        return method(*arrays, **dict(zip(("out", "cpu"), more, strict=False)))


def _call_with_weak_scalars(function: Callable[..., Any], holders: Sequence[Any], *inputs: Any) -> Any:
    pairs = zip(inputs, holders, strict=True)
    return function(*(x if fits is None else WeakScalar(x.value, x.spec, fits) for x, fits in pairs))


def compile(function: Callable[..., Any], **options: Any) -> Compiled:
    """Traces a function of pykernels operators, fuses it, and runs it as one native call.

    The function takes arrays and returns one, or a tuple. Arrays that it captures are copied when it is
    traced. The options are those of `pk.load`.
    """
    if not callable(function):
        raise DTypeError(f"compile takes a function, not {type(function).__name__}")
    return CompiledFunction(function, Options.parse(options))


class Operator(Compiled):
    """One operator with no weights."""

    def __init__(self, op: Op) -> None:
        super().__init__(partial(record, op), Options(), OPERATOR_WORKSPACES)
        self.op = op


def operator_for(definition: Op | Callable[..., Any]) -> Compiled:
    """The program of an operator, which is one Op or a function that records several."""
    if isinstance(definition, Op):
        return Operator(definition)
    return Compiled(definition, Options(), OPERATOR_WORKSPACES)


def _frozen(value: Any) -> Any:
    refuse_masked(value, "a parameter")
    value = value.tolist() if isinstance(value, ndarray) else value
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


def operator_cache(define: Callable[..., Op | Callable[..., Any]]) -> Callable[..., Compiled]:
    """Turns a function from raw parameters to a checked Op into one that gives its cached program.

    In place of an Op it may return a function of traced values. Lists and arrays reach it as tuples.
    """
    cached = lru_cache(maxsize=128, typed=True)(lambda *parameters: operator_for(define(*parameters)))

    def lookup(*parameters: Any) -> Compiled:
        try:
            return cached(*parameters)
        except TypeError:  # a parameter cannot be hashed; or else `define` raises again
            parameters = _frozen(parameters)
        with suppress(TypeError):
            return cached(*parameters)
        return operator_for(define(*parameters))

    return lookup
