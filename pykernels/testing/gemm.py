"""The checker of the float gemm contracts."""

from typing import Any

import numpy as np

from pykernels.native.memory import Array, address_of, ceil_div
from pykernels.registry import Kernel
from pykernels.testing.harness import (
    assert_close,
    assert_untouched,
    call_kernel,
    guarded,
    junk,
    matrices,
    noise,
    output_of,
    packed_for,
)


def _round_to_bf16(values: Array) -> Array:
    bits = values.astype(np.float32).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)


def input_fields(a: Array) -> dict[str, Any]:
    """A gemm call's input, which is [rows, taps, depth]. Several taps are found through a table."""
    rows, taps, depth = a.shape
    row_bytes = depth * a.itemsize
    table = address_of(a) + np.arange(rows * taps).reshape(rows, taps).T.copy() * row_bytes
    source = {"table": table, "table_stride": rows} if taps > 1 else {"a": a, "a_stride": row_bytes}
    return {"rows": rows, "taps": taps, "depth": depth, **source}


def check_narrow(kernel: Kernel, rng: np.random.Generator) -> None:
    for width in (1, 15, 16, 17, 70):
        x, y = noise(rng, (3, width)), junk((3, width), np.uint16)
        call_kernel(kernel, rows=3, columns=width, y=[y, *y.strides], x=[[x, *x.strides]])
        np.testing.assert_array_equal(y, _round_to_bf16(x))


def check_gemm(kernel: Kernel, rng: np.random.Generator) -> None:
    dtype = np.dtype(np.float16 if kernel.flavor == "f16" else np.float32)
    width, step = kernel.traits["columns"], kernel.traits.get("step", 1)

    def operand(values: Array) -> tuple[Array, Array]:
        """As the kernel reads them, and as float64."""
        if kernel.flavor != "bf16":
            return guarded(values, dtype), values.astype(dtype).astype(float)
        bits = _round_to_bf16(values)
        return guarded(bits), (bits.astype(np.uint32) << 16).view(np.float32).astype(float)

    for case, rows in enumerate([*range(1, 2 * kernel.traits["rows"] + 2), 37]):
        columns = kernel.traits.get("n", width if case % 3 == 0 else int(rng.integers(1, width + 1)))
        columns = min(columns, width)
        taps = kernel.traits.get("taps", 1 + case % 2 * 2)
        depth = kernel.traits.get("k", int(rng.integers(0, 20)))
        a = noise(rng, (rows, taps, depth), dtype)
        matrix, weight_values = operand(rng.normal(size=(taps * depth, width)) * (np.arange(width) < columns))
        padded = np.pad(matrix.reshape(taps, depth, width), [(0, 0), (0, -depth % step), (0, 0)])
        steps = padded.reshape(-1, step, width).transpose(0, 2, 1)
        weights = packed_for(kernel, steps.reshape(1, taps, ceil_div(depth, step), width * step))
        residual, bias = noise(rng, (rows, columns), dtype), noise(rng, width)
        sums = operand(a.reshape(rows, taps * depth))[1] @ weight_values + bias
        fields = {"columns": columns, "weights": weights, "initial": bias, "low": -2, "high": 3}
        fields |= input_fields(a) | matrices(residual=residual)
        if case % 4 > 1:
            fields["residual"] = None
            residual[...] = 0
        unused, partial = junk((rows, 1 + columns), dtype), junk((rows, width), np.float32)
        call_kernel(kernel, **fields, **matrices(c=unused[:, 1:]), partial=partial)
        assert_close(partial, sums)
        assert_untouched(unused)
        c = output_of(kernel, "c", (rows, columns), dtype, **fields)
        assert_close(c, np.clip(sums[:, :columns] + residual, -2, 3))
