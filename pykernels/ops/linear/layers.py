"""The public linear layer."""

from typing import Any

from pykernels.ops.epilogue import Epilogue
from pykernels.ops.layer import Layer
from pykernels.ops.linear.op import Dense


class Linear(Layer):
    """`x @ weight.T + bias` for x of [..., I] and a weight of [O, I]. For one of [I, O], pass `weight.T`."""

    def __init__(self, weight: Any, bias: Any = None, *, activation: Any = None, **options: Any) -> None:
        super().__init__(Dense(epilogue=Epilogue.parse(activation, "Linear")), weight, "O, I", bias, options)
