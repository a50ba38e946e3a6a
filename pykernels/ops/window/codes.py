"""Averages of codes over a window."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pykernels.lowering import Site
from pykernels.ops.elementwise.codes import CodeOperator
from pykernels.ops.unary.epilogue import Epilogue
from pykernels.ops.window.geometry import Axis
from pykernels.ops.window.step import WindowProblem, emit_window
from pykernels.plan import Struct, Tensor
from pykernels.quantization import SUM_LIMIT, code_params, ratio


@dataclass(frozen=True)
class Averaging(CodeOperator):
    """The scale of a sum of n codes is f32(source scale / target scale) / f32(n)."""

    @property
    def scale(self) -> np.float32:
        return np.float32(ratio(self.target, self.sources[0].scale))

    def holds(self, count: int) -> bool:
        return count > 0 and max(count, float(self.scale)) * 255 < SUM_LIMIT

    def emit_pool(
        self, site: Site, mode: str, axes: Sequence[Axis], x: Tensor, y: Tensor, count_padding: bool = False
    ) -> None:
        decision = site.select(f"pool.{mode}_codes", WindowProblem.of(axes, x.shape[0], x.shape[-1]))
        params = Struct("pk_code_params", code_params(self.sources, self.target, float(self.scale)))
        emit_window(site, decision, axes, x, y, Epilogue(), count_padding=count_padding, params=params)
