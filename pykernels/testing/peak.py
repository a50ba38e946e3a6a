"""The checker of the peak contract: the kernel does all the work that its traits claim."""

import numpy as np

from pykernels.registry.kernels import Kernel
from pykernels.testing.harness import call_kernel, junk


def check_peak(kernel: Kernel, rng: np.random.Generator) -> None:
    total = junk((1,), np.float32)
    call_kernel(kernel, rounds=100, sum=total)
    np.testing.assert_equal(2 * total[0] * kernel.traits["lanes"], 100 * kernel.traits["operations"])
