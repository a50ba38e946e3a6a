"""Loading and planning take work in proportion to the graph. Calls are counted, as time is too noisy."""

import cProfile
import pstats

import numpy as np
import onnx.parser
import pytest

import pykernels as pk
from pykernels.plan import arena


def elementwise(count):
    steps = ["Tanh(v{0})", "Add(v{0}, v0)", "Mul(v{0}, w0)", "Sigmoid(v{0})"]
    return [f"v{i + 1} = {steps[i % 4].format(i)}" for i in range(count)], [f"v{count}"]


def siblings(count):
    return [f"y{i} = MatMul(v0, w{i})" for i in range(count)], [f"y{i}" for i in range(count)]


def summed_siblings(count):
    nodes, products = siblings(count)
    return [*nodes, f"y = Sum({', '.join(products)})"], ["y"]


def joined_heads(count):
    nodes = [f"y{i} = MatMul(v0, w{i}) z{i} = Relu(y{i})" for i in range(count)]
    return [*nodes, f"y = Concat <axis = 1> ({', '.join(f'z{i}' for i in range(count))})"], ["y"]


def loop(count):
    body = "b (int64 i, bool c, s) => (d, t, row) { d = Identity(c) u = Add(s, v0) t = Tanh(u) row = Neg(t) }"
    return [f'n = Constant <value_int = {count}> () y, z = Loop(n, "", v0) <body = {body}>'], ["y", "z"]


def calls_to_run(make, count):
    nodes, outputs = make(count)
    weights = ", ".join(f"float[2, 2] w{i} = {{{i}.3, 1.7, 2.1, 3.9}}" for i in range(count))
    content = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["" : 20]> g (float[2, 2] v0) => ({", ".join(outputs)}) '
        f"<{weights}> {{ {' '.join(nodes)} }}"
    ).SerializeToString()
    with cProfile.Profile() as profile:
        pk.load(content)(np.ones((2, 2), np.float32))
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("make", [elementwise, siblings, summed_siblings, joined_heads, loop])
def test_ten_times_the_nodes_take_ten_times_the_calls(make):
    calls_to_run(make, 4)  # imports and caches
    assert calls_to_run(make, 400) < 11.5 * calls_to_run(make, 40)


def test_buffers_beyond_those_that_are_fitted_do_not_overlap(monkeypatch, rng):
    x, weights = rng.normal(size=(3, 8)), rng.normal(size=(30, 8, 8)) / 3
    layers = [pk.Linear(weight) for weight in weights]

    def network(x):
        values = [x]
        for i, layer in enumerate(layers):
            values.append(layer(pk.softmax(values[-1])) + pk.softmax(values[i // 2]))
        return values[-1]

    expected = pk.compile(network)(x)
    monkeypatch.setattr(arena, "MOST_FITTED", 3)
    np.testing.assert_array_equal(pk.compile(network)(x), expected)
