"""Optimized native plans against the same graphs, unoptimized, in NumPy float64 or ONNX Runtime.

PYKERNELS_TEST_GRAPHS=START:STOP runs a longer campaign.
"""

import os

import numpy as np
import pytest
from onnx_support import check
from random_graphs import ExactChain, RandomNetwork, WideningChain
from support import ISAS, laid_out, noise

import pykernels as pk
from pykernels.ir.op import Spec
from pykernels.ir.reference import evaluate

SEEDS = range(*map(int, os.environ.get("PYKERNELS_TEST_GRAPHS", "0:100").split(":")))


def run_both(seed, quantized):
    network = RandomNetwork(seed, quantized)
    x = laid_out(
        noise(*network.shape, seed=seed), ["dense", "dense", "transposed", "sliced", "reversed"][seed % 5]
    )
    isa = [None, *ISAS][seed % (len(ISAS) + 1)]
    alone, shared = (
        pk.compile(network, strict=True, max_isa=isa, threads=threads) for threads in (1, 2 + seed % 3)
    )
    outputs = alone(x)
    for y, other in zip(outputs, shared(x), strict=True):
        np.testing.assert_array_equal(other, y, "the thread count changed the result")
    return zip(outputs, evaluate(alone.trace([Spec(x.shape, x.dtype)]), [x]), strict=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_float(seed):
    for y, expected in run_both(seed, quantized=False):
        np.testing.assert_allclose(y, expected, rtol=0, atol=5e-5 * max(np.abs(expected).max(), 1))


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 2])
def test_quantized(seed):
    """A tie that rounds the other way spreads through later layers, so the bound is in steps of 0.04."""
    for y, expected in run_both(seed, quantized=True):
        assert y.shape == expected.shape
        assert np.abs(y - expected).mean() < 0.04
        assert np.abs(y - expected).max() < 10 * 0.04


@pytest.mark.parametrize("seed", SEEDS)
def test_exact_values_stay_exact(seed):
    check(**ExactChain(seed).case(), tolerance=0)


@pytest.mark.parametrize("seed", SEEDS)
def test_constants_that_widen(seed):
    check(**WideningChain(seed).case(), tolerance=1e-4, opset=17)
