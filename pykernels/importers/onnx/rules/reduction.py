"""Reductions, scans and softmax."""

import math

from pykernels.importers.building import (
    binary,
    cast,
    distinct_axes,
    like,
    positions,
    reshape,
    unary,
    where,
    widened,
)
from pykernels.importers.deferral import dtype_of, integers_of, number_of, rank_of, shape_of
from pykernels.importers.onnx.node import OnnxNode, rule
from pykernels.ir import Value, apply, axis_within
from pykernels.ops.normalization.softmax_op import Softmax
from pykernels.ops.reduction.op import Reduce
from pykernels.ops.reduction.scans import ArgReduce, CumSum
from pykernels.plan import Shape

# The function before, the reduction, and the function after.
REDUCTIONS = {
    "ReduceL1": ("abs", "sum", None),
    "ReduceL2": (None, "sum_squares", "sqrt"),
    "ReduceLogSum": (None, "sum", "log"),
    "ReduceMax": (None, "max", None),
    "ReduceMean": (None, "mean", None),
    "ReduceMin": (None, "min", None),
    "ReduceProd": (None, "prod", None),
    "ReduceSum": (None, "sum", None),
    "ReduceSumSquare": (None, "sum_squares", None),
}


def _axes(node: OnnxNode, x: Value, axes: Value | None) -> Shape | None:
    chosen = distinct_axes(integers_of(axes) if axes else node.get("axes", ()), x)
    otherwise = () if node.get("noop_with_empty_axes") else None
    return chosen or otherwise


@rule(*REDUCTIONS)
def _reduce(node: OnnxNode, x: Value, axes: Value | None = None) -> Value:
    before, function, after = REDUCTIONS[node.operator]
    y = widened(x) if after else x
    op = Reduce(function, _axes(node, x, axes), bool(node["keepdims"]))
    y = apply(op, unary(before, y) if before else y)
    return cast(unary(after, y), dtype_of(x)) if after else y


@rule("ReduceLogSumExp")
def _log_sum_exp(node: OnnxNode, x: Value, axes: Value | None = None) -> Value:
    chosen, keepdims = _axes(node, x, axes), bool(node["keepdims"])
    real = widened(x)
    peak = apply(Reduce("max", chosen, keepdims=True), real)
    peak = where(unary("isinf", peak, 1, 1), like(real, 0), peak)
    total = apply(Reduce("sum", chosen, keepdims), unary("exp", binary("subtract", real, peak)))
    return cast(binary("add", unary("log", total), apply(Reduce("max", chosen, keepdims), peak)), dtype_of(x))


@rule("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(node: OnnxNode, x: Value) -> Value:
    function = "max" if node.operator == "GlobalMaxPool" else "mean"
    return apply(Reduce(function, tuple(range(2, rank_of(x))), keepdims=True), x)


@rule("ArgMax", "ArgMin")
def _arg_reduce(node: OnnxNode, x: Value) -> Value:
    last = bool(node.get("select_last_index"))
    return apply(ArgReduce(node.operator.lower(), node["axis"], bool(node["keepdims"]), last), x)


@rule("CumSum")
def _cumsum(node: OnnxNode, x: Value, axis: Value) -> Value:
    return apply(CumSum(int(number_of(axis)), bool(node["exclusive"]), bool(node["reverse"])), x)


@rule("Softmax", "LogSoftmax", "Hardmax")
def softmax(node: OnnxNode, x: Value) -> Value:
    axis = node["axis"]
    if node.opset >= 13 or axis == -1 or axis == rank_of(x) - 1:
        return _along(node, x, axis, x)
    # Before opset 13, the axis and all after it count as one.
    shape, axis = shape_of(x), axis_within(axis, rank_of(x))
    return reshape(_along(node, reshape(x, *shape[:axis], math.prod(shape[axis:])), axis, x), *shape)


def _along(node: OnnxNode, rows: Value, axis: int, x: Value) -> Value:
    if node.operator != "Hardmax":
        return apply(Softmax(axis, log=node.operator == "LogSoftmax"), rows)
    shape, axis = shape_of(x), axis_within(axis, rank_of(x))
    if 0 in shape:
        return rows
    flat_size = math.prod(shape[axis:])
    places = positions(shape[axis], axis, len(shape)) if rows is x else positions(flat_size, 0, 1)
    return cast(binary("equal", apply(ArgReduce("argmax", axis, keepdims=True), rows), places), dtype_of(x))
