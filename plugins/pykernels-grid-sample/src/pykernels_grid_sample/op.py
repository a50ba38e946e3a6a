"""The operator: its shapes, its definition in NumPy, and its native step."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

import pykernels as pk
from pykernels.plugin import Declined, Library, Op, Site, Spec, Tensor
from pykernels_grid_sample import built

LIBRARY = Library(built)
MODES = ("linear", "nearest")
PADDINGS = ("zeros", "border", "reflection")  # in the order of the C enum


@dataclass(frozen=True)
class GridSample(Op):
    mode: str = "linear"
    padding: str = "zeros"
    align_corners: bool = False
    channels_first: bool = False

    def __post_init__(self) -> None:
        for name, allowed in (("mode", MODES), ("padding", PADDINGS)):
            if (value := getattr(self, name)) not in allowed:
                raise pk.ArgumentError(
                    f"grid_sample: {name} is {value!r}; expected one of {', '.join(allowed)}"
                )

    @property
    def order(self) -> tuple[int, ...]:
        """The axes with the channels last."""
        return (0, 2, 3, 1) if self.channels_first else (0, 1, 2, 3)

    def infer(self, x: Spec, grid: Spec) -> Spec:
        if x.ndim != 4:
            raise pk.UnsupportedError(
                f"the input has shape {x.shape}; only 2-D images, of rank 4, are covered"
            )
        images, height, width, channels = (x.shape[axis] for axis in self.order)
        if grid.ndim != 4 or (grid.shape[0], grid.shape[3]) != (images, 2):
            raise pk.ArgumentError(f"grid has shape {grid.shape}; expected ({images}, height, width, 2)")
        if not height * width:
            raise pk.ArgumentError(f"the input has shape {x.shape}; expected at least one pixel")
        if x.dtype.kind != "f" or grid.dtype.kind != "f":
            raise pk.DTypeError(f"the dtypes are {x.dtype} and {grid.dtype}; expected floats")
        shape = (*grid.shape[:3], channels)
        return Spec(tuple(shape[axis] for axis in np.argsort(self.order)), x.dtype)

    def _locate(self, position: NDArray[Any], size: int) -> NDArray[Any]:
        along = (position.astype(np.float64) + 1) / 2
        if self.padding == "reflection":
            along = 1 - np.abs(along % 2 - 1)
        coordinate = along * (size - 1) if self.align_corners else along * size - 0.5
        margin = self.padding == "zeros"
        coordinate = np.clip(coordinate, -int(margin), size - 1 + margin)
        return np.rint(coordinate) if self.mode == "nearest" else coordinate

    def reference(self, x: NDArray[Any], grid: NDArray[Any]) -> NDArray[Any]:
        x = x.transpose(self.order)
        h, w = self._locate(grid[..., 1], x.shape[1]), self._locate(grid[..., 0], x.shape[2])
        y = np.where(np.isnan(h + w), np.nan, 0)[..., None]
        h, w = np.nan_to_num(h), np.nan_to_num(w)
        padded, images = np.pad(x, [(0, 0), (1, 2), (1, 2), (0, 0)]), np.arange(len(x))[:, None, None]
        for row, column in product((np.floor(h), np.floor(h) + 1), (np.floor(w), np.floor(w) + 1)):
            weight = ((1 - abs(h - row)) * (1 - abs(w - column)))[..., None]
            y = y + weight * np.where(
                weight > 0, padded[images, row.astype(int) + 1, column.astype(int) + 1], 0
            )
        return y.astype(x.dtype).transpose(np.argsort(self.order))

    def call_fields(self, x: tuple[int, ...], grid: tuple[int, ...]) -> dict[str, int]:
        """The scalars of a pk_grid_sample_call, for channels-last shapes."""
        return {
            "pixels": grid[1] * grid[2],
            "height": x[1],
            "width": x[2],
            "channels": x[3],
            "nearest": self.mode == "nearest",
            "padding": PADDINGS.index(self.padding),
            "align_corners": self.align_corners,
        }

    def lower(self, site: Site, x: Tensor, grid: Tensor) -> Tensor:
        if x.dtype != np.float32 or grid.dtype != np.float32:
            raise Declined("the kernel takes only float32")
        kernel = site.kernel("grid_sample.f32")
        x, grid, y = site.dense(x.transpose(self.order)), site.dense(grid), site.output(self.order)
        args = {"kernel": kernel, "call": self.call_fields(x.shape, grid.shape), "x": x, "grid": grid, "y": y}
        pixels = grid.size // 2
        cycles = 40 * pixels + 4 * y.size / kernel.traits["lanes"]
        site.step(LIBRARY.driver("grid_sample"), args, pixels, cycles, flops=8 * y.size)
        return y
