"""The public linear layer."""

from typing import Any

from pykernels.ops.gemm.layer import Layer
from pykernels.ops.linear import op
from pykernels.ops.unary.epilogue import Epilogue


class Linear(Layer):
    """`x @ weight.T + bias` for x of [..., I] and a weight of [O, I]. For one of [I, O], pass `weight.T`."""

    def __init__(self, weight: Any, bias: Any = None, *, activation: Any = None, **options: Any) -> None:
        epilogue = Epilogue.parse(activation, "Linear")
        super().__init__(op.Linear(epilogue=epilogue), weight, "O, I", bias, options)
