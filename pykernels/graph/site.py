"""What an operator uses to lower one node: kernels, memory and steps."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any, TypeVar

import numpy as np

from pykernels.errors import Error, UnsupportedError
from pykernels.graph import copying
from pykernels.graph.algorithms import Algorithm, choose_algorithm
from pykernels.graph.op import Op, Spec, as_list, run_reference
from pykernels.graph.options import Options
from pykernels.native.cpu import Cpu
from pykernels.native.library import Driver
from pykernels.native.memory import Array
from pykernels.plan.running import Plan, Workspaces
from pykernels.plan.schedule import Fault, Schedule
from pykernels.plan.steps import Fields, PythonStep, Step
from pykernels.plan.tensor import CONSTANT_SLOT, FIRST_ARRAY_SLOT, Shape, Tensor
from pykernels.registry.kernels import Kernel
from pykernels.registry.plugins import Registry
from pykernels.registry.selection import Decision, Declined, select

T = TypeVar("T")

# (output index, memory order, whether gaps between the innermost runs are allowed) -> a place, if any
Destinations = Callable[[int, Sequence[int] | None, bool], Tensor | None]


@dataclass(eq=False)
class NodeRecord:
    """What was decided for one node, and why."""

    name: str
    op: Op | None  # None for a copy into an output
    inputs: Sequence[Spec | None] = ()
    outputs: Sequence[Spec] = ()
    rewrites: tuple[str, ...] = ()
    algorithm: type[Algorithm] | None = None
    rejected: list[tuple[str, str]] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    slow: bool = False  # it runs as NumPy reference code


@dataclass(eq=False)
class Builder:
    """A plan under construction."""

    registry: Registry
    cpu: Cpu
    threads: int
    options: Options
    steps: list[Step | PythonStep] = field(default_factory=list)
    records: list[NodeRecord] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    copies: dict[Hashable, Tensor] = field(default_factory=dict)


class Site:
    def __init__(
        self, builder: Builder, record: NodeRecord, destinations: Destinations | None = None
    ) -> None:
        self.builder, self.record, self._destinations = builder, record, destinations
        self.registry, self.cpu, self.threads, self.options = (
            builder.registry,
            builder.cpu,
            builder.threads,
            builder.options,
        )
        self.outputs = record.outputs

    def select(self, contract: str, problem: Any = None) -> Decision:
        """The best kernel of a contract such as "gemm.f32". Raises Declined if there is none."""
        decision = select(self.registry, contract, problem, self.cpu, self.options.kernel)
        self.record.decisions.append(decision)
        return decision

    def kernel(self, contract: str, problem: Any = None) -> Kernel:
        return self.select(contract, problem).kernel

    def note(self, text: str) -> None:
        """Adds a line to this node's entry in `explain`."""
        self.record.notes.append(text)

    def output(self, order: Sequence[int] | None = None, *, index: int = 0, gaps: bool = False) -> Tensor:
        """Memory for an output, dense in `order`. With `gaps`, it may be a slice along the fastest axis."""
        place = self._destinations(index, order, gaps) if self._destinations else None
        return place or Tensor.empty(self.outputs[index].shape, self.outputs[index].dtype, order)

    def step(self, driver: Driver, args: Fields, units: int, cycles: float, **details: Any) -> None:
        """Adds a native step. `details` are further fields of Step."""
        if units:
            little = self._little_kernels() if self.cpu.little_cores else {}
            self.builder.steps.append(
                Step(driver, args, units, cycles, nodes=[self.record], little=little, **details)
            )

    def _little_kernels(self) -> dict[Kernel, Kernel]:
        """A variant with the trait `little` stands in for a chosen kernel whose packed layout it shares."""
        found: dict[Kernel, Kernel] = {}
        for chosen, other in (
            (decision.kernel, other) for decision in self.record.decisions for other, _ in decision.ranked
        ):
            if (
                other.traits.get("little")
                and chosen not in (other, *found)
                and _layout(other) == _layout(chosen)
            ):
                found[chosen] = other
                if (note := f"little cores use {other.name}") not in self.record.notes:
                    self.note(note)
        return found

    def python_step(self, function: Callable[..., None], *tensors: Tensor) -> None:
        self.builder.steps.append(PythonStep(function, list(tensors), [self.record]))

    def fault(self, error: Callable[[int], Error]) -> Tensor:
        """Two zeroed int64. A step that meets bad data sets them to (1, the value), and the run raises."""
        self.builder.faults.append(Fault(Tensor.empty((2,), np.int64), error))
        return self.builder.faults[-1].record

    def copy(self, source: Tensor, target: Tensor) -> Tensor:
        """Copies between any two layouts. `source` broadcasts."""
        copying.copy(self, source.broadcast_to(target.shape), target)
        return target

    def dense(self, tensor: Tensor, order: Sequence[int] | None = None) -> Tensor:
        """`tensor` itself if it is dense in `order`; otherwise a copy, which later nodes share."""
        if tensor.is_dense(order):
            return tensor
        key = (tensor.shape, tensor.strides, tensor.dtype, tensor.offset, tuple(order or range(tensor.ndim)))
        if tensor.is_constant and order is None:
            return self.packed(
                tensor, "dense", tensor.shape, tensor.dtype, lambda packed: np.copyto(packed, tensor.array)
            )
        if (tensor.buffer, key) not in self.builder.copies:
            self.builder.copies[tensor.buffer, key] = self.copy(
                tensor, Tensor.empty(tensor.shape, tensor.dtype, order)
            )
        return self.builder.copies[tensor.buffer, key]

    def dense_rows(self, tensor: Tensor) -> Tensor:
        """`tensor`, copied only if its last axis is not contiguous."""
        return tensor if tensor.is_dense_along(-1) else self.dense(tensor)

    def reshape(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        """A view where one exists, and otherwise a copy."""
        return tensor.try_reshape(shape) or self.dense(tensor).reshape(shape)

    def derived(self, source: Tensor, key: Hashable, make: Callable[[], T]) -> T:
        """`make()`, computed once for a constant and a key, and shared between plans."""
        cache, key = source.buffer.derived, (key, source.shape, source.strides, source.offset, source.dtype)
        result: T = cache[key] if key in cache else cache.setdefault(key, make())
        return result

    def packed(
        self, source: Tensor, key: Hashable, shape: Shape, dtype: Any, fill: Callable[[Array], Any]
    ) -> Tensor:
        """A constant derived from the constant `source`. `fill` writes it over zeros before the first run."""

        def reserve() -> Tensor:
            tensor = Tensor.empty(shape, dtype, slot=CONSTANT_SLOT)
            tensor.buffer.fill = lambda raw: fill(raw.view(dtype).reshape(shape))
            return tensor

        return self.derived(source, (key, shape), reserve)

    def prepared(
        self,
        source: Tensor,
        key: Hashable,
        shape: Shape,
        build: Callable[["Site", Tensor], Any],
        dtype: Any = None,
    ) -> Tensor:
        """Like `packed`, by the native steps that `build(site, target)` adds. They run once if `source` is
        constant, and in every run otherwise."""
        dtype = source.dtype if dtype is None else dtype
        if not source.is_constant:
            build(self, target := Tensor.empty(shape, dtype))
            return target
        registry, cpu, threads = self.registry, self.cpu, self.threads

        def fill(array: Array) -> None:
            builder = Builder(registry, cpu, threads, Options())
            build(Site(builder, NodeRecord("", None)), Tensor.empty(shape, dtype, slot=FIRST_ARRAY_SLOT))
            Plan(Schedule(builder.steps, [], threads), 1, Workspaces()).run([array])

        return self.packed(source, key, shape, dtype, fill)

    def lower(self, op: Op, *inputs: Tensor | None, into: Tensor | None = None) -> Any:
        """Lowers another operator as part of this node. Its result is written `into` a tensor, if given."""
        nested = Site(
            self.builder,
            self.record,
            lambda _, order, gaps: into if into and fits(into, order, gaps) else None,
        )
        nested.outputs = as_list(
            op.infer(*(tensor and Spec(tensor.shape, tensor.dtype) for tensor in inputs))
        )
        results = nested.lower_own(op, inputs)
        if into:
            return self.copy(results[0], into)
        return results[0] if len(results) == 1 else results

    def lower_own(self, op: Op, inputs: Sequence[Tensor | None]) -> list[Tensor]:
        if all(0 in spec.shape for spec in self.outputs):
            return [self.output(index=index) for index in range(len(self.outputs))]
        steps, copies = len(self.builder.steps), len(self.builder.copies)
        try:
            algorithm = choose_algorithm(self, op, inputs)
            return as_list(algorithm.emit() if algorithm else op.lower(self, *inputs))
        except Declined as reason:
            del self.builder.steps[steps:]
            self.builder.copies = dict(list(self.builder.copies.items())[:copies])
            cause = "; ".join(f"{name}: {why}" for name, why in self.record.rejected) or str(reason)
            return self._lower_to_reference(op, inputs, cause)

    def _lower_to_reference(self, op: Op, inputs: Sequence[Tensor | None], cause: str) -> list[Tensor]:
        if self.options.strict:
            raise UnsupportedError(f"strict=True, and it would run as NumPy reference code ({cause})")
        self.record.slow = True
        self.note(f"runs as NumPy reference code ({cause})")
        outputs = [self.output(index=index) for index in range(len(self.outputs))]
        present = [tensor is not None for tensor in inputs]

        def run(*arrays: Array) -> None:
            remaining = iter(arrays)
            results = run_reference(op, [next(remaining) if given else None for given in present])
            with np.errstate(all="ignore"):
                for result, target in zip(results, remaining, strict=True):
                    np.copyto(target, result, casting="unsafe")

        self.python_step(run, *filter(None, inputs), *outputs)
        return outputs


def _layout(kernel: Kernel) -> Hashable:
    return (
        kernel.contract,
        kernel.packer,
        *(kernel.traits.get(name) for name in ("lanes", "columns", "step", "block", "signed_input")),
    )


def fits(place: Tensor, order: Sequence[int] | None, gaps: bool) -> bool:
    """Whether `place` can serve a producer that asked for an output in `order`."""
    if place.is_dense(order):
        return True
    ordered = place if order is None else place.transpose(order)
    rows = prod(ordered.shape[:-1])
    return gaps and ordered.is_dense_along(-1) and ordered.try_reshape((rows, ordered.shape[-1])) is not None
