"""The checker of the unpacked contract."""

import numpy as np

from pykernels.registry import Kernel
from pykernels.testing.harness import assert_close, assert_untouched, call_kernel, float_type, guarded, junk


def check_unpacked(kernel: Kernel, rng: np.random.Generator) -> None:
    dtype, width = float_type(kernel), kernel.traits["columns"]
    for rows, columns, depth in ((1, width, 70), (1, 1, 300), (2, 7, 1), (5, width - 1, 33), (4, width, 0)):
        a, residual = (guarded(rng.normal(size=(rows, length)), dtype) for length in (depth, columns))
        bias, c = guarded(rng.normal(size=width), np.float32), junk((rows, 1 + columns), dtype)
        is_dot = kernel.flavor.startswith("dot")
        weights = guarded(rng.normal(size=(columns, depth) if is_dot else (depth, columns)) / 8, dtype)
        call_kernel(
            kernel,
            rows=rows,
            columns=columns,
            depth=depth,
            a=a,
            a_stride=a.strides[0],
            weights=weights,
            params=np.array(weights.strides[:1], np.int64),
            initial=bias,
            residual=residual,
            residual_stride=residual.strides[0],
            c=c[:, 1:],
            c_stride=c.strides[0],
            low=-2,
            high=3,
        )
        sums = a.astype(float) @ (weights.T if is_dot else weights) + bias[:columns] + residual
        assert_close(c[:, 1:], np.clip(sums, -2, 3))
        assert_untouched(c[:, 0])
