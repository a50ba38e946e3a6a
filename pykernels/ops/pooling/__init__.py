"""Pooling."""

from pykernels.ops.pooling.functions import avg_pool2d, global_avg_pool, max_pool2d

__all__ = ["avg_pool2d", "global_avg_pool", "max_pool2d"]
