"""float64 beside a float32 network costs no fusion, and keeps the answers that only it can give."""

import numpy as np
import pytest

import pykernels as pk
from pykernels.ir.op import Spec
from tests.support import noise

FIRST, SECOND = (pk.Conv2d(noise(8, 3, 3, 8, seed=seed) / 8, padding=1) for seed in (0, 1))
UNPADDED = pk.Conv2d(noise(8, 3, 3, 8))
SCALE, SHIFT = (noise(8, dtype=float, seed=seed) for seed in (2, 3))
IMAGE = noise(1, 6, 6, 8, dtype=float)

NETWORKS = {
    "plain": lambda x, real: SECOND(pk.relu(FIRST(x) * 0.3 + 1)),
    "two readers": lambda x, real: SECOND(x) + FIRST(x),
    "padded": lambda x, real: UNPADDED(pk.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])),
    "residual": lambda x, real: SECOND(pk.relu(FIRST(x) + x)),
    "captured": lambda x, real: SECOND(pk.relu(FIRST(x) * real(SCALE) + real(SHIFT))),
    "batch norm": lambda x, real: SECOND(pk.multiply_add(FIRST(x), real(SCALE), real(SHIFT))),
    "attention": lambda x, real: pk.softmax(x @ FIRST(x).swapaxes(2, 3) / real(np.sqrt(8))) @ x,
}


def plan_of(program, x):
    return [record.op.label for record in program.schedule([Spec.of(x)], [x.strides])[0].records]


@pytest.mark.parametrize("network", NETWORKS.values(), ids=NETWORKS)
def test_doubles_add_one_conversion(network):
    wide, single = (pk.compile(lambda x, real=real: network(x, real)) for real in (np.float64, np.float32))
    x = IMAGE.astype(np.float32)
    assert plan_of(wide, IMAGE) == ["Cast", *plan_of(single, x)]
    np.testing.assert_allclose(wide(IMAGE), single(x), atol=1e-5, strict=True)


def test_bytes_are_scaled_in_float32_with_the_same_bits():
    x, scaled = np.arange(256, dtype=np.uint8), pk.compile(lambda x: (x / 255).astype(np.float32))
    np.testing.assert_array_equal(scaled(x), (x / 255).astype(np.float32), strict=True)
    assert "float64" not in str(scaled.explain(x))


def test_what_needs_doubles_keeps_them():
    identity, times = pk.Linear(np.eye(3)), 1.7e9 + np.array([1, 2, 3])
    assert pk.compile(lambda x: identity(x - 1.7e9))(times).tolist() == [1, 2, 3]
    there_and_back = pk.compile(lambda x: SECOND(FIRST(x) + np.float64(1e6) - np.float64(1e6)))
    np.testing.assert_allclose(there_and_back(IMAGE), SECOND(FIRST(IMAGE)), atol=1e-5)
    assert pk.compile(lambda x: FIRST(x) + x)(IMAGE).dtype == np.float64
