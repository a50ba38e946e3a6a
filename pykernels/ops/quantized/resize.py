"""Linear resize of codes, along one or two axes."""

from dataclasses import dataclass
from math import prod

import numpy as np

from pykernels.graph.loops import Loop
from pykernels.graph.op import Spec
from pykernels.graph.site import Site
from pykernels.native.memory import Array
from pykernels.ops.quantized.coding import SUM_LIMIT, code_params, parameter_operand, ratio, struct_bytes
from pykernels.ops.quantized.formats import INT32
from pykernels.ops.quantized.fused import CodeOperator
from pykernels.ops.resize.op import Resize
from pykernels.plan.tensor import Shape, Tensor

WHOLE_WEIGHT = 2**11
UNIT_ELEMENTS = 1 << 15
UNIT_COLUMNS = 2048  # so that two input rows stay in L1 for all the outputs between them
ROW_COST = 24  # in elements


@dataclass(frozen=True)
class CodeResize(CodeOperator):
    """Each axis's weights are rounded to 11 bits, and the sums are exact."""

    op: Resize

    def blends(self, shape: Shape) -> dict[int, Array]:
        """For each axis that changes, a row for each output: its two inputs, and the weight of the second."""
        return {
            axis: np.column_stack([table.indices, np.rint(table.weights[:, 1] * WHOLE_WEIGHT)]).astype(
                np.int64
            )
            for axis, table in self.op.tables(shape).items()
        }

    def scale(self, axes: int) -> float:
        return float(float(ratio(self.target, self.sources[0].scale)) / WHOLE_WEIGHT**axes)

    def applies(self, *inputs: Spec) -> bool:
        tables = self.op.tables(inputs[0].shape).values()
        is_plain = all(table.indices.shape[1] == 2 and not table.outside.any() for table in tables)
        return is_plain and 1 <= len(tables) <= 2 and self.scale(0) * 255 < SUM_LIMIT

    def reference(self, x: Array) -> Array:
        sums, blends = self.sources[0].centered(x), self.blends(x.shape)
        for axis, blend in blends.items():
            lines, (first, second, weight) = np.moveaxis(sums, axis, -1), blend.T
            sums = np.moveaxis(
                lines[..., first] * (WHOLE_WEIGHT - weight) + lines[..., second] * weight, -1, axis
            )
        return self.target.requantize(sums, self.scale(len(blends)))

    def lower(self, site: Site, x: Tensor) -> Tensor:
        blends, order = self.blends(x.shape), x.order
        # Rows run along the axes that stay, so some of those must be the fastest.
        if order[-1] in blends:
            order = (
                *(axis for axis in order if axis in blends),
                *(axis for axis in order if axis not in blends),
            )
        y = site.output(order)
        x, result = site.dense(x, order).transpose(order), y.transpose(order)
        passes = [(order.index(axis), blend) for axis, blend in blends.items()]
        params = struct_bytes(
            "pk_code_params", code_params(self.sources, self.target, self.scale(len(passes)))
        )
        *early, last = min(passes, passes[::-1], key=lambda passes: _cost(x.shape, passes))
        for axis, blend in early:
            sums = Tensor.empty((*x.shape[:axis], len(blend), *x.shape[axis + 1 :]), INT32)
            x = _blend(site, x, sums, axis, blend, params)
        _blend(site, x, result, *last, params)
        return y


def _cost(shape: Shape, passes: list[tuple[int, Array]]) -> int:
    total = 0
    for axis, blend in passes:
        shape = (*shape[:axis], len(blend), *shape[axis + 1 :])
        total += prod(shape) + ROW_COST * prod(shape[: axis + 1])
    return total


def _blend(site: Site, x: Tensor, y: Tensor, axis: int, blend: Array, params: Array) -> Tensor:
    """Both tensors are dense."""
    kernel = site.kernel(
        "codes.blend_{}_{}".format(*("sums" if t.dtype == INT32 else "codes" for t in (x, y)))
    )
    shape = [prod(y.shape[:axis]), len(blend), columns := prod(y.shape[axis + 1 :])]
    x_row, y_row = columns * x.itemsize, columns * y.itemsize
    rows = Tensor.constant(np.ascontiguousarray(blend * [x_row, x_row, 1]))
    strides = [
        [len(blend) * y_row, y_row, y.itemsize],
        [x.shape[axis] * x_row, 0, x.itemsize],
        [0, rows.strides[0], 0],
        [0, 0, 0],
    ]
    Loop([y.reshape(shape), x, rows, parameter_operand(params)], shape, strides).emit(
        site,
        kernel,
        2.5 / min(kernel.traits["lanes"], columns),
        unit=(UNIT_ELEMENTS // min(columns, UNIT_COLUMNS), UNIT_COLUMNS),
    )
    return y
