"""Convolutions of codes that run as matrix products."""

from dataclasses import dataclass

from pykernels.graph.site import Site
from pykernels.native.memory import round_up
from pykernels.ops.convolution import by_gemm
from pykernels.ops.convolution.by_gemm import GATHER_CYCLES, by_group, gather_fields
from pykernels.ops.convolution.op import Conv
from pykernels.ops.gemm.contract import GemmProblem
from pykernels.ops.movement.padding import Pad
from pykernels.ops.quantized.elementwise import with_sign
from pykernels.ops.quantized.panels import STEP
from pykernels.ops.quantized.product import QuantizedProduct
from pykernels.ops.quantized.step import Operand, emit_product, takes_signed
from pykernels.ops.window.geometry import Axis, window_rows
from pykernels.plan.tensor import Tensor


@dataclass(frozen=True)
class QuantizedConv(QuantizedProduct):
    op: Conv


class ByDotProducts(by_gemm.GemmConvolution):
    """Goes before one of the float algorithms, which says when it applies and how it reads the input."""

    op = QuantizedConv  # type: ignore[assignment]

    def __init__(self, site: Site, op: QuantizedConv, x: Tensor, weight: Tensor, residual: Tensor) -> None:
        self.quantized = op
        super().__init__(site, op.op, x, weight, None, residual)  # type: ignore[arg-type]

    def choose(self, problem: GemmProblem) -> None:
        depth = round_up(problem.k, STEP) if self.run_pixels > 1 else problem.k
        self.decision = self.site.select("gemm.int8", problem._replace(k=depth))
        per_run = self.gathers * GATHER_CYCLES + bool(depth % STEP)
        self.cycles = self.conv.op.groups * (self.decision.cycles + problem.m * problem.taps * per_run)

    def arrange(self, x: Tensor, zero_point: int) -> tuple[Tensor, tuple[Axis, ...]]:
        """The input as the product reads it, and its geometry."""
        return self.site.dense_rows(x), self.conv.axes

    def emit(self) -> Tensor:
        site, (op, x, weight, _, residual, _), problem = self.site, self.conv, self.decision.problem
        signed, groups = takes_signed(self.decision), op.groups
        zero_point = self.quantized.source.with_sign(signed).zero_point
        x, axes = self.arrange(with_sign(site, x, signed), zero_point)
        a = x if self.gathers else site.reshape(x, (problem.m, x.shape[-1]))
        gather = (
            gather_fields(axes, x, self.run_pixels, x.shape[-1] // groups, zero_point)
            if self.gathers
            else None
        )
        result, y = self.conv.output(site)
        matrix, batch = (problem.m, weight.shape[0]), (groups,) if groups > 1 else ()
        emit_product(
            site,
            self.quantized,
            Operand(self.decision, by_group(a, groups), gather),
            runs_of(site, weight, (*batch, problem.n, problem.taps, weight.shape[-1])),
            by_group(y.reshape(matrix), groups),
            groups=groups,
            residual=residual and by_group(site.reshape(site.dense_rows(residual), matrix), groups),
            rows=window_rows(axes, x, y) if a.buffer is x.buffer else None,
        )
        return result


def runs_of(site: Site, weight: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The weight in another shape. A constant's contents stay at hand for packing."""
    if not weight.is_constant:
        return site.reshape(weight, shape)
    return weight.try_reshape(shape) or site.derived(
        weight, shape, lambda: Tensor.constant(weight.array.reshape(shape))
    )


class Pointwise(ByDotProducts, by_gemm.Pointwise):
    name = "pointwise"


class Indirect(ByDotProducts, by_gemm.Indirect):
    name = "indirect"


class FirstLayer(ByDotProducts, by_gemm.FirstLayer):
    """The image is padded beforehand, and by enough for each run to end on a whole step."""

    name = "first_layer"

    def arrange(self, x: Tensor, zero_point: int) -> tuple[Tensor, tuple[Axis, ...]]:
        *outer, width = self.conv.axes
        run_pixels = -(-self.decision.problem.k // max(x.shape[-1], 1))
        last_end = (width.output - 1) * width.stride + run_pixels - width.before
        axes = (*outer, width._replace(after=max(last_end - width.input, 0)))
        amounts = ((0, 0), *((axis.before, axis.after) for axis in axes), (0, 0))
        padded = Tensor.empty(
            [size + sum(pair) for size, pair in zip(x.shape, amounts, strict=True)], x.dtype
        )
        self.site.lower(Pad(amounts, value=zero_point), x, into=padded)
        sizes = zip(axes, padded.shape[1:-1], strict=True)
        return padded, tuple(axis._replace(input=size, before=0, after=0) for axis, size in sizes)
