"""Runs a recipe: one upload, one submission and one download."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np

import pykernels as pk
from pykernels_gpu.adapter import Adapter, open_adapter
from pykernels_gpu.families import Gpu
from pykernels_gpu.recipe import Recipe
from pykernels_gpu.shaders.writer import Dispatch
from pykernels_gpu.tensors import Array, Storage, View

Place = tuple[int, int]  # a working buffer's size, and its number among those of that size


def check_limits(dispatches: Sequence[Dispatch], gpu: Gpu) -> None:
    for dispatch in dispatches:
        if (size := max(storage.nbytes for storage in dispatch.bindings)) > gpu.max_buffer_bytes:
            raise pk.UnsupportedError(
                f"the {dispatch.name} shader needs a buffer of {size:,} bytes, past the limit of "
                f"{gpu.max_buffer_bytes:,} on {gpu.name}; use a smaller batch, or the CPU"
            )
        if dispatch.iterations > gpu.family.max_iterations:
            raise pk.UnsupportedError(
                f"the {dispatch.name} shader loops {dispatch.iterations:,} times, past the limit of "
                f"{gpu.family.max_iterations:,} on {gpu.name}; use the CPU"
            )


def place_storages(dispatches: Sequence[Dispatch], kept: Sequence[Storage], gpu: Gpu) -> dict[Storage, Place]:
    """Gives a buffer to the next tensor of its size class once its last reader is done.

    `kept` are alive throughout. Sizes are powers of 2, so that plans for other shapes can share the buffers.
    """
    last_use = {storage: index for index, dispatch in enumerate(dispatches) for storage in dispatch.bindings}
    places: dict[Storage, Place] = {}
    taken: defaultdict[int, set[int]] = defaultdict(set)
    for index, storages in enumerate([kept, *(dispatch.bindings for dispatch in dispatches)], -1):
        working = [storage for storage in storages if not storage.contents]
        for storage in working:
            if storage not in places:
                size = min(1 << (storage.nbytes - 1).bit_length(), gpu.max_buffer_bytes)
                places[storage] = size, next(number for number in count() if number not in taken[size])
                taken[size].add(places[storage][1])
        for storage in working:
            if storage not in kept and last_use[storage] == index:
                taken[places[storage][0]].remove(places[storage][1])
    return places


class Commands:
    """Dispatches with their pipelines compiled and their buffers bound."""

    def __init__(self, adapter: Adapter, dispatches: Sequence[Dispatch], kept: Sequence[Storage]) -> None:
        check_limits(dispatches, adapter.gpu)
        with adapter.lock:
            places = place_storages(dispatches, kept, adapter.gpu)
            self.buffers = {storage: adapter.working_buffer(*place) for storage, place in places.items()}
            self.list = []
            for dispatch in dispatches:
                pipeline = adapter.pipeline(dispatch.source)
                buffers = [
                    (self.buffers.get(storage) or adapter.constant_buffer(storage), storage.nbytes)
                    for storage in dispatch.bindings
                ]
                self.list.append((pipeline, adapter.bind(pipeline, buffers), dispatch.groups))


def _window(floats: Array, view: View) -> Array:
    return np.ndarray(
        view.shape, np.float32, floats, 4 * view.offset, [4 * stride for stride in view.strides]
    )


class Runner:
    """A plan's step. It touches the GPU first when it is called, so `explain` needs none."""

    def __init__(self, recipe: Recipe, subgroup: int) -> None:
        """`subgroup` is the width that the shaders count on."""
        self._dispatches, self._inputs, self._outputs = recipe.dispatches, recipe.inputs, recipe.outputs
        self._upload, self._download = recipe.inputs[0].storage, recipe.outputs[0].storage
        self._subgroup, self._needs_f16 = subgroup, recipe.stored == "f16"
        self._commands: Commands | None = None
        self._idle: list[tuple[Array, Any]] = []  # what each concurrent run needs for itself

    def _link(self, adapter: Adapter) -> Commands:
        gpu = adapter.gpu  # which differs from the recipe's, if that was made for a target
        if self._subgroup > gpu.subgroup or (self._needs_f16 and not gpu.has_f16):
            need = f"subgroups of {self._subgroup}" if self._subgroup > gpu.subgroup else "shader-f16"
            raise pk.UnsupportedError(f"the shaders for this target need {need}, which {gpu.name} lacks")
        with adapter.lock:
            self._commands = self._commands or Commands(
                adapter, self._dispatches, [self._upload, self._download]
            )
        return self._commands

    def _take(self, adapter: Adapter) -> tuple[Array, Any]:
        try:
            return self._idle.pop()
        except IndexError:
            readable = adapter.device.create_buffer(size=self._download.nbytes, usage="MAP_READ|COPY_DST")
            return np.empty(self._upload.count, np.float32), readable

    def __call__(self, *arrays: Array) -> None:
        """`arrays` are the inputs, then the outputs."""
        adapter = open_adapter()
        with adapter.in_use():
            commands = self._commands or self._link(adapter)
            staged, readable = self._take(adapter)
            for view, x in zip(self._inputs, arrays, strict=False):
                _window(staged, view)[...] = x
            encoder = adapter.encode(commands.list)
            encoder.copy_buffer_to_buffer(commands.buffers[self._download], 0, readable, 0, readable.size)
            with adapter.lock:
                adapter.device.queue.write_buffer(commands.buffers[self._upload], 0, staged)
                adapter.device.queue.submit([encoder.finish()])
            readable.map_sync("READ_NOSYNC")  # a plain READ would submit again
            results = np.frombuffer(readable.read_mapped(), np.float32)
            readable.unmap()
        self._idle.append((staged, readable))
        with np.errstate(over="ignore"):
            for view, y in zip(self._outputs, arrays[len(self._inputs) :], strict=True):
                y[...] = _window(results, view).reshape(y.shape)
