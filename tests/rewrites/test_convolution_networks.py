"""Each rewrite of convolution networks alone: what it makes, what it leaves, and that results stay."""

import math

import numpy as np
import pytest
from support import noise

from pykernels.ir.graph import Graph, Value, apply, constant
from pykernels.ir.op import Spec
from pykernels.ir.reference import evaluate
from pykernels.ir.rewriting import Editor, Stage
from pykernels.ir.shapes import specialize
from pykernels.ir.target import Options, Target
from pykernels.ops.convolution.op import Conv
from pykernels.ops.elementwise.binary import Binary
from pykernels.ops.elementwise.ternary import MultiplyAdd
from pykernels.ops.linear.op import Linear
from pykernels.ops.movement.padding import Pad
from pykernels.ops.pooling.op import Pool
from pykernels.ops.reduction.op import Reduce
from pykernels.ops.resize.op import Resize
from pykernels.ops.resize.sampling import Sampling
from pykernels.ops.transposed_convolution.op import ConvTranspose
from pykernels.ops.unary.op import Unary
from pykernels.ops.window.geometry import Window
from pykernels.quantization.convert import Dequantize, Quantize
from pykernels.rewrites import (
    epilogues,
    folded_weights,
    gated_activations,
    squeeze_excite,
    upsampling,
    window_padding,
)

SMALL, LARGE = (2, 6, 6, 6), (1, 96, 128, 6)


def node(op, *inputs):
    return apply(op, *(x if x is None or isinstance(x, Value) else constant(np.float32(x)) for x in inputs))


def binary(function):
    return lambda a, b: node(Binary(function), a, b)


add, subtract, multiply, divide = map(binary, ("add", "subtract", "multiply", "divide"))


def unary(function, x, *params):
    return node(Unary(function, params), x)


def relu(x):
    return unary("clamp", x, 0, math.inf)


def conv(x, outputs=6, taps=1, padding=0, groups=1, kind=Conv, stride=1, first=False):
    op = kind(Window.parse("", 2, stride, 1, padding), groups, first)
    return node(op, x, noise(outputs, taps, taps, 6 // groups), noise(outputs), None)


def dense(x):
    return node(Linear(), x, noise(5, 6), None, None)


def pool(mode, x, taps=3, padding=0):
    return node(Pool(mode, tuple(np.resize(taps, 2).tolist()), Window.parse("", 2, 2, 1, padding)), x)


def pad(x, value=0, amounts=((0, 0), (1, 0), (2, 1), (0, 0)), mode="constant"):
    return node(Pad(amounts, mode, value), x)


def through_codes(x, move, zero_point):
    parameters = constant(np.float32(0.1)), constant(np.int8(zero_point))
    return apply(Dequantize(), move(apply(Quantize(np.dtype(np.int8)), x, *parameters)), *parameters)


def mean(x):
    return node(Reduce("mean", (1, 2), keepdims=True), x)


def gate(x):
    return unary("sigmoid", mean(x))


def enlarged(x, mode="linear", coordinates="half_pixel"):
    return node(Resize(Sampling(mode, coordinates), (1, 2), scales=(2, 2)), x)


def relu6_of_3_more(x):
    return unary("clamp", add(x, 3), 0, 6)


def rewritten(rule, build, shape):
    """The labels of the nodes before and after `rule`, once the result is known to be the same."""
    x, specs = noise(*shape) * 3, [Spec(shape, np.dtype(np.float32))]
    source = Value("x", x.dtype, x.ndim)
    graph = Graph([source], [build(source)])
    changed = specialize(graph, specs) if rule.stage is Stage.SHAPED else graph.copy()
    Editor(changed, Target.of_host(Options())).run([rule])
    (got,), (want,) = evaluate(changed, [x]), evaluate(graph, [x])
    assert got.shape == want.shape
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=2e-5)
    return [" ".join(node.op.label for node in specialize(g, specs).nodes()) for g in (graph, changed)]


def cases(rule, shape, *pairs):
    """Each pair is a function that builds a graph, and the nodes that result; None if nothing may change."""
    return [pytest.param(rule, shape, *pair, id=f"{rule.name}-{i}") for i, pair in enumerate(pairs)]


CASES = [
    *cases(
        folded_weights.fold_affine_after_layer,
        SMALL,
        (
            lambda x: node(MultiplyAdd(), conv(x, 4, 3, 1, first=True), noise(4, 1, 1), noise(1, 4, 1, 1)[0]),
            "Conv",
        ),
        (lambda x: subtract(2, divide(conv(x, groups=6), noise(6))), "Conv"),
        (lambda x: add(noise(1, 1, 1, 6), conv(x, 6, 2, kind=ConvTranspose, stride=2)), "ConvTranspose"),
        (lambda x: unary("affine", add(dense(x), noise(5)), 2, 1), "Linear"),
        (lambda x: add(dense(x), noise(1, 1, 1, 1, 5)), "Linear Broadcast"),
        (lambda x: multiply(conv(x), noise(6, 1)), None),
        (lambda x: multiply(conv(x, 1), noise(6)), None),
        (lambda x: divide(1, conv(x)), None),
        (lambda x: multiply(conv(x), 3e38), None),
        (lambda x: add(y := conv(x), multiply(y, 2)), None),
    ),
    *cases(
        folded_weights.fold_affine_before_layer,
        SMALL,
        (lambda x: conv(add(multiply(x, noise(6)), 2), 4, 3, groups=2), "Conv"),
        (lambda x: conv(subtract(x, noise(6, 1, 1)), 4, padding="same", first=True), "Conv"),
        (lambda x: conv(multiply(add(x, 1), noise(6)), 4, 3, 1), "add Conv"),
        (lambda x: conv(multiply(add(x, 1), 2), 4, 3, kind=ConvTranspose), "add ConvTranspose"),
        (lambda x: dense(multiply(conv(x, 1), noise(6))), "Conv Broadcast Linear"),
        (lambda x: dense(subtract(x, 50000)), None),
    ),
    *cases(
        gated_activations.recover_hardsigmoid,
        SMALL,
        (lambda x: divide(relu6_of_3_more(x), 6), "hardsigmoid"),
        (lambda x: unary("clamp", unary("affine", x, 0.2, 0.5), 0, 1), "hardsigmoid"),
        (lambda x: divide(relu6_of_3_more(x), 5), None),
    ),
    *cases(
        gated_activations.recover_hardswish,
        SMALL,
        (lambda x: multiply(x, multiply(relu6_of_3_more(x), 1 / 6)), "hardswish"),
        (lambda x: multiply(relu6_of_3_more(x), divide(x, 6)), "hardswish"),
        (lambda x: multiply(unary("hardsigmoid", x), x), "hardswish"),
        (lambda x: multiply(x, relu6_of_3_more(x)), "hardswish affine"),
        (lambda x: multiply(unary("hardsigmoid", x, 0.2, 0.5), x), None),
        (lambda x: multiply(relu(x), relu6_of_3_more(x)), None),
    ),
    *cases(
        gated_activations.recover_silu,
        SMALL,
        (lambda x: multiply(unary("sigmoid", x), x), "silu"),
        (lambda x: multiply(unary("sigmoid", x), relu(x)), None),
    ),
    *cases(
        gated_activations.recover_mish,
        SMALL,
        (lambda x: multiply(x, unary("tanh", unary("softplus", x))), "mish"),
    ),
    *cases(
        window_padding.fold_padding_into_convolution,
        SMALL,
        (lambda x: conv(pad(x), 4, 3, 1, stride=2), "Conv"),
        (lambda x: conv(pad(x, 0, ((0, 0), (0, 0), (0, 1), (2, 0))), 4, 3, first=True), "Conv"),
        (lambda x: conv(through_codes(x, lambda codes: pad(codes, 7), 7), 4, 3), "Quantize Dequantize Conv"),
        (lambda x: conv(through_codes(x, pad, 7), 4, 3), None),
        (lambda x: conv(pad(x, mode="edge"), 4, 3), None),
        (lambda x: conv(pad(x), 4, 3, "same", stride=2), None),
        (lambda x: conv(pad(conv(x, 4), 0, ((0, 0), (1, 1), (1, 1), (0, 2)))), None),
    ),
    *cases(
        window_padding.fold_padding_into_pool,
        SMALL,
        (lambda x: pool("average", pad(x)), "average_pool"),
        (lambda x: pool("max", pad(x, -math.inf)), "max_pool"),
        (lambda x: pool("max", pad(relu(x))), "clamp max_pool"),
        (
            lambda x: pool("max", through_codes(x, lambda codes: pad(codes, -128), -128)),
            "Quantize Dequantize max_pool",
        ),
        (lambda x: pool("max", pad(x)), None),
        (lambda x: pool("max", pad(relu(x)), 2), None),
        (lambda x: pool("average", pad(x), padding=1), None),
    ),
    *cases(
        epilogues.fuse_activation,
        SMALL,
        (lambda x: unary("affine", unary("hardswish", relu(conv(x))), 2, 1), "Conv"),
        (lambda x: relu(unary("tanh", conv(x))), "Conv clamp"),
        (lambda x: unary("isnan", conv(x)), None),
    ),
    *cases(
        epilogues.fuse_residual,
        SMALL,
        (lambda x: add(x, conv(x)), "Conv"),
        (lambda x: add(conv(x), mean(x)), None),
    ),
    *cases(
        squeeze_excite.fold_gate_into_next_layer,
        LARGE,
        (lambda x: conv(multiply(gate(x), x), 4), "mean sigmoid Reshape multiply Conv"),
        (lambda x: conv(multiply(x, gate(x)), 4, 3), None),
        (lambda x: conv(multiply(x, node(Reduce("max", (1,), keepdims=True), x))), None),
    ),
    *cases(
        squeeze_excite.fold_gate_into_next_layer,
        (2, *LARGE[1:]),
        (lambda x: conv(multiply(x, gate(x))), None),
    ),
    *cases(
        squeeze_excite.fold_gate_into_previous_layer,
        LARGE,
        (lambda x: multiply(conv(x), gate(x)), "mean sigmoid Reshape multiply Reshape multiply Conv"),
        (lambda x: multiply(y := conv(x), gate(y)), None),
    ),
    *cases(
        squeeze_excite.fold_shortcut_into_gate,
        LARGE,
        (lambda x: add(x, multiply(x, gate(x))), "mean sigmoid affine multiply"),
        (
            lambda x: add(y := conv(x), multiply(y, gate(x))),
            "mean sigmoid affine Reshape multiply Reshape multiply Conv",
        ),
        (lambda x: add(x, multiply(x, mean(x))), None),
    ),
    *cases(
        squeeze_excite.whole_pool_as_mean,
        SMALL,
        (lambda x: pool("average", x, 6), "mean"),
        (lambda x: pool("average", x, 6, 1), None),
    ),
    *cases(
        squeeze_excite.take_mean_earlier,
        LARGE,
        (lambda x: mean(conv(x, 8)), "mean Conv"),
        (lambda x: mean(enlarged(x)), "mean"),
        (lambda x: mean(add(x, conv(x, 6, 3, 1))), "Conv mean mean add"),
        (lambda x: mean(add(x, relu(x))), None),
        (lambda x: mean(enlarged(x, coordinates="align_corners")), None),
        (lambda x: mean(conv(x, 8, padding=1)), None),
    ),
    *cases(
        upsampling.convolve_before_upsampling,
        SMALL,
        (lambda x: conv(enlarged(x), 4), "Conv Resize"),
        (
            lambda x: conv(node(Resize(Sampling("nearest"), (0, 1, 2, 3), (2, 6, 9, 12)), x), 4, first=True),
            "Conv Resize",
        ),
        (lambda x: conv(enlarged(x), 4, 3), None),
        (lambda x: conv(enlarged(x), 4, padding=1), None),
    ),
]


@pytest.mark.parametrize(("rule", "shape", "build", "expected"), CASES)
def test_rewrite(rule, shape, build, expected):
    before, after = rewritten(rule, build, shape)
    assert after == (expected or before)
    assert (after != before) == bool(expected)
