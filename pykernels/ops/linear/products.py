"""The algorithms that linear layers and matmul share."""

from math import prod
from typing import NamedTuple

import numpy as np

from pykernels.graph.algorithms import Algorithm
from pykernels.graph.site import Site
from pykernels.native.cpu import Cpu
from pykernels.ops.checks import broadcast_shapes, flavor
from pykernels.ops.epilogue import Epilogue
from pykernels.ops.gemm.choice import select_gemm
from pykernels.ops.gemm.contract import GemmProblem
from pykernels.ops.gemm.packing import pack_bias, pack_panels
from pykernels.ops.gemm.step import Product
from pykernels.ops.linear.matmul_op import MatMul
from pykernels.ops.linear.op import Dense, as_matrix
from pykernels.plan.steps import Fields
from pykernels.plan.tensor import Shape, Tensor
from pykernels.registry.kernels import Contract, Kernel
from pykernels.registry.selection import Decision, Declined

PACKING_CYCLES_PER_BYTE, PACKING_CYCLES_PER_MATRIX = 1 / 10, 50
MAX_CONSTANT_COLUMNS = 4


def unpacked_cycles(kernel: Kernel, problem: GemmProblem, cpu: Cpu) -> float:
    """A dot product waits for its loads and ends in a reduction. An axpy does four rows at a time."""
    (m, n, k, _), lanes = problem, kernel.traits["lanes"]
    if kernel.flavor.startswith("dot"):
        return m * (n * (1.5 * -(-k // lanes) + 6) + 15)
    return -(-m // 4) * (k * (2.5 * -(-n // lanes) + 2) + 10 * -(-n // lanes) + 20)


UNPACKED = Contract("unpacked", 1, "pykernels.testing.linear:check_unpacked", unpacked_cycles)


class Operands(NamedTuple):
    """epilogue(a @ weight.T + bias + residual) for each index of a batch."""

    a: Tensor  # [*batch, M, K], where the batch may broadcast; with no batch, [..., K]
    weight: Tensor  # [*batch, N, K], likewise
    epilogue: Epilogue
    bias: Tensor | None = None
    residual: Tensor | None = None

    @classmethod
    def of(cls, op: Dense | MatMul, a: Tensor, b: Tensor, *others: Tensor | None) -> "Operands":
        if isinstance(op, Dense):
            return cls(a, b, op.epilogue, *others)
        if a.dtype.kind != "f":
            raise Declined("needs floats")
        weight = b.moveaxis(-1, -2) if b.ndim > 1 else b[None]
        if prod(weight.shape[:-2]) == 1:
            weight = weight[(0,) * (weight.ndim - 2)]
        return cls(a if a.ndim > 1 else a[None], weight, op.epilogue)

    @property
    def batch(self) -> Shape:
        return broadcast_shapes(self.a.shape[:-2], self.weight.shape[:-2]) if self.weight.ndim > 2 else ()

    @property
    def problem(self) -> GemmProblem:
        rows = self.a.shape[-2] if self.weight.ndim > 2 else prod(self.a.shape[:-1])
        return GemmProblem(rows, *self.weight.shape[-2:])

    def product(self, site: Site, decision: Decision, panels: Tensor | None = None) -> tuple[Product, Tensor]:
        """The product and its output. `panels`, which stands in for packed weights, has their axes."""
        batch, (m, n, k, _), kernel = self.batch, self.problem, decision.kernel
        panels = panels or pack_panels(site, self.weight, kernel, self.weight.ndim - 2)
        a = site.dense_rows(self.a)
        y = site.output(gaps=site.outputs[0].shape[-1:] == (n,))
        product = Product(
            decision,
            a.broadcast_to((*batch, m, k)) if batch else site.reshape(a, (m, k)),
            panels.broadcast_to((*batch, *panels.shape[-3:])),
            pack_bias(site, self.bias, (*batch, n), kernel.traits["columns"]),
            y.reshape((*batch, m, n)),
            self.residual and as_matrix(site, self.residual),
            self.epilogue,
        )
        return product, y


class Packed(Algorithm):
    """Constant weights are packed once, and others in every run."""

    def __init__(self, site: Site, op: Dense | MatMul, a: Tensor, b: Tensor, *others: Tensor | None) -> None:
        self.site, self.operands = site, Operands.of(op, a, b, *others)
        weight = self.operands.weight
        self.decision = select_gemm(site, weight, self.operands.problem, may_round=weight.is_constant)
        self.cycles = prod(self.operands.batch) * self.decision.cycles
        if not weight.is_constant:
            self.cycles += (
                weight.nbytes * PACKING_CYCLES_PER_BYTE + prod(weight.shape[:-2]) * PACKING_CYCLES_PER_MATRIX
            )

    def emit(self) -> Tensor:
        product, y = self.operands.product(self.site, self.decision)
        product.emit(self.site)
        return y


class WholeDepthProduct(Product):
    def _blocking(self, site: Site, panels: int, panel_bytes: int, steps: int) -> Fields:
        return super()._blocking(site, panels, 0, steps) | {"block_bytes": panel_bytes}


class Unpacked(Algorithm):
    """Reads the weights where they lie. That pays for few rows, or for very few columns."""

    def __init__(self, site: Site, op: Dense | MatMul, a: Tensor, b: Tensor, *others: Tensor | None) -> None:
        self.site, self.operands = site, Operands.of(op, a, b, *others)
        weight, problem = self.operands.weight, self.operands.problem
        if weight.is_constant and problem.n > MAX_CONSTANT_COLUMNS:
            raise Declined(f"needs weights given at run time, or at most {MAX_CONSTANT_COLUMNS} outputs")
        if not (weight.is_dense_along(-1) or weight.is_dense_along(-2)):
            raise Declined("needs weights that are contiguous along one axis")
        self.is_dot = weight.is_dense_along(-1)
        self.decision = site.select(f"unpacked.{'dot' if self.is_dot else 'axpy'}_{flavor(a.dtype)}", problem)
        self.cycles = prod(self.operands.batch) * self.decision.cycles

    def emit(self) -> Tensor:
        weight, width = self.operands.weight, self.decision.kernel.traits["columns"]
        *batch, across, down = weight.strides
        panels = weight.strided(
            (*weight.shape[:-2], -(-weight.shape[-2] // width), 1, 1), (*batch, width * across, 0, 0)
        )
        stride = np.array([across if self.is_dot else down], np.int64)
        product, y = self.operands.product(self.site, self.decision, panels)
        product.params = stride
        WholeDepthProduct(**vars(product)).emit(self.site)
        return y


class DenseGemm(Packed):
    op, name = Dense, "gemm"


class DenseUnpacked(Unpacked):
    op, name = Dense, "unpacked"


class MatMulGemm(Packed):
    op, name = MatMul, "gemm"


class MatMulUnpacked(Unpacked):
    op, name = MatMul, "unpacked"
