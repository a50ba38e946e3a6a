"""Layers with 90% of their weights zero. The peers get the same weights, in f32."""

from functools import partial

import pykernels as pk
from tools.benchmark.case import Case, Contest, OnnxNode, noise, operator_contest

SPARSITY = 0.9


def linear(
    m: int, k: int, n: int, threads: int, block: tuple[int, int] = (1, 1), weights: str | None = None
) -> Contest:
    weight = pk.prune(noise(n, k), SPARSITY, block)
    node, layer = OnnxNode("Gemm", {"transB": 1}, [weight]), pk.Linear(weight, weights=weights)
    return operator_contest(threads, [noise(m, k)], layer, numpy=lambda x: x @ weight.T, onnx=node)


def pointwise(side: int, inputs: int, outputs: int, threads: int) -> Contest:
    weight = pk.prune(noise(outputs, 1, 1, inputs), SPARSITY)
    node, layer = OnnxNode("Conv", {}, [weight.transpose(0, 3, 1, 2)]), pk.Conv2d(weight, layout="nchw")
    return operator_contest(threads, [noise(1, inputs, side, side)], layer, onnx=node)


LINEAR_SIZES = {"small": (16, 256, 256), "large": (128, 768, 3072), "awkward": (77, 1001, 515)}
POINTWISE_SIZES = {"small": (7, 160, 320), "large": (28, 512, 512), "awkward": (19, 203, 131)}
CASES = [
    *(Case(f"sparse/linear_{name}", partial(linear, *sizes)) for name, sizes in LINEAR_SIZES.items()),
    *(
        Case(f"sparse/pointwise_{name}", partial(pointwise, *sizes))
        for name, sizes in POINTWISE_SIZES.items()
    ),
    *(
        Case(
            f"sparse/int8_{rows}x{columns}_{name}",
            partial(linear, *sizes, block=(rows, columns), weights="int8"),
            0.02,
        )
        for rows, columns in ((1, 4), (8, 1))
        for name, sizes in LINEAR_SIZES.items()
    ),
]
