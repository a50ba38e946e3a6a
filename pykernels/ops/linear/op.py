"""The linear operator."""

from dataclasses import dataclass
from math import prod

from pykernels.errors import ArgumentError
from pykernels.graph.site import Site
from pykernels.native.memory import Array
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
