import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import noise, thread_counts

import pykernels as pk
from pykernels.plan import bands
from pykernels.registry.cpus import named_cpu


def run_in_turn(layers, x):
    for layer in layers:
        x = layer(x)
    return x


@st.composite
def stacks(draw):
    layers, channels = [], 12
    for kind in draw(
        st.lists(st.sampled_from(["pointwise", "depthwise", "dense", "pool"]), min_size=2, max_size=5)
    ):
        size, stride, dilation = draw(
            st.sampled_from([(3, 1, 1), (3, 2, 1), (5, 1, 1), (3, 1, 2), (2, 3, 1)])
        )
        window = {
            "stride": (stride, 1),
            "dilation": dilation,
            "padding": draw(st.sampled_from(["same", (4, 2, 3, 2)])),
        }
        if kind == "pool":
            layers.append(lambda x, size=size, stride=stride: pk.max_pool2d(x, size, (stride, 1), "same"))
        elif kind == "depthwise":
            layers.append(pk.Conv2d(noise(channels, size, size, 1), groups=channels, **window))
        else:
            weight = noise(draw(st.integers(5, 14)), *((size, size) if kind == "dense" else (1, 1)), channels)
            layers.append(pk.Conv2d(weight, activation="relu", **(window if kind == "dense" else {})))
            channels = len(weight)
    return layers


@given(stacks(), st.integers(1, 3), st.integers(20, 70), thread_counts, st.sampled_from([0, 0.02, 0.25]))
def test_chains_give_the_same_bits_as_separate_steps(layers, images, height, threads, window_share):
    x = noise(images, height, 23, 12)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bands, "_cut_cycles", lambda *_: 1e9)
        patch.setattr(bands, "WINDOW_SHARE", window_share)
        chained = pk.compile(lambda x: run_in_turn(layers, x), threads=threads)(x)
    np.testing.assert_array_equal(chained, run_in_turn(layers, x))


def test_inverted_residual_never_stores_its_expansion():
    layers = [
        pk.Conv2d(noise(96, 1, 1, 16)),
        pk.Conv2d(noise(96, 3, 3, 1), groups=96, padding=1),
        pk.Conv2d(noise(16, 1, 1, 96)),
    ]
    report = pk.compile(lambda x: x + run_in_turn(layers, x), threads=1).explain(
        (1, 400, 56, 16), cpu=named_cpu("zen4")
    )
    assert [step.driver for step in report.steps] == ["chain"]
    assert report.arena_bytes == 0


def test_a_dynamically_quantized_convolution_joins_a_chain(always_chain):
    layers = [
        pk.Conv2d(noise(48, 3, 3, 16), padding=1, weights="int8"),
        pk.Conv2d(noise(48, 3, 3, 1), groups=48),
    ]
    x, network = noise(2, 20, 24, 16), pk.compile(lambda x: run_in_turn(layers, x))
    report = network.explain(x)
    assert [report.nodes[index].algorithm for index in report.steps[-1].nodes] == ["first_layer", "depthwise"]
    np.testing.assert_array_equal(network(x), run_in_turn(layers, x))
