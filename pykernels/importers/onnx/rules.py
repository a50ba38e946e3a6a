"""One small rule per ONNX operator. A rule takes the node's attributes, then its input values."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pykernels.errors import UnsupportedError
from pykernels.graph.ir import Value, apply, constant
from pykernels.ops.convolution.op import Conv
from pykernels.ops.elementwise.binary import Binary
from pykernels.ops.linear.op import Dense
from pykernels.ops.movement.views import Reshape, Transpose
from pykernels.ops.normalization.softmax_op import Softmax
from pykernels.ops.pooling.op import Pool
from pykernels.ops.reduction.op import Reduce
from pykernels.ops.unary_op import Unary
from pykernels.ops.window.geometry import Window

Attributes = dict[str, Any]
AUTO_PADS = {b"SAME_UPPER": "same", b"SAME_LOWER": "same_lower", b"VALID": "valid"}


def _known(value: Value) -> Any:
    if value.data is None:
        raise UnsupportedError(f"input {value.name!r} must be constant")
    return value.data


def _window(attributes: Attributes, rank: int) -> Window:
    padding = AUTO_PADS.get(attributes.get("auto_pad", b""), attributes.get("pads", 0))
    return Window.parse(
        "the window",
        rank,
        attributes.get("strides", 1),
        attributes.get("dilations", 1),
        padding,
        attributes.get("ceil_mode", 0),
    )


def _conv(attributes: Attributes, x: Value, weight: Value, bias: Value | None = None) -> Value:
    rank = _known(weight).ndim - 2
    op = Conv(_window(attributes, rank), attributes.get("group", 1), channels_first=True)
    return apply(op, x, constant(np.moveaxis(_known(weight), 1, -1)), bias, None)


def _pool(mode: str) -> Callable[..., Value]:
    def rule(attributes: Attributes, x: Value) -> Value:
        kernel = tuple(attributes["kernel_shape"])
        return apply(
            Pool(
                mode,
                kernel,
                _window(attributes, len(kernel)),
                True,
                bool(attributes.get("count_include_pad")),
            ),
            x,
        )

    return rule


def _clip(attributes: Attributes, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    bounds = (
        _known(low).item() if low else attributes.get("min", -math.inf),
        _known(high).item() if high else attributes.get("max", math.inf),
    )
    return apply(Unary("clamp", bounds), x)


def _gemm(attributes: Attributes, a: Value, b: Value, c: Value | None = None) -> Value:
    if (attributes.get("alpha", 1), attributes.get("beta", 1), attributes.get("transA", 0)) != (1, 1, 0):
        raise UnsupportedError("alpha, beta and transA must have their defaults")
    return apply(Dense(), a, b if attributes.get("transB") else apply(Transpose(None), b), c, None)


RULES: dict[str, Callable[..., Value]] = {
    "Add": lambda _, a, b: apply(Binary("add"), a, b),
    "AveragePool": _pool("average"),
    "Clip": _clip,
    "Conv": _conv,
    "Gemm": _gemm,
    "GlobalAveragePool": lambda _, x: apply(Reduce("mean", (2, 3), keepdims=True), x),
    "MaxPool": _pool("max"),
    "Relu": lambda _, x: apply(Unary("clamp", (0.0, math.inf)), x),
    "Reshape": lambda _, x, shape: apply(Reshape(tuple(_known(shape).tolist())), x),
    "Softmax": lambda attributes, x: apply(Softmax(attributes.get("axis", -1)), x),
}
