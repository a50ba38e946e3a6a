"""Makes weights sparse."""

from math import prod
from typing import Any

import numpy as np

from pykernels.errors import ArgumentError
from pykernels.ir import as_weight, real_number, whole_numbers, working_dtype
from pykernels.native.memory import Array


def prune(weight: Any, sparsity: float, block: Any = 1) -> Array:
    """A copy of `weight`, of shape [O, ...], with the fraction `sparsity` of least magnitude set to zero.

    `block` is how many neighbouring output channels are kept or dropped together, or a pair (outputs,
    inputs). Blocks are ranked by their mean square. Those at the edges may be smaller.
    """
    array, fraction = as_weight(weight, "prune: weight"), real_number(sparsity, "prune: sparsity")
    sizes = whole_numbers(block, "prune: block", 1)
    if not 0 <= fraction <= 1:
        raise ArgumentError(f"prune: sparsity is {sparsity}; expected 0 to 1")
    if len(sizes) not in (1, 2):
        raise ArgumentError(f"prune: block is {block!r}; expected a number or (outputs, inputs)")
    if array.ndim < 2:
        raise ArgumentError(f"prune: weight has shape {array.shape}; expected [O, ..., I]")
    matrix = array.astype(working_dtype(array.dtype), order="C").reshape(len(array), prod(array.shape[1:]))
    rows, columns = (np.arange(n) // size for n, size in zip(matrix.shape, (*sizes, 1), strict=False))
    numbers = rows[:, None] * (columns.max(initial=0) + 1) + columns
    energy = np.bincount(numbers.ravel(), np.square(matrix, dtype=float).ravel())
    power = energy / np.bincount(numbers.ravel())
    dropped = np.zeros(len(power), bool)
    dropped[np.argsort(power, kind="stable")[: round(fraction * len(power))]] = True
    matrix[dropped[numbers]] = 0
    return matrix.reshape(array.shape)
