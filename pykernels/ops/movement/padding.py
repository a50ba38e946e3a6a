"""The padding operator."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from pykernels.errors import ArgumentError
from pykernels.ir import Spec
from pykernels.lowering import Site
from pykernels.native.memory import Array, DType
from pykernels.ops.movement.assembly import output_around
from pykernels.ops.movement.views import Movement
from pykernels.plan import Shape, Tensor, coincide

MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def _extend(site: Site, line: Tensor, size: int, mode: str) -> None:
    """Fills `line` along its first axis from its first `size` items."""
    if mode == "edge" or size == 1:
        site.copy(line[size - 1 : size], line[size:])
        return
    period = {"wrap": size, "symmetric": 2 * size, "reflect": 2 * size - 2}[mode]
    mirrored = line[size:period]
    site.copy(line[size - 1 - (mode == "reflect") :: -1][: mirrored.shape[0]], mirrored)
    while period <= line.shape[0]:
        repeated = line[period : 2 * period]
        site.copy(line[: repeated.shape[0]], repeated)
        period *= 2


@dataclass(frozen=True)
class Pad(Movement):
    """The modes are NumPy's. A negative amount crops, before any padding."""

    amounts: tuple[tuple[int, int], ...]  # (before, after) for each axis
    mode: str = "constant"
    value: float = 0

    @property
    def selects_from(self) -> int:
        return 1 if self.value == 0 else 0

    def _interior(self, kept: Shape) -> tuple[slice, ...]:
        starts = [max(before, 0) for before, _ in self.amounts]
        return tuple(slice(start, start + size) for start, size in zip(starts, kept, strict=True))

    def _crop(self, shape: Shape) -> tuple[slice, ...]:
        return tuple(
            slice(-before if before < 0 else 0, max(size + after, 0) if after < 0 else size)
            for size, (before, after) in zip(shape, self.amounts, strict=True)
        )

    def _scalar(self, dtype: DType) -> Array:
        with suppress(OverflowError, ValueError):
            with np.errstate(all="ignore"):
                scalar = np.array(self.value, dtype)
            if dtype.kind not in "iub" or scalar.item() == self.value:
                return scalar
        raise ArgumentError(f"value is {self.value}; expected one that {dtype} can hold")

    def infer(self, x: Spec) -> Spec:
        if self.mode not in MODES:
            raise ArgumentError(f"mode is {self.mode!r}; expected one of {', '.join(MODES)}")
        if len(self.amounts) != x.ndim:
            raise ArgumentError(f"the padding is {self.amounts}; expected {x.ndim} pairs")
        self._scalar(x.dtype)
        shape = tuple(size + sum(pair) for size, pair in zip(x.shape, self.amounts, strict=True))
        for size, kept in zip(shape, self._crop(x.shape), strict=True):
            if size < 0 or (size and self.mode != "constant" and kept.stop <= kept.start):
                raise ArgumentError(f"the padding {self.amounts} leaves nothing of the shape {x.shape}")
        return Spec(shape, x.dtype)

    def reference(self, x: Array) -> Array:
        shape, x = self.infer(Spec.of(x)).shape, np.asarray(x[self._crop(x.shape)])
        if not x.ndim or not x.size:
            return np.full(shape, self._scalar(x.dtype)) if x.ndim else x
        options: Any = {"constant_values": self._scalar(x.dtype)} if self.mode == "constant" else {}
        mode: Any = self.mode
        return np.asarray(np.pad(x, np.maximum(self.amounts, 0), mode, **options))

    def placements(self, x: Spec) -> list[tuple[slice, ...]]:
        crops = any(amount < 0 for pair in self.amounts for amount in pair)
        return [] if crops else [self._interior(x.shape)]

    def lower(self, site: Site, x: Tensor) -> Tensor:
        x = x[self._crop(x.shape)]
        if coincide(x.shape, site.outputs[0].shape):
            return x
        y, value = output_around(site, [x]), Tensor.constant(self._scalar(x.dtype))
        if not x.size:
            return site.copy(value, y)
        filled = list(self._interior(x.shape))
        site.copy(x, y[*filled])
        for axis in reversed(y.order):
            inside, filled[axis] = filled[axis], slice(None)
            lines = y[*filled].moveaxis(axis, 0)
            for line in (lines[inside.start :], lines[: inside.stop][::-1]):
                if coincide(line.shape[0], x.shape[axis]):
                    continue
                if self.mode == "constant":
                    site.copy(value, line[x.shape[axis] :])
                else:
                    _extend(site, line, x.shape[axis], self.mode)
        return y
