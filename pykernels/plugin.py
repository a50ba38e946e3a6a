"""All that a plugin needs. docs/plugins.md shows each part in use."""

from pykernels.errors import ArgumentError
from pykernels.graph.algorithms import Algorithm
from pykernels.graph.device import Device
from pykernels.graph.importing import Imported, Importer, ImportRule, Source, TensorInfo
from pykernels.graph.ir import Graph, Node, Value, apply, constant
from pykernels.graph.op import Op, Spec
from pykernels.graph.rewriting import Editor, Stage, rewrite
from pykernels.graph.site import Site
from pykernels.graph.traced_programs import operator_cache
from pykernels.importers.deferral import contents_of, dtype_of, rank_of, shape_of
from pykernels.native.cpu import Cpu
from pykernels.native.library import Library
from pykernels.plan.tensor import Tensor
from pykernels.registry.hooks import Register, collect, hookimpl
from pykernels.registry.kernels import Contract, Kernel, kernels_of
from pykernels.registry.plugins import use_plugin
from pykernels.registry.selection import Declined

__all__ = [
    "Algorithm",
    "Contract",
    "Cpu",
    "Declined",
    "Device",
    "Editor",
    "Graph",
    "ImportRule",
    "Imported",
    "Importer",
    "Kernel",
    "Library",
    "Node",
    "Op",
    "Register",
    "Site",
    "Source",
    "Spec",
    "Stage",
    "Tensor",
    "TensorInfo",
    "Value",
    "apply",
    "built_in_op",
    "constant",
    "contents_of",
    "dtype_of",
    "hookimpl",
    "kernels_of",
    "operator_cache",
    "rank_of",
    "rewrite",
    "shape_of",
    "use_plugin",
]


def built_in_op(name: str) -> type[Op]:
    """A built-in operator's class, such as "Conv", to write an algorithm or a rewrite for."""
    ops: dict[str, type[Op]] = {op.name: op for op in collect("pykernels.ops", Op)}
    if name not in ops:
        raise ArgumentError(f"the operator name is {name!r}; expected one of {', '.join(sorted(ops))}")
    return ops[name]
