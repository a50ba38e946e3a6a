"""What an operator can apply to its output before it leaves the cache."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from pykernels.errors import ArgumentError
from pykernels.ir import Op, Value, apply, clamp_range, flavor
from pykernels.lowering import Site
from pykernels.native.memory import Array, DType
from pykernels.ops.unary.definitions import DEFINITIONS
from pykernels.ops.unary.op import Unary
from pykernels.plan import Fields

CLAMPS = {"relu": (0.0, math.inf), "relu6": (0.0, 6.0)}
ACTIVATIONS = [name for name, entry in DEFINITIONS.items() if "f" in entry.kinds and not entry.is_test]


class Epilogue(NamedTuple):
    """A clamp, which kernels apply in registers, then any unary operator, then a scalar affine map."""

    low: float = -math.inf
    high: float = math.inf
    activation: Unary | None = None
    affine: Unary | None = None  # only after an activation, whose kernel applies it

    @classmethod
    def parse(cls, activation: Any, what: str, clamp_only: bool = False) -> "Epilogue":
        """From None, a name, or a (low, high) pair."""
        if activation is None:
            return cls()
        if isinstance(activation, tuple | list) and len(activation) == 2:
            return cls(*clamp_range(activation[0], activation[1], what))
        plain = [] if clamp_only else ACTIVATIONS
        if not isinstance(activation, str) or activation not in (*CLAMPS, *plain):
            names = ", ".join([*CLAMPS, *plain])
            raise ArgumentError(
                f"{what}: activation is {activation!r}; expected (low, high) or one of {names}"
            )
        return cls(*CLAMPS[activation]) if activation in CLAMPS else cls(activation=Unary(activation))

    def then(self, op: Unary, clamp_only: bool = False) -> "Epilogue | None":
        """This followed by `op` on floats, or None if one epilogue cannot do both."""
        if op.is_clamp and not self.activation:
            low, high = (min(max(bound, op.params[0]), op.params[1]) for bound in self[:2])
            return Epilogue(low, high)
        # Beside a product, exp would flush the subnormals that it makes of ordinary inputs.
        if clamp_only or op.function not in ACTIVATIONS or op.function == "exp":
            return None
        if not self.activation:
            return self._replace(activation=op)
        return self._replace(affine=op) if op.function == "affine" and not self.affine else None

    def unary_ops(self) -> list[Unary]:
        """The same work as separate operators."""
        clamp = None if self[:2] == (-math.inf, math.inf) else Unary("clamp", self[:2])
        return [op for op in (clamp, self.activation, self.affine) if op]

    def applied_to(self, y: Value) -> Value:
        """`y` after this work, as separate nodes."""
        for op in self.unary_ops():
            y = apply(op, y)
        return y

    def reference(self, y: Array) -> Array:
        for op in self.unary_ops():
            y = np.asarray(op.reference(y))
        return y

    def activation_args(self, site: Site, dtype: DType) -> Fields | None:
        """The fields of a pk_activation."""
        if self.activation is None:
            return None
        kernel = site.kernel(f"unary.{self.activation.function}_{flavor(dtype)}")
        return {"kernel": kernel, "params": self.activation.kernel_params(self.affine)}


@dataclass(frozen=True)
class WithEpilogue(Op):
    """An operator into which a following clamp is fused, and any unary operator if `takes_activation`."""

    takes_activation: ClassVar[bool] = True
    epilogue: Epilogue = field(default=Epilogue(), kw_only=True)

    def with_epilogue(self, epilogue: Epilogue) -> "WithEpilogue":
        return replace(self, epilogue=epilogue)
