"""What an operator is."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from pykernels.native.memory import Array, DType
from pykernels.plan.tensor import Shape
from pykernels.registry.selection import Declined


class ValueNeeded(Exception):
    """An operator's shapes depend on the contents of `spec`, which planning does not know yet."""

    def __init__(self, spec: "Spec") -> None:
        self.spec = spec

    @classmethod
    def of_running(cls) -> "ValueNeeded":
        """No input will do: the node itself must run before its shapes are known."""
        return cls(Spec((), np.dtype(bool)))


class Spec(NamedTuple):
    """A tensor's shape and type, and its contents where planning knows them."""

    shape: Shape
    dtype: DType
    data: Array | None = None

    @classmethod
    def of(cls, array: Array) -> "Spec":
        return cls(array.shape, array.dtype, array)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def value(self) -> Array:
        """The contents. If a graph input decides them, plans are made and cached per value of that input."""
        if self.data is None:
            raise ValueNeeded(self)
        return self.data


class Op:
    """An operator with its attributes. Subclasses are frozen dataclasses.

    The methods take one argument per input, with None for an absent one. Those that give outputs give
    one, or a sequence of `output_count`.
    """

    name: ClassVar[str]
    foldable: ClassVar[bool] = True  # whether constant inputs are computed away when the graph is optimized

    def __init_subclass__(cls) -> None:
        cls.name = cls.__name__

    @property
    def label(self) -> str:
        """What errors and `explain` call it."""
        return self.name

    @property
    def output_count(self) -> int:
        return 1

    @property
    def why_not_native(self) -> str | None:
        """Set if no shape or type has a native form, so that loading can tell without planning."""
        return None

    @property
    def keeps_float64(self) -> bool:
        """Whether a call keeps float64 operands as they are. Otherwise it converts them to float32."""
        return False

    def infer(self, *args: Any, **kwargs: Any) -> Any:
        """(*Spec) -> Spec. Checks the inputs: nothing after this may find them invalid."""
        raise NotImplementedError

    def reference(self, *args: Any, **kwargs: Any) -> Any:
        """(*ndarray) -> ndarray. The definition, in NumPy. It folds constants, and stands in for `lower`."""
        raise NotImplementedError

    def lower(self, *args: Any, **kwargs: Any) -> Any:
        """(Site, *Tensor) -> Tensor. Adds native steps, or returns a view. Used if no `Algorithm` applies."""
        raise Declined("it has no native form")

    def expand(self, *args: Any, **kwargs: Any) -> Any:
        """(*Value) -> Value. Spells the operator out in other nodes once shapes are known, or gives None."""
        return None

    def placements(self, *args: Any, **kwargs: Any) -> Sequence[tuple[slice, ...] | None]:
        """(*Spec). Where each input lies, unchanged, in the output. Its producer may write it there."""
        return ()


def as_list(result: Any) -> list[Any]:
    """An Op method's result, which is one output or several, as a list."""
    return list(result) if type(result) in (list, tuple) else [result]


def run_reference(op: Op, arrays: Sequence[Array | None]) -> list[Array]:
    with np.errstate(all="ignore"):
        return [np.asarray(result) for result in as_list(op.reference(*arrays))]
