"""The linear operator, and its dense algorithm."""

from dataclasses import dataclass
from math import prod

from pykernels.errors import ArgumentError
from pykernels.graph.algorithms import Algorithm
from pykernels.graph.site import Site
from pykernels.native.memory import Array
from pykernels.ops.checks import flavor
from pykernels.ops.gemm.contract import GemmProblem
from pykernels.ops.gemm.packing import pack_bias, pack_panels
from pykernels.ops.gemm.step import Product
from pykernels.ops.weighted import Weighted
from pykernels.plan.tensor import Shape, Tensor


@dataclass(frozen=True)
class Dense(Weighted):
    """[..., I] times the transpose of a weight of [O, I]."""

    @property
    def label(self) -> str:
        return "Linear"

    def output_shape(self, x: Shape, weight: Shape) -> Shape:
        if len(weight) != 2:
            raise ArgumentError(f"weight has shape {weight}; expected [O, I]")
        if not x or x[-1] != weight[1]:
            raise ArgumentError(
                f"the input has shape {x}; expected [..., {weight[1]}] for a weight of shape {weight}"
            )
        return (*x[:-1], weight[0])

    def product(self, x: Array, weight: Array) -> Array:
        return x @ weight.T


def as_matrix(site: Site, tensor: Tensor) -> Tensor:
    """[..., C] as [rows, C] with contiguous rows."""
    return site.reshape(site.dense_rows(tensor), (prod(tensor.shape[:-1]), tensor.shape[-1]))


class DenseGemm(Algorithm):
    op = Dense
    name = "gemm"

    def __init__(
        self, site: Site, op: Dense, x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None
    ) -> None:
        self.site, self.epilogue, self.inputs = site, op.epilogue, (x, weight, bias, residual)
        self.decision = site.select(
            f"gemm.{flavor(x.dtype)}", GemmProblem(prod(x.shape[:-1]), weight.shape[0], weight.shape[1])
        )
        self.cycles = self.decision.cycles

    def emit(self) -> Tensor:
        site, kernel, (x, weight, bias, residual) = self.site, self.decision.kernel, self.inputs
        y = site.output(gaps=True)
        Product(
            self.decision,
            as_matrix(site, x),
            pack_panels(site, weight, kernel),
            pack_bias(site, bias, weight.shape[:1], kernel.traits["columns"]),
            y.reshape(self.decision.problem[:2]),
            residual and as_matrix(site, residual),
            self.epilogue,
        ).emit(site)
        return y
