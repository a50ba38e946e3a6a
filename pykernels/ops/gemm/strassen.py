"""One level of Strassen's method: seven half-size products in place of eight."""

from dataclasses import replace
from math import prod

from pykernels.graph.site import Site
from pykernels.ops.gemm.bilinear import Bilinear, Method
from pykernels.ops.gemm.contract import GemmProblem, gemm_cycles
from pykernels.ops.gemm.step import Product
from pykernels.plan.tensor import Tensor
from pykernels.registry.kernels import Contract
from pykernels.registry.selection import Declined

STRASSEN = Contract("strassen", 1, "pykernels.testing.winograd:check_strassen")
METHOD = Method("strassen", tile=2, span=2, side=2, positions=7)
LEAST_ROWS, LEAST_SIDE = 32, 128


class Strassen:
    """Covers the pairs of rows and of whole panels. Plain gemm does what is left over."""

    def __init__(self, site: Site, weight: Tensor, problem: GemmProblem) -> None:
        m, n, k, _ = problem
        if m < LEAST_ROWS or min(n, k) < LEAST_SIDE or k % 4:
            raise Declined(
                f"needs {LEAST_ROWS} rows, {LEAST_SIDE} channels on each side, and inputs in fours"
            )
        self.site, self.bilinear = site, Bilinear(site, METHOD, weight, problem, m // 2, n // 2, k // 2)
        self.decision = self.bilinear.decision
        width = self.decision.kernel.traits["columns"]
        self.pairs = n // (2 * width)
        if not self.pairs:
            raise Declined("needs two whole panels")
        self.rows, self.columns = m - m % 2, 2 * width * self.pairs
        self.edges = [
            edge
            for edge in (GemmProblem(m, n - self.columns, k), GemmProblem(m % 2, self.columns, k))
            if prod(edge)
        ]
        covered = self.pairs / -(-n // (2 * width))
        edge_cycles = sum(
            gemm_cycles(self.decision.kernel, edge, site.cpu) + edge.n * k / 4 for edge in self.edges
        )
        self.cycles = self.bilinear.cycles * covered + edge_cycles

    def emit(self, product: Product) -> None:
        self.bilinear.emit(product, self.pairs)
        for edge in self.edges:
            row, column = (0, self.columns) if edge.m > 1 else (self.rows, 0)
            part, panel = (slice(row, None), slice(column, column + edge.n)), 2 * self.pairs if column else 0
            replace(
                product,
                decision=self.decision._replace(
                    problem=edge, cycles=gemm_cycles(self.decision.kernel, edge, self.site.cpu)
                ),
                a=product.a[row:],
                weights=product.weights[panel : None if column else 2 * self.pairs],
                bias=product.bias[column:],
                c=product.c[part],
                residual=product.residual and product.residual[part],
            ).emit(self.site)
