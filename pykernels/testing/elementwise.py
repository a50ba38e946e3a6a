"""The checkers of the unary and binary contracts."""

from collections.abc import Sequence

import numpy as np

from pykernels.native.memory import Array, DType
from pykernels.ops import unary_op
from pykernels.ops.elementwise import binary
from pykernels.registry.kernels import Kernel
from pykernels.testing.harness import assert_close, assert_untouched, call_kernel, float_type, guarded, junk

WIDTHS = (1, 3, 4, 7, 8, 15, 16, 17, 33, 70)


def run_map(kernel: Kernel, inputs: Sequence[Array], dtype: DType, params: Sequence[float] = ()) -> Array:
    """Runs a kernel over matrices, which broadcast."""
    rows, columns = shape = np.broadcast_shapes(*(x.shape for x in inputs))
    y = junk((rows, 1 + columns), dtype)
    blocks = [[x, *np.broadcast_to(x, shape).strides] for x in (y[:, 1:], *inputs)]
    call_kernel(kernel, rows=rows, columns=columns, y=blocks[0], x=blocks[1:], params=list(params))
    assert_untouched(y[:, 0])
    return y[:, 1:]


def check_unary(kernel: Kernel, rng: np.random.Generator) -> None:
    dtype, definition = float_type(kernel), unary_op.DEFINITIONS[kernel.flavor.rpartition("_")[0]]
    params = (-0.5, 1.25)[: len(definition.defaults)]
    for width in WIDTHS:
        x = guarded(rng.normal(size=(3, width)), dtype)
        x[1, -1] = np.nan
        assert_close(
            run_map(kernel, [x], dtype, (*params, 1, 0)), definition.reference(x.astype(float), *params)
        )


def check_binary(kernel: Kernel, rng: np.random.Generator) -> None:
    dtype, reference = float_type(kernel), binary.DEFINITIONS[kernel.flavor.rpartition("_")[0]].reference
    for width in WIDTHS:
        for shapes in (((3, width), (3, width)), ((3, 1), (1, width)), ((3, width), (1, 1))):
            a, b = (guarded(rng.normal(size=shape), dtype) for shape in shapes)
            a[1, -1] = np.nan
            assert_close(
                run_map(kernel, [a, b], dtype, (-1, 2)), np.clip(reference(a.astype(float), b), -1, 2)
            )
