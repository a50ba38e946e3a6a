"""The public data-movement functions."""

from typing import Any

from pykernels.graph.traced_programs import operator_cache
from pykernels.ops.checks import whole_numbers
from pykernels.ops.movement.views import Reshape, Transpose


@operator_cache
def _transpose(perm: Any) -> Transpose:
    return Transpose(None if perm is None else whole_numbers(perm, "transpose: perm"))


@operator_cache
def _reshape(shape: Any) -> Reshape:
    return Reshape(whole_numbers(shape, "reshape: shape", -1))


def transpose(x: Any, perm: Any = None, *, out: Any = None) -> Any:
    return _transpose(perm)(x, out=out)


def reshape(x: Any, shape: Any, *, out: Any = None) -> Any:
    return _reshape(shape)(x, out=out)
