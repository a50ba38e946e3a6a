"""Tensors on the device. Their memory does not exist until the first run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]

DTYPES = {"f32": "float32", "f16": "float16", "i32": "int32"}


def ceil_div(size: int, step: int) -> int:
    return -(-size // step)


def slices(channels: int) -> int:
    return ceil_div(channels, 4)


def padded(array: Array, axis: int, multiple: int) -> Array:
    amounts = [(0, 0)] * array.ndim
    amounts[axis] = (0, -array.shape[axis] % multiple)
    return np.pad(array, amounts) if amounts[axis][1] else array


def dense_strides(shape: Sequence[int], order: Sequence[int]) -> Shape:
    """In elements. `order` lists the axes from the slowest in memory to the fastest."""
    return tuple(prod(shape[later] for later in order[order.index(axis) + 1 :]) for axis in range(len(shape)))


@dataclass(eq=False)
class Storage:
    """An array that shaders bind. A constant has `contents`, and keeps its `buffer` once uploaded."""

    count: int
    scalar: str = "f32"
    lanes: int = 4
    contents: Callable[[], Array] | None = None
    is_uniform: bool = False
    buffer: Any = None

    @classmethod
    def of(cls, array: Array, scalar: str = "f32") -> "Storage":
        return cls(array.size, scalar, 1, lambda: array)

    @property
    def element(self) -> str:
        return f"vec4<{self.scalar}>" if self.lanes == 4 else self.scalar

    @property
    def nbytes(self) -> int:
        return self.count * self.lanes * np.dtype(DTYPES[self.scalar]).itemsize


@dataclass(frozen=True)
class View:
    """With a `channel` axis, elements are slices of four channels, and lanes past the last channel are 0.

    Without one they are single floats, as the host sends and takes them.
    """

    storage: Storage
    shape: Shape
    strides: Shape  # in elements; along the channel axis, from slice to slice
    channel: int | None = None
    offset: int = 0

    @classmethod
    def sliced(cls, shape: Shape, channel: int, scalar: str) -> "View":
        """New memory that holds each slice as a plane of pixels."""
        sizes = in_slices(shape, channel)
        order = [channel, *(axis for axis in range(len(shape)) if axis != channel)]
        return cls(Storage(prod(sizes), scalar), shape, dense_strides(sizes, order), channel)

    @classmethod
    def plain(cls, storage: Storage, shape: Shape, offset: int = 0, order: Sequence[int] = ()) -> "View":
        return cls(storage, shape, dense_strides(shape, order or range(len(shape))), None, offset)

    @property
    def fastest_axis(self) -> int:
        """The axis that is cheapest to read four at a time."""
        if self.channel is not None:
            return self.channel
        return min(
            reversed(range(len(self.shape))), key=lambda axis: (self.shape[axis] == 1, self.strides[axis])
        )

    def is_sliced(self, channel: int) -> bool:
        """Whether it lies as `sliced` would lay it."""
        pairs = zip(self.strides, View.sliced(self.shape, channel, "f32").strides, strict=True)
        return self.channel == channel and all(
            size == 1 or mine == usual
            for size, (mine, usual) in zip(in_slices(self.shape, channel), pairs, strict=True)
        )

    def transposed(self, axes: Sequence[int]) -> "View":
        return replace(
            self,
            shape=tuple(self.shape[axis] for axis in axes),
            strides=tuple(self.strides[axis] for axis in axes),
            channel=None if self.channel is None else axes.index(self.channel),
        )

    def with_rank(self, rank: int) -> "View":
        """With leading axes of 1, as in broadcasting."""
        extra = rank - len(self.shape)
        channel = None if self.channel is None else self.channel + extra
        return replace(
            self, shape=(1,) * extra + self.shape, strides=(0,) * extra + self.strides, channel=channel
        )

    def reshaped(self, shape: Shape) -> "View | None":
        """The same memory, if the new shape leaves the channels an axis of their own."""
        if self.channel is None or not self.is_sliced(self.channel):
            return None
        place = prod(self.shape[: self.channel]), self.shape[self.channel]
        axes = [axis for axis, size in enumerate(shape) if (prod(shape[:axis]), size) == place]
        return replace(View.sliced(shape, axes[-1], "f32"), storage=self.storage) if axes else None


def in_slices(shape: Shape, channel: int) -> Shape:
    return tuple(slices(size) if axis == channel else size for axis, size in enumerate(shape))
