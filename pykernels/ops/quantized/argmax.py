"""Argmax and argmin along contiguous 8-bit codes, as at the end of a classifier or a segmenter."""

import numpy as np

from pykernels.graph.algorithms import Algorithm
from pykernels.graph.site import Site
from pykernels.ops.quantized.averaging import map_lines
from pykernels.ops.quantized.formats import BYTES, INT8
from pykernels.ops.reduction.scans import ArgReduce
from pykernels.plan.tensor import Tensor
from pykernels.registry.selection import Declined

MAX_LENGTH = 2**16
MIN_ROWS = 8  # the kernel takes a vector of rows at a time


class ArgReduceOfCodes(Algorithm):
    op = ArgReduce
    name = "codes"
    cycles = 0

    def __init__(self, site: Site, op: ArgReduce, x: Tensor) -> None:
        length = x.shape[op.axis]
        rows = x.moveaxis(op.axis, -1).try_reshape((x.size // length, length))
        if (
            x.dtype not in BYTES
            or not rows
            or rows.strides[1] != 1
            or length > MAX_LENGTH
            or rows.shape[0] < MIN_ROWS
        ):
            raise Declined(f"needs at least {MIN_ROWS} contiguous rows of up to {MAX_LENGTH} 8-bit codes")
        self.site, self.rows = site, rows
        sign, direction = 0x80 * (x.dtype == INT8), 0xFF * (op.function == "argmin")
        self.keys = (sign ^ direction, 0 if op.last else MAX_LENGTH - 1)

    def emit(self) -> Tensor:
        y = self.site.output()
        map_lines(self.site, "argmax", 6, self.rows, y.reshape((y.size,)), np.zeros(1, INT8), self.keys)
        return y
