"""The built-in plugin of kernels and operators. It registers whatever its modules define."""

from pykernels.ir import Op
from pykernels.lowering import Algorithm
from pykernels.native.library import core
from pykernels.registry import Contract, Register, collect, hookimpl, kernels_of

PACKAGES = ("pykernels.ir", "pykernels.lowering", "pykernels.quantization", __name__)


@hookimpl
def register_kernels(register: Register) -> None:
    register(*collect(PACKAGES, Contract), *kernels_of(core))


@hookimpl
def register_operators(register: Register) -> None:
    register(*collect(PACKAGES, Op), *collect(PACKAGES, Algorithm))
