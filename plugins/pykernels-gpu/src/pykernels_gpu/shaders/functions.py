"""Elementwise functions as WGSL expressions on vec4f.

Compilers may assume that there is no NaN, and `min` and `max` drop one. So NaN is found by its bits.
"""

from collections.abc import Iterable

import numpy as np

from pykernels.plugin import Unary

# Each may use those below it.
HELPERS = {
    "erfc": """fn erfc(x: vec4f) -> vec4f {
  // Abramowitz and Stegun, 7.1.26
  let t = 1.0 / (1.0 + 0.3275911 * abs(x));
  let series = 0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429)));
  let tail = t * series * exp(-x * x);
  return select(tail, 2.0 - tail, x < vec4f());
}""",
    "sigmoid": "fn sigmoid(x: vec4f) -> vec4f { return keep_nan(x, 1.0 / (1.0 + exp(-x))); }",
    "limit": """fn limit(x: vec4f, low: f32, high: f32) -> vec4f {
  return keep_nan(x, min(max(x, vec4f(low)), vec4f(high)));
}""",
    "maximum": "fn maximum(a: vec4f, b: vec4f) -> vec4f { return keep_nan(a, keep_nan(b, max(a, b))); }",
    "minimum": "fn minimum(a: vec4f, b: vec4f) -> vec4f { return keep_nan(a, keep_nan(b, min(a, b))); }",
    "keep_nan": """fn keep_nan(x: vec4f, y: vec4f) -> vec4f {
  return select(y, x, magnitude(x) > vec4u(0x7f800000));
}""",
    "largest": "fn largest(x: vec4f) -> f32 { return max(max(x.x, x.y), max(x.z, x.w)); }",
    "is_finite": "fn is_finite(x: vec4f) -> bool { return all(magnitude(x) < vec4u(0x7f800000)); }",
    "magnitude": "fn magnitude(x: vec4f) -> vec4u { return bitcast<vec4u>(x) & vec4u(0x7fffffff); }",
    "from_bits": "fn from_bits(bits: u32) -> f32 { return bitcast<f32>(bits); }",
}

# Of `v`, and of the operator's parameters.
UNARY = {
    "abs": "abs(v)",
    "negate": "-v",
    "square": "v * v",
    "affine": "v * {0} + {1}",
    "clamp": "limit(v, {0}, {1})",
    "ceil": "ceil(v)",
    "floor": "floor(v)",
    "reciprocal": "1.0 / v",
    "sqrt": "sqrt(v)",
    "rsqrt": "inverseSqrt(v)",
    "exp": "keep_nan(v, exp(v))",
    "tanh": "keep_nan(v, tanh(limit(v, -10.0, 10.0)))",  # some drivers overflow on the way to 1
    "erf": "1.0 - erfc(v)",
    "sigmoid": "sigmoid(v)",
    "silu": "v * sigmoid(v)",
    "gelu": "0.5 * v * erfc(-0.70710678 * v)",
    "gelu_tanh": "v * sigmoid(1.59576912 * (v + 0.044715 * v * v * v))",
    "hardsigmoid": "limit(v * {0} + {1}, 0.0, 1.0)",
    "hardswish": "v * (limit(v + 3.0, 0.0, 6.0) / 6.0)",
    "leaky_relu": "select(v, v * {0}, v < vec4f())",
    "elu": "select(v, {0} * (exp(v) - 1.0), v < vec4f())",
}

BINARY = {
    "add": "a + b",
    "subtract": "a - b",
    "multiply": "a * b",
    "divide": "a / b",
    "minimum": "minimum(a, b)",
    "maximum": "maximum(a, b)",
    "squared_difference": "(a - b) * (a - b)",
    "prelu": "select(a, a * b, a < vec4f())",
}


def number(value: float) -> str:
    """WGSL has no literal for infinity or NaN."""
    with np.errstate(over="ignore"):
        single = np.float32(value)
    return f"{single!s}f" if np.isfinite(single) else f"from_bits({single.view(np.uint32):#x}u)"


def unary_steps(ops: Iterable[Unary]) -> tuple[str, ...]:
    """Expressions that apply pykernels' unary operators to `v`, one after another."""
    return tuple(UNARY[op.function].format(*map(number, op.params)) for op in ops)
