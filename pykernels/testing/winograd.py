"""Checks a Winograd transform: with the portable forms of the other two, it gives the right sums."""

import numpy as np

from pykernels.native.memory import Array, round_up
from pykernels.registry import Kernel, get_registry
from pykernels.testing.harness import assert_close, call_kernel, guarded, junk, noise


def transform_for(kernel: Kernel, part: str) -> Kernel:
    """`kernel` if it is the transform for `part`, and otherwise the portable one of the same span."""
    if part == kernel.flavor:
        return kernel
    portable = (
        other for other in get_registry().kernels[f"{kernel.family}.{part}"] if other.isa == "portable"
    )
    return next(other for other in portable if other.traits["span"] == kernel.traits["span"])


def _run(kernel: Kernel, part: str, pixels: Array, positions: Array, **fields: object) -> None:
    rows, columns, channels = pixels.shape
    fields |= {"pixels": pixels, "row_stride": pixels.strides[0], "pixel_stride": pixels.strides[1]}
    fields |= {"positions": positions, "position_stride": positions.strides[0]}
    call_kernel(transform_for(kernel, part), channels=channels, row_end=rows, column_end=columns, **fields)


def _check_output(
    kernel: Kernel, products: Array, sums: Array, bias: Array, rng: np.random.Generator
) -> None:
    products, residual = guarded(products), noise(rng, sums.shape)
    y, flag = junk(sums.shape, np.float32), junk((1,), np.int32)
    strides = {"residual_row_stride": residual.strides[0], "residual_pixel_stride": residual.strides[1]}
    epilogue = {"bias": guarded(bias, np.float32), "residual": residual, "low": -3, "high": 4}
    _run(kernel, "output", y, products, rejected=flag, **epilogue, **strides)
    assert_close(y, np.clip(sums + bias + residual, -3, 4), 1e-5)
    np.testing.assert_equal(flag[0], 0)
    products[0, -1] = np.inf
    _run(kernel, "output", y, products, rejected=flag, **epilogue, **strides)
    np.testing.assert_equal(flag[0], 1)


def _transform_input(kernel: Kernel, x: Array, positions: Array, **live: int) -> Array:
    """Returns the swamped and the blank outputs."""
    gains, windows = np.ones(round_up(x.shape[-1], 16), np.float32), np.zeros(2, np.uint16)
    outputs = {"output_rows": kernel.traits["tile"], "output_columns": kernel.traits["tile"]}
    _run(kernel, "input", guarded(x, np.float32), positions, gains=gains, windows=windows, **outputs, **live)
    return windows


def _multiply(kernel: Kernel, x: Array, weights: Array, positions: int, **live: int) -> Array:
    u, v = (junk((positions, round_up(x.shape[-1], 16)), np.float32) for _ in range(2))
    _run(kernel, "weights", guarded(weights, np.float32), u)
    _transform_input(kernel, x, v, **live)
    return u[:, : x.shape[-1]] * v[:, : x.shape[-1]]


def _check_windows(kernel: Kernel, rng: np.random.Generator) -> None:
    """Which of the 4 x 4 outputs see one pixel, beside ordinary values and beside zeros."""
    positions = junk((36, 32), np.float32)
    for row, column in np.ndindex(5, 4):
        column += 1  # no corners, which cannot leak
        unseeing = sum(
            1 << 4 * i + j for i, j in np.ndindex(4, 4) if not (0 <= row - i < 3 and 0 <= column - j < 3)
        )
        x, lone = rng.normal(size=(6, 6, 21)), np.zeros((6, 6, 21))
        np.testing.assert_equal(_transform_input(kernel, x, positions), [0, 0])
        x[row, column, -1] = lone[row, column, 0] = -1e6
        np.testing.assert_equal(_transform_input(kernel, x, positions), [unseeing, 0])
        np.testing.assert_equal(_transform_input(kernel, lone, positions), [0, unseeing])


def check_winograd(kernel: Kernel, rng: np.random.Generator) -> None:
    tile, span = kernel.traits["tile"], kernel.traits["span"]
    stride = (span - 3) // (tile - 1)
    for channels, rows, columns in ((1, tile, tile), (16, 1, tile), (21, tile, 1), (64, tile, tile)):
        x, weights = rng.normal(size=(span, span - 1, channels)), rng.normal(size=(3, 3, channels))
        seen = np.pad(x[1:], [(1, 0), (0, 1), (0, 0)])
        terms = [seen[i::stride, j::stride][:rows, :columns] * weights[i, j] for i, j in np.ndindex(3, 3)]
        products = _multiply(kernel, x, weights, span**2, row_begin=1)
        _check_output(kernel, products, np.sum(terms, 0), rng.normal(size=channels), rng)
    if (kernel.flavor, tile) == ("input", 4):
        _check_windows(kernel, rng)
