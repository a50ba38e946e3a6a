"""The linear operator."""

from dataclasses import dataclass

from pykernels.errors import ArgumentError
from pykernels.native.memory import Array
from pykernels.ops.gemm.op import Weighted
from pykernels.plan import Shape


@dataclass(frozen=True)
class Linear(Weighted):
    """[..., I] times the transpose of a weight of [O, I]."""

    takes_residual = True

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
