"""RNN, GRU and LSTM."""

import numpy as np
import pytest
from onnx_support import check, floats, make_model

import pykernels as pk


@pytest.mark.parametrize("with_lengths", [False, True])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("operator", "gates", "attributes"),
    [
        ("RNN", 1, ""),
        ("GRU", 3, ""),
        ("GRU", 3, ", linear_before_reset=1"),
        ("LSTM", 4, ""),
        ("LSTM", 4, ", input_forget=1, clip=1.5"),
    ],
)
def test_recurrent(operator, gates, attributes, direction, with_lengths):
    count, size = 1 + (direction == "bidirectional"), 6
    weights = {"w": floats(count, gates * size, 4), "r": floats(count, gates * size, size) / 2}
    weights |= {"b": floats(count, 2 * gates * size), "p": floats(count, 3 * size)}
    inputs = {"x": floats(5, 3, 4), "h": floats(count, 3, size)}
    inputs |= {"n": np.int32([5, 2, 3])} if with_lengths else {}
    outputs, more = ("y, yh, yc", ", h, p") if operator == "LSTM" else ("y, yh", "")
    node = f'{operator}<hidden_size={size}, direction="{direction}"{attributes}>'
    check(f"{outputs} = {node}(x, w, r, b, {'n' * with_lengths}, h{more})", inputs, weights, outputs=outputs)


def test_recurrent_activations_take_their_parameters_in_turn():
    node = 'GRU<hidden_size=2, activations=["HardSigmoid", "ScaledTanh"], activation_alpha=[0.3, 2.0], '
    node += "activation_beta=[0.4, 0.5]>"
    check(f"y = {node}(x, w, r)", {"x": floats(3, 1, 4)}, {"w": floats(1, 6, 4), "r": floats(1, 6, 2)})


def lstm_weights(size, dtype=np.float32):
    return {"w": floats(2, 4 * size, 4).astype(dtype), "r": (floats(2, 4 * size, size) / size).astype(dtype)}


BOTH_WAYS = 'y = LSTM<direction="bidirectional", hidden_size={}>(x, w, r)'


def test_a_long_sequence_takes_no_more_steps_than_a_short_one():
    model = check(BOTH_WAYS.format(3), {"x": floats(20_000, 2, 4)}, lstm_weights(3))
    assert len(model.explain((20_000, 2, 4)).steps) == len(model.explain((5, 2, 4)).steps)
    assert model(floats(0, 2, 4)).shape == (0, 2, 2, 3)


@pytest.mark.parametrize("length", [1, 4])
def test_recurrent_weights_given_at_run_time(length):
    check(BOTH_WAYS.format(5), {"x": floats(length, 2, 4), **lstm_weights(5)})


def test_threads_share_a_large_cell_and_change_nothing():
    x = floats(3, 16, 4)
    content = make_model(BOTH_WAYS.format(256), {"x": x}, lstm_weights(256)).SerializeToString()
    alone, shared = (pk.load(content, threads=threads) for threads in (1, 2))
    assert {step.threads for step in shared.explain(x).steps if step.driver == "repeat"} == {2}
    np.testing.assert_array_equal(alone(x), shared(x))


@pytest.mark.filterwarnings("ignore:.*Python steps")
def test_a_cell_without_kernels_runs_in_numpy():
    single = check(BOTH_WAYS.format(3), {"x": (x := floats(4, 2, 4))}, lstm_weights(3))
    content = make_model(
        BOTH_WAYS.format(3), {"x": x.astype(float)}, lstm_weights(3, float)
    ).SerializeToString()
    np.testing.assert_allclose(pk.load(content)(x), single(x), atol=1e-6)
    with pytest.raises(pk.UnsupportedError, match="float64"):
        pk.load(content, strict=True)(x)


@pytest.mark.parametrize("scales", [(2,), (2, 24)])
def test_dynamically_quantized_lstm(rng, scales):
    constants = {name: rng.integers(-60, 60, (2, size, 24), np.int8) for name, size in (("w", 4), ("r", 6))}
    constants |= {"s": np.float32(rng.uniform(0.005, 0.01, scales)), "z": np.zeros(scales, np.int8)}
    node = 'com.microsoft.DynamicQuantizeLSTM<hidden_size=6, direction="bidirectional">'
    # The last bit of a state can change its 8-bit code.
    check(f"y = {node}(x, w, r, , , , , , s, z, s, z)", {"x": floats(5, 3, 4)}, constants, tolerance=0.005)
