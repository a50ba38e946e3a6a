"""Linear layers and matrix products of codes."""

from dataclasses import dataclass
from math import prod

from pykernels.graph.site import Site
from pykernels.ops.checks import broadcast_shapes
from pykernels.ops.gemm.contract import GemmProblem
from pykernels.ops.quantized.elementwise import with_sign
from pykernels.ops.quantized.product import QuantizedProduct
from pykernels.ops.quantized.step import Operand, emit_product, takes_signed
from pykernels.plan.tensor import Tensor


@dataclass(frozen=True)
class QuantizedMatMul(QuantizedProduct):
    def lower(self, site: Site, x: Tensor, weight: Tensor, residual: Tensor | None) -> Tensor:
        if self.weight_axis < 0:
            weight = weight.moveaxis(-1, -2) if weight.ndim > 1 else weight[None]
        *weight_batch, n, k = weight.shape
        # One matrix of weights meets all the rows at once.
        *own_batch, m = (x.shape[:-1] or (1,)) if weight_batch else (prod(x.shape[:-1]),)
        shape = (*broadcast_shapes(tuple(own_batch), tuple(weight_batch)), m, n)
        decision = site.select("gemm.int8", GemmProblem(m, n, k))
        a = site.reshape(site.dense_rows(with_sign(site, x, takes_signed(decision))), (*own_batch, m, k))
        y = site.output(gaps=shape[-1:] == site.outputs[0].shape[-1:])
        residual = residual and site.dense_rows(site.reshape(residual, shape))
        emit_product(
            site, self, Operand(decision, a), weight[..., None, :], y.reshape(shape), residual=residual
        )
        return y
