"""Stand-ins for arrays that record the operators applied to them."""

from collections.abc import Callable, Container, Iterable
from math import prod
from typing import Any, NoReturn, TypeVar

from pykernels.errors import DTypeError, UnsupportedError
from pykernels.ir.arrays import as_array, converted, working_dtype
from pykernels.ir.captures import current_copier
from pykernels.ir.graph import Node, Value, constant
from pykernels.ir.op import Op, Spec, ValueNeeded
from pykernels.ir.open_graphs import with_sizes
from pykernels.ir.open_numbers import OpenNumber, open_number, scalar_of, size_of
from pykernels.ir.shapes import infer
from pykernels.ir.size_tensors import FromSizes
from pykernels.native.memory import DType
from pykernels.plan import Shape, note_origin, symbols_in_use, typical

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
        array, copier = as_array(data, what), current_copier.get()
        array = copier(data, array) if copier else array
        value = constant(converted(array, dtype or array.dtype, copy=not copier))
        assert value.spec
        return cls(value, value.spec)

    @property
    def shape(self) -> Shape:
        Traced.shape_reads += self.spec.data is None
        return tuple(map(open_number, self.spec.shape))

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
        return f"Traced({self.dtype.name}{list(typical(self.spec.shape))})"

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(
            f"{self!r} has no contents while pk.compile traces, so NumPy functions and Python conditions "
            "cannot read or write it; use pykernels operators"
        )

    __array__ = __bool__ = __float__ = __int__ = __index__ = __setitem__ = _refuse


class WeakScalar(Traced):
    """A Python number that a compiled function was given. As in NumPy, it takes the type of an array beside
    it. Of the integer types, it takes only those that it is known to fit."""

    __slots__ = ("fits",)

    def __init__(self, value: Value, spec: Spec, fits: Container[DType] = ()) -> None:
        super().__init__(value, spec)
        self.fits = fits


class Unsized(Traced):
    """It follows from a size that only a run computes. The sizes in its `spec` are just an example."""

    __slots__ = ()

    @property
    def shape(self) -> Shape:
        raise UnsupportedError(
            "the shape of this value depends on computed data, so pk.compile cannot read it; "
            "use -1 in a reshape, and negative indices to count from the end"
        )

    def __repr__(self) -> str:
        return f"Traced({self.dtype.name}[{', '.join('?' * self.ndim)}])"


def kind_of_result(inputs: Iterable[Traced | None]) -> type[Traced]:
    return Unsized if Unsized in map(type, inputs) else Traced


def _staying_weak(operator: Callable[..., Any]) -> Callable[..., Any]:
    """Python's operators on Python's numbers give such numbers."""

    def method(*operands: Any) -> Any:
        y = operator(*operands)
        on_numbers = {WeakScalar, OpenNumber, bool, int, float}.issuperset(map(type, operands))
        is_weak = on_numbers and type(y) is Traced
        return WeakScalar(y.value, y.spec) if is_weak and y.dtype.kind != "b" else y

    return method


def traced_method(*names: str) -> Callable[[Function], Function]:
    """Makes a function a method of Traced, under each of `names`."""

    def attach(function: Function) -> Function:
        for name in names:
            setattr(Traced, name, function)
            if name.startswith("__"):
                setattr(WeakScalar, name, _staying_weak(function))
        return function

    return attach


def as_traced(x: Any) -> Traced:
    return x if isinstance(x, Traced) else Traced.constant(x)


def narrowed(x: Any) -> Traced:
    """`x`, traced or not, as a traced value with float32 in place of float64."""
    if not isinstance(x, Traced):
        return Traced.constant(x, dtype=working_dtype(as_array(x, "a constant").dtype))
    dtype = working_dtype(x.dtype)
    return x if x.dtype == dtype else x.astype(dtype)  # type: ignore[attr-defined]


def traced_number(x: OpenNumber, dtype: DType) -> Traced:
    traced: Traced = record(FromSizes(scalar_of, (x.expression, dtype), (), dtype))
    return traced


def record(op: Op, *inputs: Any) -> Any:
    """Adds a node, and returns its traced output or a tuple of them. Untraced inputs become constants."""
    prepared = as_traced if op.keeps_float64 else narrowed
    traced = [None if x is None else prepared(x) for x in inputs]
    values = [None if x is None else x.value for x in traced]
    node = Node(with_sizes(size_of, op) if symbols_in_use else op, values)
    note_origin(node)
    try:
        specs = infer(node, [None if x is None else x.spec for x in traced])
    except ValueNeeded:
        raise UnsupportedError(
            f"{op.label}: its output shape depends on a traced value; pass a constant"
        ) from None
    note_origin(None)
    for value, spec in zip(node.outputs, specs, strict=True):
        value.dtype, value.rank = spec.dtype, spec.ndim
    outputs = tuple(map(kind_of_result(traced), node.outputs, specs))
    return outputs[0] if len(outputs) == 1 else outputs
