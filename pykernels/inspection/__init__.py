"""What `dispatch-inspector` prints, as functions that return plain data."""

from pykernels.inspection.inventory import describe_cpu, describe_kernel, describe_plugins, find_kernels
from pykernels.inspection.limits import measure_limits
from pykernels.inspection.profiling import profile
from pykernels.registry.cpus import named_cpu, named_cpus

__all__ = [
    "describe_cpu",
    "describe_kernel",
    "describe_plugins",
    "find_kernels",
    "measure_limits",
    "named_cpu",
    "named_cpus",
    "profile",
]
