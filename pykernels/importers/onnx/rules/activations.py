"""Activations that an attribute names, in recurrent layers and in those that ONNX Runtime fuses."""

import math
from collections.abc import Callable
from functools import partial

from pykernels.errors import UnsupportedError
from pykernels.importers.building import binary, unary
from pykernels.importers.onnx.node import OnnxNode, rule
from pykernels.importers.onnx.rules.products import gemm
from pykernels.importers.onnx.rules.windows import conv
from pykernels.ir import Value


def _between_scales(function: str, x: Value, after: float, before: float) -> Value:
    return unary("affine", unary(function, unary("affine", x, before, 0.0)), after, 0.0)


# By name: the defaults of its parameters, and its function of (x, *parameters).
ACTIVATIONS: dict[str, tuple[tuple[float, ...], Callable[..., Value]]] = {
    "affine": ((1.0, 0.0), partial(unary, "affine")),
    "clip": ((-math.inf, math.inf), partial(unary, "clamp")),
    "elu": ((1.0,), partial(unary, "elu")),
    "hardsigmoid": ((0.2, 0.5), partial(unary, "hardsigmoid")),
    "leakyrelu": ((0.01,), partial(unary, "leaky_relu")),
    "relu": ((), lambda x: unary("clamp", x, 0.0, math.inf)),
    "parametricsoftplus": ((1.0, 1.0), partial(_between_scales, "softplus")),
    "scaledtanh": ((1.0, 1.0), partial(_between_scales, "tanh")),
    "selu": ((1.6732632, 1.050701), partial(unary, "selu")),
    "thresholdedrelu": ((1.0,), partial(unary, "thresholded_relu")),
    **{name: ((), partial(unary, name)) for name in ("sigmoid", "softplus", "softsign", "tanh")},
}


def activation(name: str) -> tuple[tuple[float, ...], Callable[..., Value]]:
    if name.lower() not in ACTIVATIONS:
        raise UnsupportedError(f"its activation is {name}")
    return ACTIVATIONS[name.lower()]


@rule("com.microsoft.FusedConv")
def _conv(
    node: OnnxNode, x: Value, weight: Value, bias: Value | None = None, residual: Value | None = None
) -> Value:
    y = conv(node, x, weight, bias)
    y = binary("add", y, residual) if residual else y
    given = node.get("activation_params", ())
    if not node.get("activation"):
        return y
    defaults, function = activation(node["activation"])
    return function(y, *given[: len(defaults)], *defaults[len(given) :])


@rule("com.microsoft.FusedGemm")
def _gemm(node: OnnxNode, a: Value, b: Value, c: Value | None = None) -> Value:
    defaults, function = activation(node["activation"])
    second = "activation_gamma" if node["activation"] == "Selu" else "activation_beta"
    node.ignore("activation_alpha", "activation_beta", "activation_gamma")  # beyond those that it takes
    return function(gemm(node, a, b, c), *map(node.get, ("activation_alpha", second), defaults))
