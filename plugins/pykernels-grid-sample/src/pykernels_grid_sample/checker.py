"""The checker of the grid_sample contract, which `dispatch-inspector check` runs on every variant."""

from itertools import product

import numpy as np

from pykernels.plugin import Kernel
from pykernels.testing import assert_close, call_kernel, guarded, junk
from pykernels_grid_sample.op import MODES, PADDINGS, GridSample


def check_grid_sample(kernel: Kernel, rng: np.random.Generator) -> None:
    lanes = kernel.traits["lanes"]
    for mode, padding, align_corners, channels in product(
        MODES, PADDINGS, (False, True), (1, lanes, 2 * lanes + 3)
    ):
        op = GridSample(mode, padding, align_corners)
        x = guarded(rng.normal(size=(1, *rng.integers(1, 7, 2), channels)), np.float32)
        grid = guarded(rng.normal(size=(1, 5, 8, 2)), np.float32)
        grid[0, 0, :6, 0] = np.nan, np.inf, -np.inf, 1e30, 1, -1
        y = junk((1, 5, 8, channels), np.float32)
        call_kernel(kernel, **op.call_fields(x.shape, grid.shape), x=x, grid=grid, y=y)
        with np.errstate(invalid="ignore"):
            assert_close(y, op.reference(x.astype(np.float64), grid))
