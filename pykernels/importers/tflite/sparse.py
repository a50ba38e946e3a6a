"""Expands TFLite's sparse tensors. Planning finds the zeros again, as it does in any dense weights."""

from math import prod
from typing import Any

import numpy as np
import tflite

from pykernels.errors import ModelError
from pykernels.native.memory import Array, check_fits
from pykernels.plan import Shape

INDEX_VECTORS = {1: tflite.Int32Vector, 2: tflite.Uint16Vector, 3: tflite.Uint8Vector}


def _indices(kind: int, table: Any) -> Array:
    vector = INDEX_VECTORS[kind]()
    vector.Init(table.Bytes, table.Pos)
    return np.array(vector.ValuesAsNumpy(), np.int64, ndmin=1)


def _walk(sparsity: Any, shape: Shape) -> list[tuple[Any, int, int]]:
    """Each level of storage, outermost first, with its size and its stride in the dense tensor.

    A blocked axis makes two levels: one over its blocks, and one within a block.
    """
    order = [sparsity.TraversalOrder(i) for i in range(sparsity.TraversalOrderLength())]
    blocked = [sparsity.BlockMap(i) for i in range(sparsity.BlockMapLength())]
    if sorted(order) != list(range(len(shape) + len(blocked))) or sparsity.DimMetadataLength() != len(order):
        raise ModelError(f"its sparse traversal order is {order}, which does not fit the shape {shape}")
    levels = {axis: sparsity.DimMetadata(i) for i, axis in enumerate(order)}
    sizes, strides = list(shape), [prod(shape[axis + 1 :]) for axis in range(len(shape))]
    for inner, axis in enumerate(blocked, len(shape)):
        block = levels[inner].DenseSize()
        if not 0 <= axis < len(shape) or block < 1 or sizes[axis] % block:
            raise ModelError(f"its sparse blocks of {block} along axis {axis} do not fit the shape {shape}")
        sizes.append(block)
        strides.append(strides[axis])
        sizes[axis] //= block
        strides[axis] *= block
    return [(levels[axis], sizes[axis], strides[axis]) for axis in order]


def stored_positions(sparsity: Any, shape: Shape) -> Array:
    """Where each stored value lies in the flattened dense tensor."""
    positions = np.zeros(1, np.int64)
    for level, size, stride in _walk(sparsity, shape):
        if level.Format() == tflite.DimensionType.DENSE:
            check_fits(positions.nbytes * size, "its index")
            positions = (positions[:, None] + np.arange(size) * stride).ravel()
            continue
        counts = np.diff(_indices(level.ArraySegmentsType(), level.ArraySegments()))
        indices = _indices(level.ArrayIndicesType(), level.ArrayIndices())
        if len(counts) != len(positions) or (counts < 0).any() or counts.sum() != len(indices):
            raise ModelError("its sparse segments do not match its indices")
        if outside := indices[(indices < 0) | (indices >= size)].tolist():
            raise ModelError(f"it has the sparse index {outside[0]}; expected 0 to {size - 1}")
        positions = positions.repeat(counts) + indices * stride
    return positions
