"""Sparse weights as users bring or make them."""

from math import prod
from typing import Any

import numpy as np

from pykernels.errors import ArgumentError
from pykernels.graph.arrays import as_array, working_dtype
from pykernels.native.memory import Array, check_fits
from pykernels.ops.checks import real_number, whole_numbers


def as_weight(weight: Any, what: str) -> Array:
    """Like `as_array`, and also takes SciPy's sparse types, which trust their indices unless asked not to."""
    if not hasattr(weight, "toarray"):
        return as_array(weight, what)
    check_fits(prod(weight.shape) * weight.dtype.itemsize, what)
    try:
        if weight.format == "lil" and list(map(len, weight.rows)) != list(map(len, weight.data)):
            raise ValueError("the rows and the data differ in length")
        checked = weight.tocsr() if weight.format == "lil" else weight.copy()
        if hasattr(checked, "indptr"):
            if (np.diff(checked.indptr) < 0).any():
                raise ValueError("indptr must not decrease")
            checked.check_format(full_check=True)
        dense = checked.toarray()
    except (ValueError, IndexError) as error:
        raise ArgumentError(f"{what} has inconsistent sparse indices: {error}") from None
    return as_array(dense, what)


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
    power = np.bincount(numbers.ravel(), np.square(matrix, dtype=float).ravel()) / np.bincount(
        numbers.ravel()
    )
    dropped = np.zeros(len(power), bool)
    dropped[np.argsort(power, kind="stable")[: round(fraction * len(power))]] = True
    matrix[dropped[numbers]] = 0
    return matrix.reshape(array.shape)
