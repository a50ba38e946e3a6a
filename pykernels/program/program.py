"""The one path that operators, compiled functions and models all run on."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from math import inf
from numbers import Integral
from typing import Any

from numpy import ndarray

from pykernels.errors import ArgumentError, DTypeError, UnsupportedError
from pykernels.ir import F32, Graph, InputValuesNeeded, Options, Spec, Target, Traced, as_array, converted
from pykernels.lowering import Builder, make_schedule, overwritable_inputs
from pykernels.native.cpu import Cpu
from pykernels.native.locks import Lock
from pykernels.native.memory import Array, DType
from pykernels.native.threads import get_threads, setting
from pykernels.plan import (
    Plan,
    Schedule,
    Shape,
    Shortcut,
    Symbols,
    Template,
    Workspaces,
    dense_strides,
    shortcut_to,
    sizes_in,
)
from pykernels.program.families import Family, Range, Sizes, open_inputs
from pykernels.program.operands import Quantizations, boxed, packaged, plain_out, record_on_codes, unboxed
from pykernels.program.outputs import execute, is_direct, output_arrays
from pykernels.program.report import Report, make_report
from pykernels.quantization import QuantizedArray, target_of
from pykernels.registry import get_registry

MAX_CACHED_PLANS = 64
CALLS_OF_A_FIXED_SHAPE = 2  # after the first, with no other shape


def remember(cache: dict[Any, Any], key: Hashable, item: Any) -> None:
    """Adds to a bounded cache, dropping its oldest entries. Safe beside other threads."""
    cache[key] = item
    if len(cache) > MAX_CACHED_PLANS:
        for old in list(cache)[:-MAX_CACHED_PLANS]:
            cache.pop(old, None)


@dataclass(eq=False, slots=True)
class Planned:
    plan: Plan
    results: Quantizations  # what the outputs' codes mean, if any are codes
    shortcut: Shortcut | None = None  # on plain arrays
    calls_left: float = inf  # until these sizes get an exact plan


class Program:
    """A graph, and its plans by input layout. Subclasses say where the graph comes from."""

    def __init__(self, options: Options, workspaces: Workspaces | None = None) -> None:
        self.options, self.registry = options, get_registry()
        self._workspaces = workspaces or Workspaces()
        self._planning = Lock()
        self._plans: dict[Hashable, Planned] = {}
        self._families: dict[Hashable, Family] = {}
        self._shortcuts: dict[Hashable, Shortcut] = {}  # by the operands as callers give them
        self._last: tuple[Any, ...] = (-1, None, None, None, None, None)  # a thread count, then a Shortcut
        self._value_inputs: frozenset[int] = frozenset()  # those whose contents a shape depends on

    def graph_for(self, specs: Sequence[Spec]) -> Graph:
        """The optimized graph for these inputs."""
        raise NotImplementedError

    def graph_for_target(self, specs: Sequence[Spec], target: Target) -> Graph:
        """Likewise, as the rewrites would leave it on another machine."""
        return self.graph_for(specs)

    def declares_open(self, position: int, axis: int) -> bool:
        """Whether a size is expected to change, before it has. Negative axes stand for the contents."""
        return False

    def size_name(self, position: int, axis: int) -> Hashable:
        """Equal sizes of one name are expected to change together, as with tokens and their mask."""
        return axis if axis >= 0 else None

    def results_for(self, specs: Sequence[Spec]) -> Quantizations:
        return ()

    def variant_for(self, inputs: Sequence[Any], out: Any) -> "Program":
        """The program that takes the plain arrays in these operands."""
        if any(map(target_of, (*inputs, out))):
            raise DTypeError("a model takes and gives plain arrays of codes; pass a QuantizedArray's .values")
        return self

    def record(self, *inputs: Any) -> Any:
        """Applies the program to traced values."""
        raise NotImplementedError

    def input_dtype(self, position: int, given: DType) -> DType:
        """The type that an input is converted to."""
        return given

    def __call__(self, *inputs: Any, out: Any = None) -> Any:
        return self.apply(inputs, out)

    def apply(self, inputs: tuple[Any, ...], out: Any = None) -> Any:
        """The call itself. Operator functions come straight here, which saves them 0.1 µs."""
        # Tiny operators live on these lines. Most calls are like the last, which C can confirm fastest.
        threads, make_result, guard, attempt, _, fresh = self._last
        if threads == setting.count:
            try:
                result = make_result() if out is fresh else out
                call = guard, inputs, result
                if attempt(id(call)):
                    return result
            except MemoryError:  # this call may need less than the last
                pass
            call = result = None  # type: ignore[assignment]
        if (key := _operand_key(inputs, out)) and (shortcut := self._shortcuts.get(key)):
            self._last = (key[0], *shortcut)
            result = shortcut.make_result() if out is shortcut.fresh else out
            call = shortcut.guard, inputs, result
            if shortcut.attempt(id(call)):
                return result
        return self._call_generally(inputs, out)

    def _call_generally(self, inputs: Sequence[Any], out: Any) -> Any:
        program = self.variant_for(inputs, out)
        if any(isinstance(unboxed(x), Traced) for x in inputs):
            if plain_out(out, ()) is not None:
                raise DTypeError("out= cannot be used while tracing; pass it to the compiled function")
            return packaged(record_on_codes(self.record, inputs, target_of(out)))
        key, arrays = _operand_key(inputs, out), program.arrays_from(inputs)
        planned = program._planned(arrays)
        plan, shortcut, results = planned.plan, planned.shortcut, planned.results
        if (
            key
            and key[0] == setting.count
            and shortcut
            and not program._value_inputs
            and _are_as_given(arrays, inputs)
        ):
            if program is not self or any(results):
                shortcut = boxed(shortcut, plan, [*map(target_of, inputs)], results)._replace(
                    fresh=target_of(out)
                )
            remember(self._shortcuts, key, shortcut)
            self._last = (key[0], *shortcut)
        return packaged(execute(plan, arrays, plain_out(out, results)), results, out)

    def bind(self, *inputs: Any, out: Any = None) -> Callable[[], Any]:
        """Fixes the arrays. The result runs on their contents at the time, and returns the output."""
        program = self.variant_for(inputs, out)
        arrays = program.arrays_from(inputs)
        planned = program._planned_exactly(arrays)
        plan, shortcut, results = planned.plan, planned.shortcut, planned.results
        targets = output_arrays(plan, plain_out(out, results))
        result = packaged(targets, results, out)
        writes_in_place = all(is_direct(y, arrays, targets) for y in targets)
        if not (writes_in_place and _are_as_given(arrays, inputs)) or program._value_inputs:
            place = result if target_of(out) else packaged(targets)
            return lambda: (self.apply(inputs, place), result)[1]
        # Views of our own keep the memory alive and in place, whatever is done to the caller's objects.
        views = [array.view() for array in (*arrays, *targets)]
        call = shortcut and (shortcut.guard, tuple(views[: len(arrays)]), packaged(views[len(arrays) :]))

        def step() -> Any:
            if not (shortcut and shortcut.attempt(id(call))):
                plan.run(views)
            return result

        return step

    def explain(self, *inputs: Any, cpu: Cpu | None = None, out: Any = None) -> Report:
        """What would run for these inputs, which are shapes or arrays, and why. Nothing runs."""
        program, specs, strides = self.variant_for(inputs, out), [], []
        for position, x in enumerate(inputs):
            if isinstance(x, tuple | list) and all(isinstance(size, Integral) for size in x):
                if min(x, default=0) < 0:
                    raise ArgumentError(f"the shape {tuple(x)} has a negative size")
                specs.append(Spec(tuple(map(int, x)), program.usual_dtype(position)))
                strides.append(dense_strides(specs[-1].shape, specs[-1].dtype.itemsize))
            else:
                specs.append(Spec.of(array := program._array_from(position, unboxed(x))))
                strides.append(array.strides)
        return make_report(*program.schedule(specs, strides, cpu))

    def usual_dtype(self, position: int) -> DType:
        """The type that `explain` assumes for a bare shape."""
        return self.input_dtype(position, F32)

    def _array_from(self, position: int, x: Any) -> Array:
        array = as_array(x, f"input {position}")
        return converted(array, self.input_dtype(position, array.dtype))

    def arrays_from(self, inputs: Sequence[Any]) -> list[Array]:
        return [self._array_from(position, unboxed(x)) for position, x in enumerate(inputs)]

    def plan_for(self, arrays: Sequence[Array]) -> Plan:
        """The exact plan for arrays that came from `arrays_from`."""
        return self._planned_exactly(arrays).plan

    def _planned(self, arrays: Sequence[Array]) -> Planned:
        if planned := self._plans.get(key := self._key(arrays)):
            planned.calls_left -= 1
            return planned if planned.calls_left > 0 else self._planned_exactly(arrays)
        sizes = Sizes.of(arrays, self._value_inputs)
        family = self._families.get(sizes.family)
        if not (found := family and family.find(sizes)):
            ranges = family and family.ranges
            with (
                self._planning.current
            ):  # threads that ask together share one graph, and so its packed weights
                if planned := self._plans.get(self._key(arrays)):
                    return planned
                sizes = Sizes.of(arrays, self._value_inputs)
                if not (family := self._families.get(sizes.family)):
                    remember(self._families, sizes.family, family := Family(sizes.numbers))
                found = (family.ranges is not ranges and family.find(sizes)) or self._plan_range(
                    family, sizes, arrays
                )
                if not found:
                    return self._planned_exactly(arrays)
            key = self._key(arrays)
        assert family
        plan, served = found
        calls = (
            CALLS_OF_A_FIXED_SHAPE
            if sizes.numbers == family.first and not family.is_varied
            else served.calls_until_exact(sizes.amount)
        )
        remember(self._plans, key, planned := Planned(plan, served.results, None, calls))
        return planned

    def _planned_exactly(self, arrays: Sequence[Array]) -> Planned:
        with self._planning.current:
            planned = self._plans.get(self._key(arrays))
            if planned is None or planned.calls_left < inf:
                specs = [Spec.of(x) for x in arrays]
                _, schedule = self.schedule(specs, [x.strides for x in arrays])
                plan = Plan.of(schedule, len(arrays), self._workspaces)
                planned = Planned(
                    plan, self.results_for(specs), shortcut_to(plan, arrays, overwritable_inputs(schedule))
                )
                remember(self._plans, self._key(arrays), planned)
            return planned

    def _plan_range(self, family: Family, sizes: Sizes, arrays: Sequence[Array]) -> tuple[Plan, Range] | None:
        """None leaves the call to an exact plan."""
        family.note_changes(sizes)
        value_inputs = self._value_inputs

        def is_open(number: int, position: int, axis: int) -> bool:
            return number in family.changed or self.declares_open(position, axis)

        with Symbols().in_use() as symbols:
            try:
                specs, strides, _ = open_inputs(symbols, arrays, value_inputs, is_open, self.size_name)
                if (
                    self.options.device != "cpu"
                    or not sizes_in(symbols.inputs)
                    or not family.should_try_range()
                ):
                    return None
                builder, schedule = self.schedule(specs, strides)
                served = Range.of(
                    Template(schedule, len(arrays), symbols, self._workspaces),
                    schedule,
                    len(builder.records),
                    sizes.amount,
                    self.results_for(specs),
                )
            except Exception as error:
                family.give_up(error)
                served = None
            finally:
                symbols.forget()
        if self._value_inputs != value_inputs:  # planning has found that it needs an input's contents
            sizes = Sizes.of(arrays, self._value_inputs)
            remember(self._families, sizes.family, family := Family(sizes.numbers))
            return self._plan_range(family, sizes, arrays)
        if served is None or (plan := served.template.plan_for(sizes.numbers)) is None:
            return None
        family.add(served)
        return plan, served

    def _key(self, arrays: Sequence[Array]) -> Hashable:
        layouts = [part for x in arrays for part in (x.shape, x.strides, x.dtype)]
        values = [(position, arrays[position].tobytes()) for position in sorted(self._value_inputs)]
        return (get_threads(), *layouts, *values)

    def schedule(
        self,
        specs: Sequence[Spec],
        strides: Sequence[Shape],
        cpu: Cpu | None = None,
        options: Options | None = None,
    ) -> tuple[Builder, Schedule]:
        """Plans afresh, for another CPU or other options if given."""
        options = options or self.options
        target = Target(self.registry, cpu.capped(options.max_isa) if cpu else options.cpu(), options)
        bare = [Spec(spec.shape, spec.dtype) for spec in specs]
        graph = self.graph_for_target(bare, target) if cpu else self.graph_for(bare)
        while True:
            known = [
                _with_contents(spec) if position in self._value_inputs else Spec(spec.shape, spec.dtype)
                for position, spec in enumerate(specs)
            ]
            builder = Builder(self.registry, target.cpu, options, options.threads or get_threads())
            try:
                return builder, make_schedule(graph, known, strides, builder)
            except InputValuesNeeded as need:
                if sizes_in([spec.shape for spec in specs]):
                    self._value_inputs |= need.positions  # with that, the caller opens its sizes anew
                    raise UnsupportedError("shapes depend on an input's contents") from None
                if missing := [position for position in need.positions if specs[position].data is None]:
                    raise ArgumentError(
                        f"shapes depend on the contents of input {missing[0]}; pass an array"
                    ) from None
                self._value_inputs |= need.positions


def _operand_key(inputs: Sequence[Any], out: Any) -> tuple[Any, ...] | None:
    """None unless all the inputs are arrays, plain or quantized."""
    key: tuple[Any, ...] = (setting.count, None if out is None else target_of(out))
    for x in inputs:
        if type(x) is QuantizedArray:
            key += (x.quantization,)
            x = x.values
        if type(x) is not ndarray:
            return None
        key += (x.shape, x.strides, x.dtype)
    return key


def _are_as_given(arrays: Sequence[Array], inputs: Sequence[Any]) -> bool:
    return all(array is unboxed(x) for array, x in zip(arrays, inputs, strict=True))


def _with_contents(spec: Spec) -> Spec:
    return spec if spec.data is None else Spec.of(spec.data.copy())
