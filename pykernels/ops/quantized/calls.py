"""Lets every operator and compiled function take quantized arrays, and give them.

Such a call runs another program, which puts Dequantize before the original and Quantize after it.
"""

from collections.abc import Callable, Sequence
from typing import Any

from pykernels.errors import DTypeError
from pykernels.graph.ir import Value, ancestors
from pykernels.graph.op import as_list
from pykernels.graph.program import Program, remember
from pykernels.graph.report import Report
from pykernels.graph.traced_programs import OPERATOR_WORKSPACES, TracedProgram
from pykernels.graph.tracing import Traced
from pykernels.native.cpu import Cpu
from pykernels.native.memory import DType
from pykernels.ops.quantized.array import QuantizedArray, record_dequantize, record_quantize
from pykernels.ops.quantized.formats import Quantization
from pykernels.ops.quantized.selection import selected_inputs
from pykernels.ops.unary_op import Unary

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
    return kept if kept and not kept.scale.ndim else None


class CodeProgram(TracedProgram):
    """`program` on codes, for each input that has a source and for the output if it has a target."""

    def __init__(self, program: TracedProgram, sources: Quantizations, target: Quantization | None) -> None:
        super().__init__(program.options, OPERATOR_WORKSPACES)
        self.program, self.sources, self.target = program, sources, target
        self.results: Quantizations = ()  # known once it has been traced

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
        codes, self.results = zip(*results, strict=True)
        return codes[0] if len(codes) == 1 else codes

    def wrap(self, result: Any, out: Any) -> Any:
        if type(out) is QuantizedArray:
            return out
        if type(result) is tuple:
            return tuple(_wrap(y, q) if q else y for y, q in zip(result, self.results, strict=True))
        return _wrap(result, q) if (q := self.results[0]) else result


_wrap = QuantizedArray.of_result


def _new_program(program: Program, inputs: Sequence[Any], target: Quantization | None) -> CodeProgram:
    if not isinstance(program, TracedProgram):
        raise DTypeError("a model takes and gives plain arrays of codes; pass a QuantizedArray's .values")
    if any(isinstance(x, Quantization) for x in inputs):
        raise DTypeError("an input is a Quantization, which can only be `out`")
    return CodeProgram(
        program, [x.quantization if type(x) is QuantizedArray else None for x in inputs], target
    )


def _on_codes(program: Program, inputs: Sequence[Any], out: Any) -> tuple[CodeProgram, list[Any], Any]:
    """The program for these operands, its inputs, and its `out`. Small operators live on these lines."""
    target = None
    if type(out) is Quantization:
        target, out = out, None
    elif type(out) is QuantizedArray:
        target, out = out.quantization, out.values
    key: tuple[Any, ...] = (target and target.key,)
    codes = []
    for x in inputs:
        if type(x) is QuantizedArray:
            key += (x.quantization.key,)
            codes.append(x.values)
        else:
            key += (type(x) is Quantization,)
            codes.append(x)
    programs = program.__dict__.setdefault("_on_codes", {})
    if (found := programs.get(key)) is None:
        remember(programs, key, found := _new_program(program, inputs, target))
    return found, codes, out


def _call(_: Any, program: Program, inputs: Sequence[Any], out: Any) -> Any:
    on_codes, codes, place = _on_codes(program, inputs, out)
    return on_codes.wrap(on_codes.apply(tuple(codes), place), out)


def _bind(_: Any, program: Program, inputs: Sequence[Any], out: Any) -> Callable[[], Any]:
    on_codes, codes, place = _on_codes(program, inputs, out)
    step = on_codes.bind(*codes, out=place)
    wrapped: list[Any] = []

    def run() -> Any:
        result = step()
        if not wrapped:
            wrapped.append(on_codes.wrap(result, out))
        return wrapped[0]

    return run


def _explain(_: Any, program: Program, inputs: Sequence[Any], out: Any, cpu: Cpu | None) -> Report:
    on_codes, codes, _ = _on_codes(program, inputs, out)
    return on_codes.explain(*codes, cpu=cpu)


def take_over_calls(*kinds: type) -> None:
    for kind in kinds:
        for action, method in (("call", _call), ("bind", _bind), ("explain", _explain)):
            setattr(kind, f"__pykernels_{action}__", method)
