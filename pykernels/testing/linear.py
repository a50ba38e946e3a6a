"""The checker of the unpacked contract."""

import numpy as np

from pykernels.registry import Kernel
from pykernels.testing.harness import assert_close, float_type, guarded, matrices, noise, output_of


def check_unpacked(kernel: Kernel, rng: np.random.Generator) -> None:
    dtype, width = float_type(kernel), kernel.traits["columns"]
    for rows, columns, depth in ((1, width, 70), (1, 1, 300), (2, 7, 1), (5, width - 1, 33), (4, width, 0)):
        a, residual = (noise(rng, (rows, length), dtype) for length in (depth, columns))
        bias = noise(rng, width)
        is_dot = kernel.flavor.startswith("dot")
        weights = guarded(rng.normal(size=(columns, depth) if is_dot else (depth, columns)) / 8, dtype)
        fields = {"weights": weights, "params": np.array(weights.strides[:1], np.int64), "initial": bias}
        fields |= matrices(a=a, residual=residual)
        sizes = {"rows": rows, "columns": columns, "depth": depth}
        c = output_of(kernel, "c", (rows, columns), dtype, **sizes, **fields, low=-2, high=3)
        sums = a.astype(float) @ (weights.T if is_dot else weights) + bias[:columns] + residual
        assert_close(c, np.clip(sums, -2, 3))
