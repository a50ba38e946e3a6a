"""Linear resize of codes, along one or two axes."""

from dataclasses import dataclass
from math import prod

import numpy as np

from pykernels.ir import F32, Spec
from pykernels.lowering import Loop, Site
from pykernels.native.memory import Array
from pykernels.ops.elementwise.codes import CodeOperator
from pykernels.ops.resize.op import Resize
from pykernels.ops.resize.sampling import Recipe
from pykernels.plan import Rows, Shape, Step, Tensor, computed, smaller, struct_bytes, typical
from pykernels.quantization import SUM_LIMIT, code_params, parameter_operand, ratio

WHOLE_WEIGHT = 2**11
UNIT_ELEMENTS = 1 << 15
UNIT_COLUMNS = 2048  # so that two input rows stay in L1 for all the outputs between them
ROW_COST, SPILL_COST = 24, 2  # in elements; the latter is for each sum that leaves L2


def _is_plain(recipe: Recipe) -> bool:
    table = recipe.table()
    return table.indices.shape[1] == 2 and not table.outside.any()


def _blend_rows(recipe: Recipe, stride: int = 1) -> Array:
    """A row for each output: the places of its two inputs, and the weight of the second."""
    indices, weights, _ = recipe.table()
    return np.column_stack([indices * stride, np.rint(weights[:, 1] * WHOLE_WEIGHT).astype(np.int64)])


@dataclass(frozen=True)
class CodeResize(CodeOperator):
    """Each axis's weights are rounded to 11 bits, and the sums are exact."""

    op: Resize

    def scale(self, axes: int) -> float:
        return float(float(ratio(self.target, self.sources[0].scale)) / WHOLE_WEIGHT**axes)

    def applies(self, *inputs: Spec) -> bool:
        recipes = self.op.recipes(inputs[0].shape).values()
        is_plain = all(computed(_is_plain, recipe) for recipe in recipes)
        return is_plain and 1 <= len(recipes) <= 2 and self.scale(0) * 255 < SUM_LIMIT

    def reference(self, x: Array) -> Array:
        sums, blends = self.sources[0].centered(x), self.op.recipes(x.shape)
        for axis, blend in blends.items():
            lines, (first, second, weight) = np.moveaxis(sums, axis, -1), _blend_rows(blend).T
            blended = lines[..., first] * (WHOLE_WEIGHT - weight) + lines[..., second] * weight
            sums = np.moveaxis(blended, -1, axis)
        return self.target.requantize(sums, self.scale(len(blends)))

    def lower(self, site: Site, x: Tensor) -> Tensor:
        blends, order = self.op.recipes(x.shape), x.order
        # Rows run along the axes that stay, so some of those must be the fastest.
        if order[-1] in blends:
            order = tuple(sorted(order, key=lambda axis: axis not in blends))
        y = site.output(order)
        x, result = site.dense(x, order).transpose(order), y.transpose(order)
        passes = [(order.index(axis), blend) for axis, blend in blends.items()]
        fields = code_params(self.sources, self.target, self.scale(len(passes)))
        params = struct_bytes("pk_code_params", fields)
        if len(passes) == 1:
            _blend(site, x, result, *passes[0], params)
            return y
        passes = min(passes, passes[::-1], key=lambda each: _cost(*typical((x.shape, each)), site.cpu.l2))
        (axis, blend), last = passes
        sums = Tensor.empty((*x.shape[:axis], blend.outputs, *x.shape[axis + 1 :]), F32)
        first, second = _blend(site, x, sums, axis, blend, params), _blend(site, sums, result, *last, params)
        if _can_chain(passes):
            rows = (prod(x.shape[:axis]), blend.outputs)
            middle, target = (t.reshape((*rows, prod(t.shape[axis + 1 :]))) for t in (sums, result))
            # The first pass reads its input's rows at no fixed stride, so nothing may chain into it.
            nothing = parameter_operand(params)
            first.rows = Rows(nothing, middle, {"unit_rows": 1, "unit_columns": middle.shape[2]})
            unit = {"unit_rows": last[1].outputs, "unit_columns": target.shape[2]}
            second.rows = Rows(middle, target, unit)
        return y


def _can_chain(passes: list[tuple[int, Recipe]]) -> bool:
    """Whether each row of the first pass's sums gives one row of the result."""
    return passes[0][0] + 1 == passes[1][0]


def _cost(shape: Shape, passes: list[tuple[int, Recipe]], cache_bytes: int) -> int:
    total, sizes = 0, []
    for axis, blend in passes:
        shape = (*shape[:axis], blend.outputs, *shape[axis + 1 :])
        total += prod(shape) + ROW_COST * prod(shape[: axis + 1])
        sizes.append(prod(shape))
    spills = sizes[0] * F32.itemsize > cache_bytes and not _can_chain(passes)
    return total + spills * SPILL_COST * sizes[0]


def _blend(site: Site, x: Tensor, y: Tensor, axis: int, blend: Recipe, params: Array) -> Step:
    """Both tensors are dense."""
    kernel = site.kernel("codes.blend_{}_{}".format(*("sums" if t.dtype == F32 else "codes" for t in (x, y))))
    shape = [prod(y.shape[:axis]), blend.outputs, columns := prod(y.shape[axis + 1 :])]
    x_row, y_row = columns * x.itemsize, columns * y.itemsize
    rows = Tensor.table((blend.outputs, 3), np.int64, _blend_rows, blend, x_row)
    strides = [
        [blend.outputs * y_row, y_row, y.itemsize],
        [x.shape[axis] * x_row, 0, x.itemsize],
        [0, rows.strides[0], 0],
        [0, 0, 0],
    ]
    loop = Loop([y.reshape(shape), x, rows, parameter_operand(params)], shape, strides)
    cycles = site.rates.cycles(5) / min(kernel.traits["lanes"], typical(columns))
    loop.emit(site, kernel, cycles, unit=(UNIT_ELEMENTS // smaller(columns, UNIT_COLUMNS), UNIT_COLUMNS))
    step = site.builder.steps[-1]
    assert isinstance(step, Step)
    return step
