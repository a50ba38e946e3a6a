"""The padding operator."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pykernels.errors import ArgumentError
from pykernels.graph.op import Op, Spec
from pykernels.native.memory import Array, DType

MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


@dataclass(frozen=True)
class Pad(Op):
    """The modes are NumPy's. A negative amount crops, before any padding."""

    amounts: tuple[tuple[int, int], ...]  # (before, after) for each axis
    mode: str = "constant"
    value: float = 0

    def _crop(self, shape: tuple[int, ...]) -> tuple[slice, ...]:
        return tuple(
            slice(max(-before, 0), size + min(after, 0))
            for size, (before, after) in zip(shape, self.amounts, strict=True)
        )

    def _scalar(self, dtype: DType) -> Array:
        try:
            with np.errstate(over="ignore"):
                return np.array(self.value, dtype)
        except (OverflowError, ValueError):
            raise ArgumentError(f"value is {self.value}; expected one that {dtype} can hold") from None

    def infer(self, x: Spec) -> Spec:
        if self.mode not in MODES:
            raise ArgumentError(f"mode is {self.mode!r}; expected one of {', '.join(MODES)}")
        if len(self.amounts) != x.ndim:
            raise ArgumentError(f"the padding is {self.amounts}; expected {x.ndim} pairs")
        self._scalar(x.dtype)
        for kept, pair in zip(self._crop(x.shape), self.amounts, strict=True):
            if kept.stop - kept.start < (self.mode != "constant" and max(pair) > 0):
                raise ArgumentError(f"the padding {self.amounts} leaves nothing of the shape {x.shape}")
        shape = tuple(size + sum(pair) for size, pair in zip(x.shape, self.amounts, strict=True))
        return Spec(shape, x.dtype)

    def reference(self, x: Array) -> Array:
        if not x.ndim:
            return x
        options: Any = {"constant_values": self._scalar(x.dtype)} if self.mode == "constant" else {}
        mode: Any = self.mode
        return np.asarray(np.pad(x[self._crop(x.shape)], np.maximum(self.amounts, 0), mode, **options))
