"""Dynamic quantization as ONNX spells it: quantize, multiply the codes, scale, and add the bias."""

import numpy as np

from pykernels.ir import F32, Editor, Node, Stage, Value, apply, constant, rewrite
from pykernels.lowering import Cast
from pykernels.native.memory import Array
from pykernels.ops.elementwise.binary import Binary
from pykernels.ops.gemm.op import Weighted, WeightOnlyProduct
from pykernels.ops.integer_product.op import IntegerProduct
from pykernels.ops.linear.matmul_op import MatMul
from pykernels.ops.linear.op import Linear
from pykernels.ops.unary.epilogue import Epilogue
from pykernels.ops.unary.op import Unary
from pykernels.quantization import DynamicQuantize
from pykernels.rewrites.dynamic import dynamic_form
from pykernels.rewrites.patterns import either_way

MULTIPLY = Binary("multiply")


def _factor(product: Value | None, scale: Value) -> Array | None:
    """The constant that `scale` was multiplied by to give `product`."""
    if product is scale:
        return np.ones((), F32)
    if not (product and product.producer and scale in product.producer.inputs):
        return None
    op, others = product.op, [value for value in product.producer.inputs if value is not scale]
    if isinstance(op, Unary) and op.function == "affine" and op.params[1] == 0:
        return np.array(op.params[0], F32)
    return others[0].data if op == MULTIPLY and others and others[0] else None


def _is_per_channel(parameter: Array, channel_axis: int) -> bool:
    """Whether it broadcasts over a product's output, and varies along no other axis than the channels."""
    return (
        parameter.ndim == 0
        or (parameter.ndim <= -channel_axis and parameter.size == 1)
        or (parameter.ndim == -channel_axis and parameter.size == len(parameter))
    )


def _fused(converted: Value | None, scales: Value | None) -> Value | None:
    if not (converted and converted.producer and converted.op == Cast(F32)):
        return None
    (sums,) = converted.producer.inputs
    if not (sums and sums.producer and isinstance(product := sums.op, IntegerProduct)):
        return None
    codes, weight, zero_point, weight_zero = sums.producer.inputs
    if not (codes and codes.producer and codes.op == DynamicQuantize(0) and weight):
        return None
    quantizer, op, matrix = codes.producer, product.op, weight.data
    scale, weight_zeros = _factor(scales, quantizer.outputs[1]), weight_zero.data if weight_zero else None
    if [codes, zero_point] != quantizer.outputs[::2] or scale is None or matrix is None:
        return None
    if op == MatMul() and matrix.ndim == 2:
        op, matrix = Linear(), matrix.T
    if not isinstance(op, Weighted) or not _is_per_channel(scale, op.channel_axis):
        return None
    if weight_zero and (weight_zeros is None or weight_zeros.ndim > 1):
        return None
    form = dynamic_form(op, matrix, scale, weight_zeros, per_tensor=True)
    return form and apply(form[0], quantizer.inputs[0], form[1], None, None)


@rewrite(Stage.RECOVER, Binary)
def recover_dynamic_product(editor: Editor, node: Node) -> Value | None:
    if node.op != MULTIPLY:
        return None
    first, second = node.inputs
    return _fused(first, second) or _fused(second, first)


@rewrite(Stage.SIMPLIFY, Binary, priority=10)
def fold_bias_after_codes(editor: Editor, node: Node) -> Value | None:
    for y, shift in either_way(node.outputs[0], "add"):
        if not (y.producer and isinstance(op := y.op, WeightOnlyProduct) and shift.data is not None):
            continue
        x, weight, *rest = y.producer.inputs
        is_bare = op.epilogue == Epilogue() and not any(rest) and editor.is_private(y)
        assert weight
        assert weight.spec
        along_channels = (weight.spec.shape[0], *[1] * (-1 - op.channel_axis))
        shapes = [along_channels] if isinstance(op.op, Linear) else [along_channels, (1, *along_channels)]
        if is_bare and shift.data.shape in shapes:
            return apply(op, x, weight, constant(shift.data.reshape(-1)), None)
    return None
