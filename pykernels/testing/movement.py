"""The checker of the copy contract."""

import numpy as np

from pykernels.registry.kernels import Kernel
from pykernels.testing.elementwise import WIDTHS, run_map
from pykernels.testing.harness import guarded


def check_copy(kernel: Kernel, rng: np.random.Generator) -> None:
    dtype = np.dtype(f"uint{kernel.flavor[1:]}")
    for width in WIDTHS:
        x = guarded(rng.integers(0, np.iinfo(dtype).max, (5, width), dtype))
        for view in (x, x.T, x[:, ::-1]):
            np.testing.assert_array_equal(run_map(kernel, [view], dtype), view)
