"""The resize operator."""

from dataclasses import dataclass
from math import prod
from typing import cast

import numpy as np

from pykernels.errors import ArgumentError
from pykernels.ir import Op, Spec, axes_within, require_float
from pykernels.lowering import Site, scalar
from pykernels.native.memory import Array, check_fits
from pykernels.ops.resize.sampling import (
    COORDINATES,
    MODES,
    ROUNDINGS,
    Recipe,
    Sampling,
    Stretch,
    Table,
    arithmetic_for,
    sampled,
)
from pykernels.ops.resize.step import interpolate, pick_nearest
from pykernels.plan import Shape, Tensor, computed


def _scaled(size: int, scale: float) -> int:
    if scale % 1 == 0:
        return size * int(scale)
    return cast(int, computed(_scaled_by_fraction, size, scale))


def _scaled_by_fraction(size: int, scale: float) -> int:
    return int(arithmetic_for(size, size * scale)(scale) * size)


def _inside(recipe: Recipe, side: int) -> int:
    """The start or the end of the one run of outputs that lie within the input."""
    inside = ~recipe.table().outside
    return int(inside.argmax() + side * inside.sum())


@dataclass(frozen=True)
class Resize(Op):
    """Resamples any axes. With both `sizes` and `scales`, the scales only place the samples."""

    sampling: Sampling
    axes: Shape
    sizes: Shape | None = None
    scales: tuple[float, ...] | None = None
    regions: tuple[tuple[float, float], ...] | None = None  # for "tf_crop_and_resize"
    outside_value: float = 0  # likewise
    keeps_dtype = keeps_rank = True

    @property
    def keeps_float64(self) -> bool:
        return self.sampling.mode == "nearest"

    @property
    def selects_from(self) -> int:
        return 1 if self.sampling.mode == "nearest" and self.regions is None else 0

    @property
    def crops(self) -> bool:
        """Whether some outputs may lie outside the input."""
        return self.sampling.coordinates == "tf_crop_and_resize"

    def _check(self) -> None:
        for name, known in (("mode", MODES), ("coordinates", COORDINATES), ("rounding", ROUNDINGS)):
            if (given := getattr(self.sampling, name)) not in known:
                raise ArgumentError(f"{name} is {given!r}; expected one of {', '.join(known)}")
        for name in ("sizes", "scales", "regions"):
            if (given := getattr(self, name)) is not None and len(given) != len(self.axes):
                raise ArgumentError(f"{name} is {given}; expected one for each of {len(self.axes)} axes")
        if self.sizes is None and self.scales is None:
            raise ArgumentError("neither a size nor a scale was given; expected one")
        if not all(0 < scale < 2**31 for scale in self.scales or ()):
            raise ArgumentError(f"the scale is {self.scales}; expected finite numbers above 0")
        if not np.isfinite(self.regions or ()).all():
            raise ArgumentError(f"the regions are {self.regions}; expected finite numbers")

    def stretches(self, shape: Shape) -> dict[int, Stretch]:
        found = {}
        for i, axis in enumerate(axes_within(self.axes, len(shape))):
            size = shape[axis]
            output = self.sizes[i] if self.sizes else _scaled(size, (self.scales or ())[i])
            if output < 0 or (output and not size):
                raise ArgumentError(f"axis {axis} of the shape {shape} cannot be resized to {output}")
            scale = self.scales[i] if self.scales else None
            found[axis] = Stretch(size, output, scale, self.regions[i] if self.regions else (0.0, 1.0))
        return found

    def changes(self, shape: Shape) -> dict[int, Stretch]:
        """The axes that change. Unlike `tables`, this pins no size."""
        stretches = self.stretches(shape)
        # An axis may keep its size under a scale near 1. ONNX Runtime resamples it only along with others.
        is_resampled = not self.sampling.antialias and any(x.input != x.output for x in stretches.values())
        return {
            axis: stretch
            for axis, stretch in stretches.items()
            if stretch.input != stretch.output
            or (is_resampled and stretch.given_scale not in (None, 1))
            or (self.crops and stretch.region != (0, 1))
        }

    def recipes(self, shape: Shape) -> dict[int, Recipe]:
        return {axis: sampled(self.sampling, stretch) for axis, stretch in self.changes(shape).items()}

    def tables(self, shape: Shape) -> dict[int, Table]:
        return {axis: recipe.table() for axis, recipe in self.recipes(shape).items()}

    def infer(self, x: Spec) -> Spec:
        self._check()
        if self.sampling.mode != "nearest":
            require_float(x)
        outputs = {axis: stretch.output for axis, stretch in self.stretches(x.shape).items()}
        return Spec(tuple(outputs.get(axis, size) for axis, size in enumerate(x.shape)), x.dtype)

    def reference(self, x: Array) -> Array:
        if 0 in (shape := self.infer(Spec.of(x)).shape):
            return np.empty(shape, x.dtype)
        tables = self.tables(x.shape)
        for axis, (indices, weights, _) in tables.items():
            taps = np.moveaxis(x, axis, -1)[..., indices]
            mixed = taps[..., 0] if self.sampling.mode == "nearest" else (taps * weights).sum(-1)
            x = np.moveaxis(mixed, -1, axis)
        for axis, table in tables.items():
            np.moveaxis(x, axis, 0)[table.outside] = self.outside_value
        return x

    def lower(self, site: Site, x: Tensor) -> Tensor:
        check_fits(prod(site.outputs[0].shape) * x.itemsize, "its result")  # before the tables are made
        if not (recipes := self.recipes(x.shape)):
            return x
        if self.sampling.mode == "nearest":
            y = pick_nearest(site, x, self.sampling, self.changes(x.shape))
        else:
            y = interpolate(site, x, recipes)
        for axis, recipe in recipes.items() if self.crops else ():
            lines, (begin, end) = y.moveaxis(axis, 0), (computed(_inside, recipe, side) for side in (0, 1))
            for outside in (lines[:begin], lines[end:]):
                if outside.size:
                    site.copy(scalar(self.outside_value, x.dtype), outside)
        return y
