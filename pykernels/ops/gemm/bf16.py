"""With `precision="bf16"`, products round their operands to bf16. Sums and outputs stay f32."""

import numpy as np

from pykernels.graph.loops import Loop
from pykernels.graph.site import Site
from pykernels.plan.tensor import Tensor
from pykernels.registry.kernels import Contract

NARROW = Contract("narrow", 1, "pykernels.testing.gemm:check_narrow")
BITS = np.dtype(np.uint16)  # NumPy has no bf16
CYCLES_PER_ELEMENT = 0.15


def narrow(site: Site, source: Tensor, target: Tensor) -> Tensor:
    """Both have a contiguous last axis."""
    Loop.over(target, source).emit(site, site.kernel("narrow.bf16"), CYCLES_PER_ELEMENT)
    return target
