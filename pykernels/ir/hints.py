"""Choices that won a race on some machine, and the keys by which planning finds them."""

import ast
import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from pykernels.ir.op import Op, Spec
from pykernels.native.cpu import Cpu
from pykernels.plan import typical

# Keys are stored, so this list and the names in it never change without a migration.
KEY_ATTRIBUTES = ("function", "mode", "kernel", "groups", "channels_first", "axis", "axes", "perm")


@dataclass(frozen=True)
class Hint:
    machine: str  # from `cpu_key`, or as a device names it
    node: str  # from `node_key`
    algorithm: str | None = None
    kernel: str | None = None
    settings: str | None = None  # a device's


def cpu_key(cpu: Cpu) -> str:
    """Virtual machines give different CPUs one name, so a digest of features and caches follows it."""
    return f"{cpu.name} #{zlib.crc32(repr((sorted(cpu.features), cpu.l1, cpu.l2)).encode()):08x}"


class Tuning:
    """What the `tuning` option holds once its file is read."""

    def __init__(self, hints: Iterable[Hint] = ()) -> None:
        self.hints = {(hint.machine, hint.node): hint for hint in hints}

    def find(self, machine: str, node: str) -> Hint | None:
        return self.hints.get((machine, node))


def _words(op: Any, is_outermost: bool = True) -> list[str]:
    attributes = vars(op)
    traits = {name: attributes[name] for name in KEY_ATTRIBUTES if name in attributes}
    if window := attributes.get("window"):
        traits |= {"stride": window.stride, "dilation": window.dilation, "padding": window.padding}
    if is_outermost and (epilogue := attributes.get("epilogue")):
        traits["clamp"] = float(epilogue.low), float(epilogue.high)
        traits["activation"] = epilogue.activation and epilogue.activation.function
    if scale := getattr(attributes.get("source"), "scale", None):
        traits["input_scale"] = np.float32(scale)
    words = [op.name, *(f"{name}={typical(value)!s}".replace(" ", "") for name, value in traits.items())]
    return words + _words(inner, False) if hasattr(inner := attributes.get("op"), "name") else words


def _key(op: Any, inputs: Iterable[str]) -> str:
    words = _words(op) if op else ["Output"]
    return f"{' '.join(words)} of {' '.join(text.replace(' ', '') for text in inputs)}"


def node_key(op: Op | None, inputs: Iterable[Spec | None]) -> str:
    """Names a node by what decides its speed, alike in every process, model and release."""
    return _key(op, (f"{x.dtype.name}{list(typical(x.shape))}" for x in inputs if x))


VERSION_1_NAMES = {
    "Dense": "Linear",
    "LowBitDense": "LowBitProduct",
    **dict.fromkeys(["QuantizedConv", "QuantizedConvTranspose", "QuantizedMatMul"], "Int8Product"),
    **dict.fromkeys(["DynamicConv", "DynamicConvTranspose", "DynamicDense"], "DynamicProduct"),
}


def _described_by(syntax: ast.expr) -> Any:
    """A stand-in, with the same attributes, for the object whose `repr` this is."""
    match syntax:
        case ast.Call(func=ast.Attribute(), args=[number]):  # np.float32(0.5)
            return _described_by(number)
        case ast.Call(func=ast.Name(id=name), keywords=keywords):
            attributes = {str(each.arg): _described_by(each.value) for each in keywords}
            return SimpleNamespace(**attributes | {"name": VERSION_1_NAMES.get(name, name)})
        case ast.Tuple(elts=items):
            return tuple(map(_described_by, items))
        case ast.UnaryOp(operand=operand):
            return -_described_by(operand)
        case ast.Name(id="inf" | "nan" as name):
            return float(name)
        case ast.Constant(value=value):
            return value
    return None


def from_version_1(hint: Hint) -> Hint:
    """Its key was the `repr` of the operator, then the inputs. One that no node could have stays."""
    text, _, inputs = hint.node.rpartition(" of ")
    try:
        op = _described_by(ast.parse(re.sub(r"<[^<>]*>", "None", text), mode="eval").body)
        key = _key(op, re.findall(r"\w+\[.*?\]", inputs))
    except (SyntaxError, ValueError, TypeError, AttributeError, RecursionError):
        return hint
    return replace(hint, node=key)
