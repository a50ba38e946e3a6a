"""Holds each float function to the bound that docs/elementwise.md states for it."""

import os
import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from scipy import special
from support import ISAS, run_native

import pykernels as pk
from pykernels.ops.unary.definitions import DEFINITIONS, SELU

STRIDE = int(os.environ.get("PYKERNELS_SWEEP_STRIDE", "32749"))  # through all float32 bit patterns
VANISHING = dict.fromkeys(["sigmoid", "silu", "mish"], 2e-36)  # their exponentials leave the range first

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

TRUTH = {
    "negate": np.negative,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": special.erf,
    "sigmoid": special.expit,
    "silu": lambda x: x * special.expit(x),
    "softplus": special.softplus,
    "softsign": lambda x: x / (1 + abs(x)),
    "mish": lambda x: x * np.tanh(special.softplus(x)),
    "gelu": lambda x: x * special.ndtr(x),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
    "hardsigmoid": lambda x: np.clip(x / 6 + 0.5, 0, 1),
    "hardswish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "relu": lambda x: np.maximum(x, 0),
    "clamp": lambda x: x,
    "leaky_relu": lambda x: np.maximum(x, 0.01 * x),
    "thresholded_relu": lambda x: np.where(x <= 1, 0, x),
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "celu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "selu": lambda x: SELU[1] * np.where(x > 0, x, SELU[0] * np.expm1(x)),
}


def stated_bounds():
    page = (Path(__file__).parents[2] / "docs/elementwise.md").read_text()
    rows = re.findall(r"^\| ([\d.]+) \| ([\de.-]*) *\| (`.*`) \|$", page, re.MULTILINE)
    return {
        name: (float(ulps), float(absolute or VANISHING.get(name, 0)))
        for ulps, absolute, names in rows
        for name in re.findall(r"`(\w+)`", names)
    }


BOUNDS = stated_bounds()
BINARY = ["pow", "atan2", "mod", "fmod"]


def assert_within(y, truth, ulps, absolute):
    rounded = truth.astype(y.dtype)
    is_close = abs(y - truth) <= ulps * np.spacing(abs(rounded)).astype(float) + absolute
    is_right = is_close | (y == rounded) | (np.isnan(y) & np.isnan(truth))
    assert is_right.all(), f"{y[~is_right][:5]} should be {truth[~is_right][:5]}"


@pytest.fixture(scope="module")
def sweep():
    x = np.arange(0, 2**32, STRIDE).astype(np.uint32).view(np.float32)
    usual = np.linspace(-12, 12, len(x) // 2, dtype=np.float32)
    edges = np.float32(
        [0, 1e-45, 1e-40, 1, np.inf, np.nan, 87.3, 88.7, 89.4, 3.4e38, *np.arange(1, 500) * np.pi / 2]
    )
    return np.concatenate([x[~np.isnan(x)], usual, edges, -edges])


def test_every_unary_function_has_a_bound():
    functions = {name for name, entry in DEFINITIONS.items() if "f" in entry.kinds and not entry.is_test}
    assert functions - {"affine"} <= set(BOUNDS)


@pytest.mark.parametrize("name", sorted(set(BOUNDS) - set(BINARY)))
def test_unary_function_meets_its_bound(name, sweep):
    function = partial(pk.gelu, approximate="tanh") if name == "gelu_tanh" else getattr(pk, name)
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    ulps, absolute = BOUNDS[name]
    for x, bound in ((sweep, ulps), (halves, min(ulps, 0.51))):
        truth = (TRUTH.get(name) or getattr(np, name))(x.astype(float))
        for isa in ISAS:
            assert_within(run_native(function, x, isa=isa), truth, bound, absolute)


@pytest.mark.parametrize("name", BINARY)
def test_binary_function_meets_its_bound(name, sweep, rng):
    a = np.tile(sweep, 2)
    in_range = (
        rng.uniform(-90, 90, len(sweep)) / np.log(abs(sweep))
        if name == "pow"
        else sweep * rng.normal(size=len(sweep))
    )
    b = np.concatenate([rng.permutation(sweep), in_range]).astype(np.float32)
    truth = getattr(np, name)(a.astype(float), b.astype(float))
    for isa in ISAS:
        assert_within(run_native(getattr(pk, name), a, b, isa=isa), truth, *BOUNDS[name])
