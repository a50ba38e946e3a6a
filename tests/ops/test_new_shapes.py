"""Single operators on shapes that never come again."""

import numpy as np
import pytest

import pykernels as pk
from pykernels.program.operators import CALLS_UNTIL_OWN_PLAN, OWN_SIZES
from pykernels.program.program import Program

LENGTHS = [int(t) for t in np.random.default_rng(0).permutation(np.arange(8, 70))[:30]]


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


# Each takes x of [t, 8], and gives its result and NumPy's.
CALLS = {
    "reshape": lambda x, t: (pk.reshape(x, (t, 2, 4)), x.reshape(t, 2, 4)),
    "reshape by a list": lambda x, t: (pk.reshape(x, [np.int64(2 * t), -1]), x.reshape(2 * t, -1)),
    "broadcast_to": lambda x, t: (pk.broadcast_to(x[:1], (t, 8)), np.broadcast_to(x[:1], (t, 8))),
    "tile": lambda x, t: (pk.tile(x[:2], (t, 1)), np.tile(x[:2], (t, 1))),
    "slice": lambda x, t: (pk.slice(x, np.s_[-(t // 2) : t - 1]), x[-(t // 2) : t - 1]),
    "index": lambda x, t: (pk.slice(x, t - 2), x[t - 2]),
    "split": lambda x, t: (pk.split(x, (t // 2, -1))[1], x[t // 2 :]),
    "pad": lambda x, t: (pk.pad(x, ((0, 80 - t), (0, 0))), np.pad(x, ((0, 80 - t), (0, 0)))),
    "resize": lambda x, t: (pk.resize(x[None], 2 * t, mode="nearest")[0], x.repeat(2, 0)),
    "attention": lambda x, t: (
        pk.attention(x[:1], x, x, scale=1, causal=True, causal_offset=t - 3),
        softmax(x[:1] @ x[: t - 2].T) @ x[: t - 2],
    ),
    "a scalar": lambda x, t: (pk.divide(x, t), x / t),
    "global pool": lambda x, t: (pk.global_avg_pool(x[None])[0], x.mean(0)),
}


@pytest.fixture
def plans(monkeypatch):
    made, schedule = [], Program.schedule
    monkeypatch.setattr(Program, "schedule", lambda self, *args: (made.append(1), schedule(self, *args))[1])
    return made


@pytest.mark.parametrize("name", CALLS)
def test_sizes_among_the_parameters_need_few_plans(name, plans):
    rng = np.random.default_rng(1)
    for t in LENGTHS:
        got, wanted = CALLS[name](rng.random((t, 8), np.float32), t)
        np.testing.assert_allclose(got, wanted, rtol=1e-5, strict=True)
    assert len(plans) <= OWN_SIZES + 5


def test_borrowed_plans_take_codes_and_out_and_refuse_what_is_wrong():
    codes = pk.Quantization(0.5, 0, "int8")
    for t in LENGTHS[:10]:
        x = np.arange(t * 3, dtype=np.float32).reshape(t, 3) % 50
        out = np.empty((3, t), np.float32)
        assert pk.reshape(x, (3, t), out=out) is out
        y = pk.reshape(pk.quantize(x, codes), (3, t))
        assert y.quantization == codes
        np.testing.assert_array_equal([out, y.values / 2], [x.reshape(3, t)] * 2)
        with pytest.raises(pk.ArgumentError, match=rf"\({t}, 3\) cannot take the shape \(4, {t}\)"):
            pk.reshape(x, (4, t))


def test_sizes_that_keep_coming_get_a_plan_of_their_own(monkeypatch):
    for t in LENGTHS[:8]:
        pk.reshape(np.zeros(5 * t), (5, 1, t))
    x = np.arange(5.0 * 77)
    for _ in range(CALLS_UNTIL_OWN_PLAN + 1):
        pk.reshape(x, (5, 1, 77))
    monkeypatch.setattr(Program, "_call_generally", None)
    np.testing.assert_array_equal(pk.reshape(x, (5, 1, 77)), x.reshape(5, 1, 77))
