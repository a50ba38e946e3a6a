"""Evaluates a graph with NumPy alone, as the standard that native results are held to."""

from collections.abc import Sequence

from pykernels.ir.checks import widened
from pykernels.ir.graph import Graph, Value
from pykernels.ir.op import Spec, run_reference
from pykernels.ir.shapes import specialize
from pykernels.native.memory import Array


def evaluate(graph: Graph, arrays: Sequence[Array]) -> list[Array]:
    """Floats are widened to float64, and stay so."""
    graph = specialize(graph, [Spec(array.shape, array.dtype) for array in arrays])
    known = dict(zip(graph.inputs, arrays, strict=True))

    def read(value: Value) -> Array:
        return widened(known[value] if value.data is None else value.data)

    for node in graph.nodes():
        results = run_reference(node.op, [read(value) if value else None for value in node.inputs])
        known.update(zip(node.outputs, results, strict=True))
    return [read(value) for value in graph.outputs]
