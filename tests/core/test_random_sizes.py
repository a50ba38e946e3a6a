"""One program, through a random sequence of sizes, against a fresh exact plan and NumPy in float64.

PYKERNELS_TEST_GRAPHS=START:STOP runs a longer campaign.
"""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from random_sizes import ImageNetwork, SequenceNetwork
from support import ISAS, laid_out, noise

import pykernels as pk
from pykernels.ir.op import Spec
from pykernels.ir.reference import evaluate
from pykernels.program.families import Family
from pykernels.testing import guarded

SEEDS = range(*map(int, os.environ.get("PYKERNELS_TEST_GRAPHS", "0:24").split(":")))
CALLS = 10


def outcome(program, x):
    try:
        return program(x)
    except pk.Error as error:
        return type(error)


def assert_close(y, expected, quantized):
    assert y.shape == expected.shape
    if quantized:  # a tie that rounds the other way spreads through later layers, in steps of 0.04
        errors = np.abs(np.nan_to_num(y - expected))
        assert errors.sum() <= 0.04 * y.size and errors.max(initial=0) < 10 * 0.04
    else:
        np.testing.assert_allclose(y, expected, rtol=0, atol=5e-5 * np.nanmax(np.abs(expected), initial=1))


@pytest.mark.parametrize("kind", [ImageNetwork, SequenceNetwork])
@pytest.mark.parametrize("seed", SEEDS)
def test_sizes_in_any_order(seed, kind, monkeypatch):
    monkeypatch.setattr(Family, "should_try_range", lambda _: True)
    rng, quantized = np.random.default_rng([seed, 2]), seed % 3 == 2
    options = {"strict": True, "max_isa": [None, *ISAS][seed // 3 % (len(ISAS) + 1)], "threads": 1 + seed % 4}
    network, twin = kind(seed, quantized), kind(seed, quantized)
    shapes = [network.random_shape(rng) for _ in range(CALLS)]
    if seed % 5 < 2:
        shapes.sort(key=np.prod, reverse=bool(seed % 5))
    layout = rng.choice(["dense", "dense", "dense", "transposed", "sliced"])
    inputs = [noise(*shape, seed=seed) for shape in shapes]
    inputs = [guarded(x) if layout == "dense" else laid_out(x, layout) for x in inputs]

    program = pk.compile(network, **options)
    with ThreadPoolExecutor(3 if seed % 2 else 1) as pool:
        outcomes = list(pool.map(lambda x: outcome(program, x), inputs * 2))

    for i, x in enumerate(inputs):
        fresh = pk.compile(twin, **options)
        if isinstance(exact := outcome(fresh, x), type):
            assert outcomes[i] is outcomes[i + CALLS] is exact, x.shape
            continue
        with np.errstate(all="ignore"):
            reference = evaluate(fresh.trace([Spec(x.shape, x.dtype)]), [x])
        for results in (outcomes[i], outcomes[i + CALLS]):
            for y, *others in zip(results, exact, reference, strict=True):
                for expected in others:
                    assert_close(y, expected, quantized)
