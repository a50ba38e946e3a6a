"""Lets every operator and compiled function take quantized arrays, and give them.

Such a call runs another program, which puts Dequantize before the original and Quantize after it.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from numpy import ndarray

from pykernels.errors import ArgumentError, DTypeError
from pykernels.graph.ir import Graph, Value, ancestors
from pykernels.graph.op import Spec, as_list
from pykernels.graph.program import Program, remember
from pykernels.graph.report import Report
from pykernels.graph.traced_programs import OPERATOR_WORKSPACES, TracedProgram
from pykernels.graph.tracing import Traced
from pykernels.native.cpu import Cpu
from pykernels.native.memory import Array, DType
from pykernels.native.threads import setting
from pykernels.ops.quantized.array import QuantizedArray, record_dequantize, record_quantize, target_of
from pykernels.ops.quantized.formats import INT32, Quantization
from pykernels.ops.quantized.selection import selected_inputs
from pykernels.ops.unary_op import Unary
from pykernels.plan.shortcut import Box, Shortcut, with_boxes

Quantizations = Sequence[Quantization | None]


def _kept_quantization(y: Value, sources: dict[Value, Quantization]) -> Quantization | None:
    """The one quantization of the `sources` from which `y` only selects, moves or clamps values."""
    if y in sources or y.producer is None:
        return None
    found: dict[Value | None, Quantization | None] = dict(sources.items())
    for node in ancestors([y], {value.producer for value in sources}):
        count = (isinstance(node.op, Unary) and node.op.function == "clamp") or selected_inputs(node)
        given = {found.get(value) for value in node.inputs[:count]}
        found |= dict.fromkeys(node.outputs, given.pop() if len(given) == 1 else None)
    kept = found[y]
    return kept if kept and not kept.scale.ndim and kept.dtype != INT32 else None  # f32 cannot carry 32 bits


class CodeProgram(TracedProgram):
    """`program` on codes, for each input that has a source and for the output if it has a target."""

    def __init__(self, program: TracedProgram, sources: Quantizations, target: Quantization | None) -> None:
        super().__init__(program.options, OPERATOR_WORKSPACES)
        self.program, self.sources, self.target = program, sources, target
        self._results: WeakKeyDictionary[Graph, Quantizations] = WeakKeyDictionary()
        self._latest = threading.local()  # the `results` of this thread's last trace

    def input_dtype(self, position: int, given: DType) -> DType:
        return given if self.sources[position] else self.program.input_dtype(position, given)

    def record(self, *inputs: Any) -> Any:
        floats = [record_dequantize(x, q) if q else x for x, q in zip(inputs, self.sources, strict=True)]
        sources = {x.value: q for x, q in zip(floats, self.sources, strict=True) if q}
        results: list[tuple[Any, Quantization | None]] = []
        for y in as_list(self.program.record(*floats)):
            if isinstance(y, QuantizedArray):
                if self.target in (None, y.quantization):
                    results.append((y.values, y.quantization))
                    continue
                y = record_dequantize(y.values, y.quantization)
            q = self.target or (_kept_quantization(y.value, sources) if isinstance(y, Traced) else None)
            results.append((record_quantize(y, q) if q else y, q))
        codes, self._latest.results = zip(*results, strict=True)
        return codes[0] if len(codes) == 1 else codes

    def new_graph(self, specs: Sequence[Spec]) -> Graph:
        graph = super().new_graph(specs)
        self._results[graph] = self._latest.results
        return graph

    def results_for(self, codes: Sequence[Any]) -> Quantizations:
        """Of each output. A function may choose them by its inputs' shapes."""
        return self._results[self.graph_for([Spec(x.shape, x.dtype) for x in self.arrays_from(codes)])]

    def run(self, codes: Sequence[Any], out: Any) -> Any:
        if any(isinstance(x, Traced) for x in codes):
            return _wrapped(self.apply(tuple(codes), _place(out, ())), self._latest.results, out)
        arrays = self.arrays_from(codes)
        results = self.results_for(arrays)
        return _wrapped(self.apply(tuple(arrays), _place(out, results)), results, out)

    def shortcut_for(self, arrays: Sequence[Array]) -> Shortcut | None:
        """One that takes and gives quantized arrays as they are."""
        (plan, shortcut), results = self._planned(arrays), self.results_for(arrays)
        boxes = [q and Box(QuantizedArray, q) for q in (*self.sources, *results)]
        if self._value_inputs or not shortcut:
            return None
        makers = [
            QuantizedArray.maker(make, q) if q else make
            for make, q in zip(plan.output_makers, results, strict=True)
        ]
        make_result = makers[0] if len(makers) == 1 else lambda: tuple([make() for make in makers])
        return with_boxes(shortcut, boxes)._replace(make_result=make_result, fresh=self.target)


def _place(out: Any, results: Quantizations) -> Any:
    """The plain arrays of `out`."""
    if type(out) not in (tuple, list):
        return None if type(out) is Quantization else out.values if type(out) is QuantizedArray else out
    for y, q in zip(out, results, strict=False):
        if type(y) is QuantizedArray and y.quantization != q:
            raise ArgumentError(f"out has {y.quantization}; expected {q or 'a plain array'}")
    return tuple(y.values if type(y) is QuantizedArray else y for y in out)


def _wrapped(result: Any, results: Quantizations, out: Any) -> Any:
    if type(out) is QuantizedArray:
        return out
    given = out if type(out) in (tuple, list) else [None] * len(results)
    wrapped = [
        place if type(place) is QuantizedArray else QuantizedArray.of_result(y, q) if q else y
        for y, q, place in zip(as_list(result), results, given, strict=True)
    ]
    return wrapped[0] if len(wrapped) == 1 else tuple(wrapped)


def _on_codes(program: Program, inputs: Sequence[Any], out: Any) -> tuple[CodeProgram, list[Any]]:
    """The program for these operands, and its inputs."""
    if not isinstance(program, TracedProgram):
        raise DTypeError("a model takes and gives plain arrays of codes; pass a QuantizedArray's .values")
    if any(type(x) is Quantization for x in inputs):
        raise DTypeError("an input is a Quantization, which can only be `out`")
    key = tuple(x.quantization if type(x) is QuantizedArray else None for x in inputs), target_of(out)
    programs = vars(program).setdefault("_on_codes", {})
    if (found := programs.get(key)) is None:
        remember(programs, key, found := CodeProgram(program, *key))
    return found, [x.values if type(x) is QuantizedArray else x for x in inputs]


def _shortcut_key(inputs: Sequence[Any], out: Any) -> tuple[Any, ...] | None:
    """A shortcut keeps its quantizations alive, so their ids stand for them."""
    key: tuple[Any, ...] = (setting.count, id(target_of(out)))
    for given in inputs:
        x, q = (given.values, given.quantization) if type(given) is QuantizedArray else (given, None)
        if type(x) is not ndarray:
            return None
        key += (id(q), x.shape, x.strides, x.dtype)
    return key


def _call(_: Any, program: Program, inputs: Sequence[Any], out: Any) -> Any:
    key, shortcuts = _shortcut_key(inputs, out), vars(program).setdefault("_code_shortcuts", {})
    shortcut = shortcuts.get(key)
    if key and shortcut and (result := program.try_shortcut(shortcut, key[0], inputs, out)) is not None:
        return result
    on_codes, codes = _on_codes(program, inputs, out)
    result = on_codes.run(codes, out)
    if key and key not in shortcuts and key[0] == setting.count:
        remember(shortcuts, key, on_codes.shortcut_for(on_codes.arrays_from(codes)))
    return result


def _bind(_: Any, program: Program, inputs: Sequence[Any], out: Any) -> Callable[[], Any]:
    on_codes, codes = _on_codes(program, inputs, out)
    results = on_codes.results_for(codes)
    step = on_codes.bind(*codes, out=_place(out, results))
    wrapped: list[Any] = []

    def run() -> Any:
        result = step()
        if not wrapped:
            wrapped.append(_wrapped(result, results, out))
        return wrapped[0]

    return run


def _explain(_: Any, program: Program, inputs: Sequence[Any], out: Any, cpu: Cpu | None) -> Report:
    on_codes, codes = _on_codes(program, inputs, out)
    return on_codes.explain(*codes, cpu=cpu)


def take_over_calls(*kinds: type) -> None:
    for kind in kinds:
        for action, method in (("call", _call), ("bind", _bind), ("explain", _explain)):
            setattr(kind, f"__pykernels_{action}__", method)
