"""Arithmetic on bfloat16 tensors runs in float32, and each node rounds its results."""

from collections.abc import Sequence

from pykernels.importers.building import as_float32, cast
from pykernels.importers.onnx.node import OnnxNode, Rule
from pykernels.ir import Value, as_list

DO_NO_ARITHMETIC = frozenset(
    """BitCast Cast CastLike Concat Dropout Expand Flatten Gather Identity If Loop OneHot Pad Range Reshape
    Scan Shape Size Slice Split Squeeze Transpose Unsqueeze""".split()  # noqa: SIM905
)


def _is_bfloat16(value: Value | None) -> bool:
    return (
        value is not None
        and value.dtype is not None
        and value.dtype.kind == "V"
        and value.dtype.itemsize == 2
    )


def apply_widened(rule: Rule, node: OnnxNode, inputs: Sequence[Value | None]) -> list[Value]:
    if not any(map(_is_bfloat16, inputs)) or node.operator in DO_NO_ARITHMETIC or not node.signature:
        return as_list(rule(node, *inputs))
    results = as_list(rule(node, *(as_float32(x) if x and _is_bfloat16(x) else x for x in inputs)))
    for index, source in enumerate(node.signature.output_types[: len(results)]):
        if (
            isinstance(source, int)
            and source < len(inputs)
            and (like := inputs[source])
            and _is_bfloat16(like)
        ):
            results[index] = cast(results[index], like.dtype)
    return results
