"""The checker of the winograd contracts: with the portable forms of the other two, a transform convolves."""

import numpy as np

from pykernels.native.memory import Array, round_up
from pykernels.registry.kernels import Kernel
from pykernels.registry.plugins import get_registry
from pykernels.testing.harness import assert_close, assert_untouched, call_kernel, guarded, junk


def check_winograd(kernel: Kernel, rng: np.random.Generator) -> None:
    tile, entries = kernel.traits["tile"], get_registry().entries["kernels"]
    span = tile + 2

    def run(part: str, pixels: Array, positions: Array, **fields: object) -> None:
        chosen = kernel if part == kernel.flavor else entries[f"winograd_{part}_f{tile}_portable"].item
        layout = {
            "row_stride": pixels.strides[0],
            "pixel_stride": pixels.strides[1],
            "position_stride": positions.strides[0],
        }
        live = {"row_end": pixels.shape[0], "column_end": pixels.shape[1]}
        call_kernel(
            chosen, channels=pixels.shape[2], pixels=pixels, positions=positions, **layout, **live, **fields
        )

    for channels, rows, columns in ((1, tile, tile), (16, 1, tile), (21, tile, 1), (64, tile, tile)):
        shapes = ((rows + 2, columns + 1, channels), (3, 3, channels), (channels,), (rows, columns, channels))
        x, weights, bias, residual = (guarded(rng.normal(size=shape), np.float32) for shape in shapes)
        u, v = (junk((span * span, round_up(channels, 16)), np.float32) for _ in range(2))
        run("weights", weights, u)
        run("input", x, v, row_begin=1)
        seen = np.pad(x[1:].astype(float), [(1, 0), (0, 1), (0, 0)])
        expected = sum(seen[i : i + rows, j : j + columns] * weights[i, j] for i, j in np.ndindex(3, 3))
        products, y, flag = (
            guarded(u[:, :channels] * v[:, :channels]),
            junk((rows, columns, 1 + channels), np.float32),
            junk((1,), np.int32),
        )
        strides = {"residual_row_stride": residual.strides[0], "residual_pixel_stride": residual.strides[1]}
        fields = {"bias": bias, "residual": residual, "low": -3, "high": 4, "non_finite": flag} | strides
        run("output", y[..., 1:], products, **fields)
        assert_close(y[..., 1:], np.clip(expected + bias + residual, -3, 4), 1e-5)
        assert_untouched(y[..., 0])
        np.testing.assert_equal(flag[0], 0)
        products[span + 1, -1] = np.inf
        run("output", y[..., 1:], products, **fields)
        np.testing.assert_equal(flag[0], 1)
