"""A GPU device for pykernels. It generates WGSL, and runs it through wgpu."""

from pykernels.plugin import Register, hookimpl
from pykernels_gpu.device import GpuDevice, GpuRegion

pykernels_api_version = 1


@hookimpl
def register_devices(register: Register) -> None:
    register(GpuDevice())


@hookimpl
def register_operators(register: Register) -> None:
    register(GpuRegion)
