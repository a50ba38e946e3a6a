"""The one path that operators, compiled functions and models all run on."""

import gc
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from numbers import Integral
from typing import Any, cast

import numpy as np
from numpy import ndarray

from pykernels.errors import ArgumentError, DTypeError
from pykernels.graph.arrays import F32, as_array, converted, refuse_masked
from pykernels.graph.ir import Graph
from pykernels.graph.loops import overwritable_inputs
from pykernels.graph.op import Spec
from pykernels.graph.options import Options
from pykernels.graph.planning import check_options, make_schedule
from pykernels.graph.report import Report, make_report
from pykernels.graph.shapes import InputValuesNeeded
from pykernels.graph.site import Builder
from pykernels.native.cpu import Cpu
from pykernels.native.memory import Array, DType
from pykernels.native.threads import get_threads, setting
from pykernels.plan.running import Plan, Workspaces
from pykernels.plan.schedule import Schedule
from pykernels.plan.shortcut import Shortcut, shortcut_to
from pykernels.plan.tensor import Shape, dense_strides
from pykernels.registry.plugins import get_registry

MAX_CACHED_PLANS = 64
PROMPTLY_FREED_BYTES = 16 << 20  # of weights; fewer are not worth a pause for a full collection


def remember(cache: dict[Any, Any], key: Hashable, item: Any) -> None:
    """Adds to a bounded cache, dropping its oldest entries. Safe beside other threads."""
    cache[key] = item
    for old in list(cache)[:-MAX_CACHED_PLANS]:
        cache.pop(old, None)


def find_override(action: str, *operands: Any) -> Any:
    """The first operand's method that takes over an action of a program, if any has one."""
    for x in operands:
        if (
            x is not None
            and type(x) is not ndarray
            and (method := getattr(x, f"__pykernels_{action}__", None))
        ):
            return method
    return None


class Program:
    """A graph, and its plans by input layout. Subclasses say where the graph comes from.

    An input or `out` with a `__pykernels_call__(program, inputs, out)` method takes the call over, and
    likewise for bind and explain. That is how traced values and quantized arrays join in.
    """

    _is_large = False

    def __init__(self, options: Options, workspaces: Workspaces | None = None) -> None:
        self.options, self.registry = options, get_registry()
        check_options(self.registry, options)
        self._workspaces = workspaces or Workspaces()
        self._plans: dict[Hashable, tuple[Plan, Shortcut | None]] = {}
        self._last: tuple[Any, ...] = (-1, None, None, None, None, None)  # a thread count, then a Shortcut
        self._value_inputs: frozenset[int] = frozenset()  # those whose contents a shape depends on

    def __del__(self, collect: Callable[[], int] = gc.collect) -> None:
        """A graph's values and nodes form cycles, which would hold its weights until a full collection.

        `collect` is bound here because the module's names may be gone at shutdown.
        """
        if self._is_large:
            vars(self).clear()
            collect()

    def graph_for(self, specs: Sequence[Spec]) -> Graph:
        """The optimized graph for these inputs."""
        raise NotImplementedError

    def record(self, *inputs: Any) -> Any:
        """Applies the program to traced values."""
        raise NotImplementedError

    def input_dtype(self, position: int, given: DType) -> DType:
        """The type that an input is converted to."""
        return given

    def _package(self, outputs: list[Array]) -> Any:
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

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
        if out is not None and type(out) is not ndarray and type(out) is not tuple:
            return self._call_generally(inputs, out)
        key: tuple[Any, ...] = (setting.count,)
        for x in inputs:
            if type(x) is not ndarray:
                return self._call_generally(inputs, out)
            key += (x.shape, x.strides, x.dtype)
        shortcut = self._plans.get(key, (None, None))[1]
        if shortcut and (result := self.try_shortcut(shortcut, key[0], inputs, out)) is not None:
            return result
        return self._call_generally(inputs, out)

    def try_shortcut(self, shortcut: Shortcut, threads: int, inputs: Sequence[Any], out: Any) -> Any:
        """The result, or None if the operands do not suit it. The next call tries it first."""
        self._last = (threads, *shortcut)
        result = shortcut.make_result() if out is shortcut.fresh else out
        call = shortcut.guard, inputs, result
        return result if shortcut.attempt(id(call)) else None

    def _call_generally(self, inputs: Sequence[Any], out: Any) -> Any:
        if take_over := find_override("call", out, *inputs):
            return take_over(self, inputs, out)
        arrays = self.arrays_from(inputs)
        return self._package(self._execute(self.plan_for(arrays), arrays, out))

    def bind(self, *inputs: Any, out: Any = None) -> Callable[[], Any]:
        """Fixes the arrays. The result runs on their contents at the time, and returns the output."""
        if take_over := find_override("bind", out, *inputs):
            return cast(Callable[[], Any], take_over(self, inputs, out))
        arrays = self.arrays_from(inputs)
        plan, shortcut = self._planned(arrays)
        targets = _output_arrays(plan, out)
        result = self._package(targets)
        in_place = all(array is given for array, given in zip(arrays, inputs, strict=True))
        if not in_place or self._value_inputs or not all(_is_direct(y, arrays, targets) for y in targets):
            return partial(self, *inputs, out=result)
        # Views of our own keep the memory alive and in place, whatever is done to the caller's objects.
        views = [array.view() for array in (*arrays, *targets)]
        sources = tuple(views[: len(arrays)])
        call = shortcut and (shortcut.guard, sources, self._package(views[len(arrays) :]))

        def step() -> Any:
            if not (shortcut and shortcut.attempt(id(call))):
                plan.run(views)
            return result

        return step

    def explain(self, *inputs: Any, cpu: Cpu | None = None, out: Any = None) -> Report:
        """What would run for these inputs, which are shapes or arrays, and why. Nothing runs."""
        if take_over := find_override("explain", out, *inputs):
            return cast(Report, take_over(self, inputs, out, cpu))
        specs, strides = [], []
        for position, x in enumerate(inputs):
            if isinstance(x, tuple | list) and all(isinstance(size, Integral) for size in x):
                if min(x, default=0) < 0:
                    raise ArgumentError(f"the shape {tuple(x)} has a negative size")
                specs.append(Spec(tuple(map(int, x)), self.usual_dtype(position)))
                strides.append(dense_strides(specs[-1].shape, specs[-1].dtype.itemsize))
            else:
                specs.append(Spec.of(array := self._array_from(position, x)))
                strides.append(array.strides)
        return make_report(*self.schedule(specs, strides, cpu))

    def usual_dtype(self, position: int) -> DType:
        """The type that `explain` assumes for a bare shape."""
        return self.input_dtype(position, F32)

    def _array_from(self, position: int, x: Any) -> Array:
        array = as_array(x, f"input {position}")
        return converted(array, self.input_dtype(position, array.dtype))

    def arrays_from(self, inputs: Sequence[Any]) -> list[Array]:
        return [self._array_from(position, x) for position, x in enumerate(inputs)]

    def plan_for(self, arrays: Sequence[Array]) -> Plan:
        """The cached plan for arrays that came from `arrays_from`."""
        return self._planned(arrays)[0]

    def _planned(self, arrays: Sequence[Array]) -> tuple[Plan, Shortcut | None]:
        planned = self._plans.get(self._key(arrays))
        if planned is None:
            _, schedule = self.schedule([Spec.of(x) for x in arrays], [x.strides for x in arrays])
            plan = Plan(schedule, len(arrays), self._workspaces)
            self._is_large |= sum(buffer.nbytes for buffer in schedule.constants()) > PROMPTLY_FREED_BYTES
            planned = plan, shortcut_to(plan, arrays, overwritable_inputs(schedule))
            remember(self._plans, self._key(arrays), planned)
        return planned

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
        graph = self.graph_for([Spec(spec.shape, spec.dtype) for spec in specs])
        while True:
            known = [
                Spec.of(spec.value().copy())
                if position in self._value_inputs and spec.data is not None
                else Spec(spec.shape, spec.dtype)
                for position, spec in enumerate(specs)
            ]
            builder = Builder(
                self.registry,
                cpu.capped(options.max_isa) if cpu else options.cpu(),
                options.threads or get_threads(),
                options,
            )
            try:
                return builder, make_schedule(graph, known, strides, builder)
            except InputValuesNeeded as need:
                if missing := [position for position in need.positions if specs[position].data is None]:
                    raise ArgumentError(
                        f"shapes depend on the contents of input {missing[0]}; pass an array"
                    ) from None
                self._value_inputs |= need.positions

    def _execute(self, plan: Plan, arrays: Sequence[Array], out: Any) -> list[Array]:
        targets = _output_arrays(plan, out)
        if out is None:
            plan.run((*arrays, *targets))
            return targets
        direct = [
            y if _is_direct(y, arrays, targets) else make()
            for y, make in zip(targets, plan.output_makers, strict=True)
        ]
        plan.run((*arrays, *direct))
        for target, written in zip(targets, direct, strict=True):
            if written is not target:
                target[...] = written
        return targets


def _output_arrays(plan: Plan, out: Any) -> list[Array]:
    if out is None:
        return [make() for make in plan.output_makers]
    targets = list(out) if isinstance(out, tuple | list) else [out]
    if len(targets) != len(plan.outputs):
        raise ArgumentError(f"out has {len(targets)} arrays; expected {len(plan.outputs)}")
    for y, (shape, dtype) in zip(targets, plan.outputs, strict=True):
        if not isinstance(y, ndarray):
            raise DTypeError(f"out is {type(y).__name__}; expected a NumPy array")
        refuse_masked(y, "out")
        if y.shape != shape:
            raise ArgumentError(f"out has shape {y.shape}; expected {shape}")
        if y.dtype != dtype and y.dtype.newbyteorder("=") != dtype:
            raise DTypeError(f"out has dtype {y.dtype}; expected {dtype}")
        if not y.flags.writeable:
            raise ArgumentError("out is read-only; expected a writable array")
    return targets


def _is_direct(y: Array, inputs: Sequence[Array], outputs: Sequence[Array]) -> bool:
    """Whether kernels may write straight into `y`."""
    others = (*inputs, *(other for other in outputs if other is not y))
    is_plain = y.flags.c_contiguous and y.flags.aligned and y.dtype.isnative
    return is_plain and not any(np.may_share_memory(y, other) for other in others)
