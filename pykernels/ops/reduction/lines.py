"""The step for kernels that work along one axis."""

from pykernels.graph.site import Site
from pykernels.native.library import core
from pykernels.plan.tensor import Tensor
from pykernels.registry.kernels import Kernel

LINES = core.driver("lines")


def emit_lines(
    site: Site, kernel: Kernel, x: Tensor, y: Tensor, cycles_per_vector: float, scale: float = 1
) -> None:
    """`x` is [blocks, count, length]; `y` is the same, or [blocks, count]."""
    blocks, count, length = x.shape
    lanes = kernel.traits["lanes"]
    step = x.strides[2] if length > 1 else x.itemsize
    call = {
        "count": count,
        "length": length,
        "x_stride": x.strides[1],
        "x_step": step,
        "y_stride": y.strides[1],
        "scale": scale,
    }
    unit_count = 1 if step == x.itemsize else lanes
    args = {
        "kernel": kernel,
        "call": call,
        "x": x,
        "y": y,
        "x_block_stride": x.strides[0],
        "y_block_stride": y.strides[0],
        "unit_count": unit_count,
    }
    site.step(LINES, args, blocks * -(-count // unit_count), x.size / lanes * cycles_per_vector)
