"""Large products, against the arithmetic peak."""

from functools import partial

import pykernels as pk
from tools.benchmark.case import Case, Contest, OnnxNode, noise, operator_contest


def linear(m: int, k: int, n: int, threads: int) -> Contest:
    weight = noise(n, k)
    node = OnnxNode("Gemm", {"transB": 1}, [weight])
    return operator_contest(threads, [noise(m, k)], pk.Linear(weight), onnx=node, operations=2 * m * k * n)


CASES = [Case(f"gemm/f32_{side}_large", partial(linear, side, side, side)) for side in (512, 1024, 2048)]
