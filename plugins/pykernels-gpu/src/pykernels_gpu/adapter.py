"""The process's one GPU, through wgpu: its description, pipelines and buffers."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

import pykernels as pk
from pykernels_gpu.families import Gpu, family_of
from pykernels_gpu.tensors import DTYPES, Storage

MAX_CACHED_PIPELINES = 1024
MAX_BUFFER_BYTES = 1 << 30  # so that every index fits an i32

SUBGROUP_PROBE = """
@group(0) @binding(0) var<storage, read_write> result: u32;
@compute @workgroup_size(64) fn main(@builtin(subgroup_size) size: u32) { result = size; }
"""


class Adapter:
    """Submissions run in order and keep nothing between them, so all plans share their working buffers."""

    def __init__(self) -> None:
        import wgpu  # slow, and plugins load in programs that never use them

        self._wgpu, self.process = wgpu, os.getpid()
        try:
            adapter = wgpu.gpu.request_adapter_sync(power_preference="high-performance")
            features = adapter.features & {"shader-f16", "subgroup"}
            self.device = adapter.request_device_sync(required_features=sorted(features))
        except (RuntimeError, ValueError) as error:
            raise pk.UnsupportedError(
                f"device is 'gpu', but wgpu found no adapter; "
                f"it needs a Vulkan, Metal or Direct3D 12 driver ({error})"
            ) from error
        self.lock = threading.RLock()  # held from an upload until its submission, and while making buffers
        self.pipeline = lru_cache(MAX_CACHED_PIPELINES)(self._compile)
        self._working: WeakValueDictionary[tuple[int, int], Any] = WeakValueDictionary()
        self.gpu = self._describe(adapter.info, features)

    def _describe(self, info: Any, features: set[str]) -> Gpu:
        family, limits = (
            family_of(f"{info['adapter_type']} {info['vendor']} {info['device']}"),
            self.device.limits,
        )
        kind = ", a software adapter that runs on the CPU" if info["adapter_type"] == "CPU" else ""
        return Gpu(
            f"{info['device']} on {info['backend_type']}{kind}",
            family,
            min(self._subgroup_size(), family.subgroup) if "subgroup" in features else 0,
            "shader-f16" in features,
            min(limits["max-storage-buffer-binding-size"], limits["max-buffer-size"], MAX_BUFFER_BYTES),
            limits["max-uniform-buffer-binding-size"],
            limits["max-compute-workgroup-storage-size"],
            min(limits["max-compute-invocations-per-workgroup"], limits["max-compute-workgroup-size-x"]),
            min(limits["max-compute-workgroups-per-dimension"], 65535),
        )

    def _subgroup_size(self) -> int:
        """wgpu does not report it, so a shader is asked."""
        pipeline, buffer = self.pipeline(SUBGROUP_PROBE), self.working_buffer(4, 0)
        encoder = self.encode([(pipeline, self.bind(pipeline, [(buffer, 4)]), (1, 1, 1))])
        self.device.queue.submit([encoder.finish()])
        return int(self.device.queue.read_buffer(buffer).cast("I")[0])

    def _compile(self, source: str) -> Any:
        module = self.device.create_shader_module(code=source)
        return self.device.create_compute_pipeline(
            layout="auto", compute={"module": module, "entry_point": "main"}
        )

    def bind(self, pipeline: Any, buffers: list[tuple[Any, int]]) -> Any:
        entries = [
            {"binding": index, "resource": {"buffer": buffer, "offset": 0, "size": size}}
            for index, (buffer, size) in enumerate(buffers)
        ]
        return self.device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)

    def encode(self, commands: list[tuple[Any, Any, tuple[int, ...]]]) -> Any:
        """A command encoder that holds a pass of (pipeline, bind group, work groups)."""
        encoder = self.device.create_command_encoder()
        compute = encoder.begin_compute_pass()
        for pipeline, bindings, groups in commands:
            compute.set_pipeline(pipeline)
            compute.set_bind_group(0, bindings)
            compute.dispatch_workgroups(*groups)
        compute.end()
        return encoder

    def working_buffer(self, size: int, number: int) -> Any:
        """It lives for as long as any plan holds it."""
        if (buffer := self._working.get((size, number))) is None:
            buffer = self.device.create_buffer(size=size, usage="STORAGE|COPY_SRC|COPY_DST")
            self._working[size, number] = buffer
        return buffer

    def constant_buffer(self, storage: Storage) -> Any:
        if storage.buffer is None:
            assert storage.contents
            with np.errstate(over="ignore"):
                data = np.ascontiguousarray(storage.contents(), DTYPES[storage.scalar])
            usage = "UNIFORM" if storage.is_uniform else "STORAGE"
            storage.buffer = self.device.create_buffer_with_data(data=data, usage=usage)
        return storage.buffer

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Turns wgpu's errors into those of pykernels."""
        if os.getpid() != self.process:
            raise pk.UnsupportedError(
                "the GPU was opened before this process was forked, and drivers do not survive that; "
                "start workers with the spawn method"
            )
        try:
            yield
        except self._wgpu.GPUOutOfMemoryError as error:
            raise pk.OutOfMemoryError(f"{self.gpu.name} is out of memory: {error}") from error
        except self._wgpu.GPUError as error:
            raise pk.PluginError(f"{self.gpu.name} failed: {error}") from error


_opening = threading.Lock()
_open = cache(Adapter)


def open_adapter() -> Adapter:
    with _opening:
        return _open()
