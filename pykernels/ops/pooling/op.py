"""Max and average pooling, in one to three spatial dimensions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from pykernels.ir import Spec, require_float
from pykernels.native.memory import Array
from pykernels.ops.unary.epilogue import WithEpilogue
from pykernels.ops.window.geometry import Window, channels_last, join_shape, split_shape, tap_views
from pykernels.plan import Shape


@dataclass(frozen=True)
class Pool(WithEpilogue):
    mode: str  # "max" or "average"
    kernel: Shape
    window: Window
    channels_first: bool = False
    count_padding: bool = False
    keeps_dtype = True

    def result_rank(self, ranks: Sequence[int | None]) -> int | None:
        return self.window.rank + 2

    @property
    def label(self) -> str:
        return f"{self.mode}_pool"

    @property
    def order(self) -> Shape:
        return channels_last(self.window.rank, self.channels_first)

    @property
    def selects_from(self) -> int:
        return 1 if self.mode == "max" else 0

    def infer(self, x: Spec) -> Spec:
        require_float(x)
        batch, sizes, channels = split_shape(x.shape, self.window.rank, self.channels_first)
        outputs = [axis.output for axis in self.window.axes(sizes, self.kernel)]
        return Spec(join_shape(batch, outputs, channels, self.channels_first), x.dtype)

    def reference(self, x: Array) -> Array:
        x = x.transpose(self.order).astype(np.promote_types(x.dtype, np.float32))
        axes = self.window.axes(x.shape[1:-1], self.kernel)
        y: Any
        if self.mode == "max":
            y = reduce(np.maximum, (seen for _, seen in tap_views(x, axes, -np.inf)))
        else:
            padded = [axis._replace(input=axis.before + axis.input + axis.after, before=0) for axis in axes]
            counted = padded if self.count_padding else axes
            ones = np.ones((1, *(axis.input for axis in counted), 1), x.dtype)
            y = sum(seen for _, seen in tap_views(x, axes, 0)) / sum(
                seen for _, seen in tap_views(ones, counted, 0)
            )
        return self.epilogue.reference(y.transpose(np.argsort(self.order)))
