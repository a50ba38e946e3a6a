"""Pooling."""

from pykernels.ops.pooling.functions import (
    argmax_pool1d,
    argmax_pool2d,
    argmax_pool3d,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    global_avg_pool,
    global_max_pool,
    max_pool1d,
    max_pool2d,
    max_pool3d,
    unpool,
)

__all__ = [
    "argmax_pool1d",
    "argmax_pool2d",
    "argmax_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "global_avg_pool",
    "global_max_pool",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "unpool",
]
