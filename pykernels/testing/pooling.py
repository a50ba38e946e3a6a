"""The checker of the argmax_pool contract."""

import numpy as np

from pykernels.ops.pooling.argmax import ArgmaxPool
from pykernels.ops.pooling.op import Pool
from pykernels.registry import Kernel
from pykernels.testing.harness import float_type, guarded
from pykernels.testing.window import run_window, window_cases


def check_argmax_pool(kernel: Kernel, rng: np.random.Generator) -> None:
    for window, size, shape in window_cases(kernel, rng):
        x = guarded(rng.choice([-np.inf, -1, 0, 0, 1, 2, 3, 4, np.nan], shape), float_type(kernel))
        _, expected = ArgmaxPool(Pool("max", size, window)).reference(x)
        np.testing.assert_array_equal(run_window(kernel, window, size, x, np.int64), expected)
