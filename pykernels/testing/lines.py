"""The checkers of the contracts that work along one axis."""

import numpy as np

from pykernels.native.memory import Array
from pykernels.ops.normalization.softmax_op import Softmax
from pykernels.registry.kernels import Kernel
from pykernels.testing.elementwise import WIDTHS
from pykernels.testing.harness import assert_close, call_kernel, float_type, guarded, junk


def run_lines(kernel: Kernel, x: Array, y: Array, scale: float = 1) -> Array:
    (count, length), (x_stride, x_step) = x.shape, x.strides
    call_kernel(
        kernel,
        count=count,
        length=length,
        x=x,
        x_stride=x_stride,
        x_step=x_step,
        y=y,
        y_stride=y.strides[0],
        scale=scale,
    )
    return y


def check_reduce(kernel: Kernel, rng: np.random.Generator) -> None:
    for width in (*WIDTHS, 2000):
        x = guarded(rng.random((5, width)), float_type(kernel))
        for view in (x, x.T):
            assert_close(run_lines(kernel, view, junk(view.shape[:1], x.dtype), 0.5), view.sum(1, float) / 2)


def check_softmax(kernel: Kernel, rng: np.random.Generator) -> None:
    for width in WIDTHS:
        x = guarded(rng.normal(size=(3, width)) * 3, float_type(kernel))
        x[1, -1] = np.nan
        assert_close(run_lines(kernel, x, junk(x.shape, x.dtype)), Softmax().reference(x.astype(float)))
