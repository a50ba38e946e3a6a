"""Elementwise operators, on planes."""

from collections.abc import Sequence
from math import prod

from pykernels.ir import F32, broadcast_shapes
from pykernels.lowering import Elementwise, Site
from pykernels.native.memory import DType
from pykernels.ops.sparse.region import SparseRegion, strips_of
from pykernels.ops.sparse.strips import Strip, empty_planes
from pykernels.plan import Shape, Tensor, typical
from pykernels.registry import Declined


class PlaneLoop:
    """Stands in for a FusedLoop, and makes a stage of each elementwise kernel. An operand that is
    constant over the pixels may be any tensor."""

    def __init__(self, site: Site, shape: Shape) -> None:
        self.site, self.shape = site, shape
        self.stages: list[Strip] = []

    def apply(
        self,
        contract: str,
        *inputs: Tensor,
        dtype: DType,
        params: Sequence[float] = (),
        operations: float = 2,
    ) -> Tensor:
        if dtype != F32:
            raise Declined("needs float32 throughout")
        kernel, y = self.site.kernel(contract), empty_planes(self.shape)
        fields, operands = {"map": kernel, "params": list(params)}, [x.broadcast_to(y.shape) for x in inputs]
        vectors = typical(prod(y.shape[1:])) / kernel.traits["lanes"]
        cycles = self.site.rates.cycles(vectors * (operations + 5))
        self.stages.append(Strip(self.site, operands, y, lambda _: fields, cycles, 5 * y.shape[1]))
        return y


@strips_of.register
def _elementwise(op: Elementwise, site: Site, region: SparseRegion, *inputs: Tensor) -> list[Strip]:
    planes = [*map(region.as_planes, inputs)]
    loop = PlaneLoop(site, broadcast_shapes(*(x.shape for x in planes)))
    result = op.stages(loop, *planes)
    if not loop.stages or result is not loop.stages[-1].output:
        raise Declined("it computes nothing")
    return loop.stages
