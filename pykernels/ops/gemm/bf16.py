"""With `precision="bf16"`, products round their operands to bf16. Sums and outputs stay f32."""

import numpy as np

from pykernels.lowering import Loop, Site
from pykernels.plan import Tensor
from pykernels.registry import Contract

NARROW = Contract("narrow", 1, "pykernels.testing.gemm:check_narrow")
BITS = np.dtype(np.uint16)  # NumPy has no bf16


def narrow(site: Site, source: Tensor, target: Tensor) -> None:
    """Both have a contiguous last axis."""
    cycles = (source.itemsize + target.itemsize) / site.rates.l2_bytes
    Loop.over(target, source).emit(site, site.kernel("narrow.bf16"), cycles)
