import ml_dtypes
import pytest
from support import ISAS, noise

import pykernels as pk
from pykernels.testing import assert_close


def rounded(x):
    return x.astype(ml_dtypes.bfloat16).astype(float)


@pytest.mark.skipif("avx512bf16" not in ISAS, reason="this CPU has no bf16 dot products")
def test_operands_are_rounded_and_sums_are_not():
    x, weight, taps = noise(50, 1024), noise(70, 1024), noise(64, 2, 2, 32)
    assert_close(pk.Linear(weight, precision="bf16")(x), rounded(x) @ rounded(weight).T)
    image = noise(1, 2, 80, 32)
    patches = rounded(image).reshape(2, 40, 2, 32).transpose(1, 0, 2, 3).reshape(40, -1)
    assert_close(
        pk.Conv2d(taps, stride=2, precision="bf16")(image)[0, 0], patches @ rounded(taps).reshape(64, -1).T
    )


@pytest.mark.skipif("avx512bf16" not in ISAS, reason="this CPU has no bf16 dot products")
@pytest.mark.parametrize(("algorithm", "stride"), [("winograd_2x2", 1), ("winograd_stride_2", 2)])
def test_small_winograd_rounds_too(algorithm, stride):
    x, weight = noise(1, 14, 14, 63), noise(64, 3, 3, 63)
    conv = pk.Conv2d(weight, stride=stride, precision="bf16", algorithm=algorithm)
    assert "gemm_bf16" in conv.explain(x).nodes[0].kernels[0].name
    assert_close(conv(x), pk.Conv2d(weight, stride=stride, algorithm="indirect")(x), 2**-7)


def test_without_the_instructions_it_stays_f32_and_says_so():
    x, weight = noise(20, 64), noise(32, 64)
    linear = pk.Linear(weight, precision="bf16", max_isa="portable")
    assert_close(linear(x), x.astype(float) @ weight.T)
    assert "no bf16 dot products" in str(linear.explain(x.shape))
