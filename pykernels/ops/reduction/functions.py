"""The public reductions."""

from typing import Any

from pykernels.graph.traced_programs import operator_cache
from pykernels.ops.checks import whole_numbers
from pykernels.ops.reduction.op import Reduce


@operator_cache
def _reduce(function: str, axis: Any, keepdims: bool) -> Reduce:
    return Reduce(
        function, None if axis is None else whole_numbers(axis, f"{function}: axis"), bool(keepdims)
    )


def mean(x: Any, axis: Any = None, *, keepdims: bool = False, out: Any = None) -> Any:
    return _reduce("mean", axis, keepdims)(x, out=out)
