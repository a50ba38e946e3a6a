"""The checker of the float gemm contracts."""

import numpy as np

from pykernels.native.memory import address_of
from pykernels.registry.kernels import Kernel
from pykernels.testing.harness import assert_close, assert_untouched, call_kernel, float_type, guarded, junk


def check_gemm(kernel: Kernel, rng: np.random.Generator) -> None:
    dtype, width = float_type(kernel), kernel.traits["columns"]
    for case, rows in enumerate([*range(1, 2 * kernel.traits["rows"] + 2), 37]):
        columns = kernel.traits.get("n", width if case % 3 == 0 else int(rng.integers(1, width + 1)))
        columns = min(columns, width)
        taps, depth = (
            kernel.traits.get("taps", 1 + case % 2 * 2),
            kernel.traits.get("k", int(rng.integers(0, 20))),
        )
        a, residual = (
            guarded(rng.normal(size=(rows, taps, depth)), dtype),
            guarded(rng.normal(size=(rows, columns)), dtype),
        )
        weights, bias = np.zeros((1, taps, depth, width), dtype), guarded(rng.normal(size=width), np.float32)
        weights[..., :columns] = rng.normal(size=(taps, depth, columns))
        sums = a.reshape(rows, taps * depth).astype(float) @ weights.reshape(taps * depth, width) + bias
        table = address_of(a) + np.arange(rows * taps).reshape(rows, taps).T.copy() * depth * dtype.itemsize
        c, partial = junk((rows, 1 + columns), dtype), junk((rows, width), np.float32)
        fields = {
            "rows": rows,
            "columns": columns,
            "taps": taps,
            "depth": depth,
            **(
                {"table": table, "table_stride": rows}
                if taps > 1
                else {"a": a, "a_stride": depth * dtype.itemsize}
            ),
            "weights": guarded(kernel.packer(weights) if kernel.packer else weights),
            "initial": bias,
            "residual": residual if case % 4 < 2 else None,
            "residual_stride": residual.strides[0],
            "c": c[:, 1:],
            "c_stride": c.strides[0],
            "low": -2,
            "high": 3,
        }
        call_kernel(kernel, **fields, partial=partial)
        assert_close(partial, sums)
        assert_untouched(c)
        call_kernel(kernel, **fields)
        assert_close(c[:, 1:], np.clip(sums[:, :columns] + (residual if case % 4 < 2 else 0), -2, 3))
        assert_untouched(c[:, 0])
