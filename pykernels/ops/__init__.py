"""The built-in plugin of kernels and operators. It registers whatever its modules define."""

from pykernels.graph.algorithms import Algorithm
from pykernels.graph.op import Op
from pykernels.native.library import core
from pykernels.registry.hooks import Register, collect, hookimpl
from pykernels.registry.kernels import Contract, kernels_of


@hookimpl
def register_kernels(register: Register) -> None:
    register(*collect(__name__, Contract), *kernels_of(core))


@hookimpl
def register_operators(register: Register) -> None:
    register(*collect(__name__, Op), *collect(__name__, Algorithm))
