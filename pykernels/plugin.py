"""All that a plugin needs. docs/plugins.md shows each part in use."""

from pykernels.errors import ArgumentError
from pykernels.graph.algorithms import Algorithm
from pykernels.graph.device import Contest, Device, Timer, TunableDevice, tuned_settings
from pykernels.graph.importing import Imported, Importer, ImportRule, Source, TensorInfo
from pykernels.graph.ir import Graph, Node, Value, apply, constant
from pykernels.graph.op import Op, Spec
from pykernels.graph.options import Options
from pykernels.graph.regions import Region, plan_regions
from pykernels.graph.rewriting import Editor, Stage, rewrite
from pykernels.graph.site import Builder, NodeRecord, Site
from pykernels.graph.traced_programs import operator_cache
from pykernels.importers.deferral import contents_of, dtype_of, rank_of, shape_of
from pykernels.native.cpu import Cpu
from pykernels.native.library import Library
from pykernels.ops.window.geometry import Axis
from pykernels.plan.schedule import Schedule
from pykernels.plan.tensor import Tensor
from pykernels.registry.hooks import Register, collect, hookimpl
from pykernels.registry.kernels import Contract, Kernel, kernels_of
from pykernels.registry.plugins import use_plugin
from pykernels.registry.selection import Declined

__all__ = [
    "Algorithm",
    "Axis",
    "Builder",
    "Contest",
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
    "NodeRecord",
    "Op",
    "Options",
    "Region",
    "Register",
    "Schedule",
    "Site",
    "Source",
    "Spec",
    "Stage",
    "Tensor",
    "TensorInfo",
    "Timer",
    "TunableDevice",
    "Value",
    "apply",
    "built_in_op",
    "constant",
    "contents_of",
    "dtype_of",
    "hookimpl",
    "kernels_of",
    "operator_cache",
    "plan_regions",
    "rank_of",
    "rewrite",
    "shape_of",
    "tuned_settings",
    "use_plugin",
]


def built_in_op(name: str) -> type[Op]:
    """A built-in operator's class, such as "Conv", to write an algorithm or a rewrite for."""
    ops: dict[str, type[Op]] = {op.name: op for op in collect("pykernels.ops", Op)}
    if name not in ops:
        raise ArgumentError(f"the operator name is {name!r}; expected one of {', '.join(sorted(ops))}")
    return ops[name]
