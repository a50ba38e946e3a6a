"""Stand-ins for arrays that record the operators applied to them."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NoReturn, TypeVar

from pykernels.errors import DTypeError, UnsupportedError
from pykernels.graph.arrays import as_array, converted, working_dtype
from pykernels.graph.ir import Node, Value, constant
from pykernels.graph.op import Op, Spec, ValueNeeded
from pykernels.graph.program import Program, find_override
from pykernels.graph.shapes import infer
from pykernels.native.memory import DType
from pykernels.plan.tensor import Shape

Function = TypeVar("Function", bound=Callable[..., Any])


class Traced:
    """A value inside a function under `pk.compile`. Operator families add its methods."""

    __slots__ = ("spec", "value")
    __array_priority__ = 100  # makes `array + traced` come here
    shape_reads = 0  # a trace during which this stands still is good for other shapes too

    def __init__(self, value: Value, spec: Spec) -> None:
        self.value, self.spec = value, spec

    @classmethod
    def constant(cls, data: Any, what: str = "a constant", dtype: DType | None = None) -> "Traced":
        """Takes its own copy of `data`."""
        array = as_array(data, what)
        value = constant(converted(array, dtype or working_dtype(array.dtype), copy=True))
        assert value.spec
        return cls(value, value.spec)

    @property
    def shape(self) -> Shape:
        Traced.shape_reads += self.spec.data is None
        return self.spec.shape

    @property
    def ndim(self) -> int:
        return self.spec.ndim

    @property
    def dtype(self) -> DType:
        return self.spec.dtype

    @property
    def size(self) -> int:
        return prod(self.shape)

    def __pos__(self) -> "Traced":
        return self

    def __len__(self) -> int:
        if not self.ndim:
            raise DTypeError(f"{self!r} has rank 0, and so no length")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"Traced({self.dtype.name}{list(self.spec.shape)})"

    def __pykernels_call__(self, program: Program, inputs: Sequence[Any], out: Any) -> Any:
        if take_over := find_override("call", *(x for x in inputs if not isinstance(x, Traced))):
            return take_over(program, inputs, out)
        if out is not None:
            raise DTypeError("out= cannot be used while tracing; pass it to the compiled function")
        return program.record(*inputs)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(
            f"{self!r} has no contents while pk.compile traces, so NumPy functions and Python conditions "
            "cannot read or write it; use pykernels operators"
        )

    __array__ = __bool__ = __float__ = __int__ = __index__ = __setitem__ = _refuse


def traced_method(*names: str) -> Callable[[Function], Function]:
    """Makes a function a method of Traced, under each of `names`."""

    def attach(function: Function) -> Function:
        for name in names:
            setattr(Traced, name, function)
        return function

    return attach


def record(op: Op, *inputs: Any) -> Any:
    """Adds a node, and returns its traced output or a tuple of them. Untraced inputs become constants."""
    traced = [x if x is None or isinstance(x, Traced) else Traced.constant(x) for x in inputs]
    node = Node(op, [None if x is None else x.value for x in traced])
    try:
        specs = infer(node, [None if x is None else x.spec for x in traced])
    except ValueNeeded:
        raise UnsupportedError(
            f"{op.label}: its output shape depends on a traced value; pass a constant"
        ) from None
    for value, spec in zip(node.outputs, specs, strict=True):
        value.dtype, value.rank = spec.dtype, spec.ndim
    outputs = tuple(map(Traced, node.outputs, specs))
    return outputs[0] if len(outputs) == 1 else outputs
