"""Dynamic quantization, and weights of few bits."""

import numpy as np

from pykernels.errors import ModelError, UnsupportedError
from pykernels.importers.building import ALL, binary, cast, index, padded, reshape
from pykernels.importers.deferral import contents_of, dtype_of, rank_of
from pykernels.importers.onnx.node import OnnxNode, rule
from pykernels.importers.onnx.rules.windows import conv_parts
from pykernels.ir import F32, Node, Value, apply, constant, whole_number
from pykernels.native.memory import Array, ceil_div
from pykernels.ops.gemm.schemes.lowbit import LowBitProduct
from pykernels.ops.integer_product.op import IntegerProduct
from pykernels.ops.linear.matmul_op import MatMul
from pykernels.ops.linear.op import Linear
from pykernels.quantization import UINT8, Blocks, DynamicQuantize, unpack_codes

# MatMulNBits's accuracy_level is the least precision that its input needs: unset, f32, f16, bf16 or int8.
TERMS_BY_ACCURACY = {0: 3, 1: 3, 2: 2, 3: 2, 4: 1}


@rule("DynamicQuantizeLinear")
def _dynamic_quantize_linear(node: OnnxNode, x: Value) -> list[Value]:
    codes, scale, zero_point = Node(DynamicQuantize(0), [x]).outputs
    codes.rank, scale.rank, zero_point.rank = x.rank, 0, 0
    return [codes, scale, zero_point]


@rule("MatMulInteger")
def _matmul_integer(
    node: OnnxNode, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    if a_zero and rank_of(a_zero) == 1 and rank_of(a) > 1:  # one for each row
        a_zero = reshape(a_zero, -1, 1)
    return apply(IntegerProduct(MatMul()), a, b, a_zero, b_zero)


@rule("ConvInteger")
def _conv_integer(
    node: OnnxNode, x: Value, weight: Value, x_zero: Value | None = None, weight_zero: Value | None = None
) -> Value:
    op, weight = conv_parts(node, weight)
    return apply(IntegerProduct(op), x, weight, x_zero, weight_zero)


@rule("com.microsoft.MatMulIntegerToFloat")
def _matmul_integer_to_float(
    node: OnnxNode, a: Value, b: Value, a_scale: Value, b_scale: Value, *rest: Value | None
) -> Value:
    a_zero, b_zero, bias = padded(rest, 3)
    sums = cast(_matmul_integer(node, a, b, a_zero, b_zero), dtype_of(b_scale))
    if rank_of(b_scale) > 1 and rank_of(a) == 1:  # the sums have no axis of rows
        b_scale = index(b_scale, ..., 0, ALL)
    y = binary("multiply", sums, binary("multiply", a_scale, b_scale))
    return binary("add", y, bias) if bias else y


@rule("com.microsoft.DynamicQuantizeMatMul")
def _dynamic_quantize_matmul(
    node: OnnxNode, a: Value, b: Value, b_scale: Value, *rest: Value | None
) -> Value:
    codes, scale, zero_point = _dynamic_quantize_linear(node, a)
    return _matmul_integer_to_float(node, codes, b, scale, b_scale, zero_point, *rest)


def _table(value: Value, what: str, *shape: int) -> Array:
    """Files hold these flat, or in their shape."""
    contents = contents_of(value)
    if contents.size != np.prod(shape, dtype=object):
        raise ModelError(f"{what} has shape {contents.shape}; expected {shape}")
    return contents.reshape(shape)


@rule("com.microsoft.MatMulNBits")
def _matmul_n_bits(node: OnnxNode, x: Value, weight: Value, scales: Value, *rest: Value | None) -> Value:
    zero_points, groups, bias = padded(rest, 3)
    node.choice("weight_prepacked", [0], 0)
    depth, columns, block = (whole_number(node[name], name, 1) for name in ("K", "N", "block_size"))
    bits, accuracy = whole_number(node.get("bits", 4), "bits"), node.get("accuracy_level", 0)
    if bits not in (2, 4, 8) or accuracy not in TERMS_BY_ACCURACY:
        raise UnsupportedError(
            f"bits is {bits} and accuracy_level {accuracy}; expected 2, 4 or 8, and 0 to 4"
        )
    if dtype_of(weight) != UINT8 or dtype_of(scales).kind != "f":
        raise UnsupportedError(
            f"B has dtype {weight.dtype} and scales {scales.dtype}; expected uint8 and floats"
        )
    count = ceil_div(depth, block)
    packed = _table(weight, "B", columns, count, ceil_div(block * bits, 8))
    scale, zero_point = _table(scales, "scales", columns, count).astype(F32, copy=False), None
    if zero_points and dtype_of(zero_points) == UINT8:
        packed_zeros = _table(zero_points, "zero_points", columns, ceil_div(count * bits, 8))
        zero_point = unpack_codes(packed_zeros, bits)[:, :count]
    elif zero_points:
        zero_point = _table(zero_points, "zero_points", columns, count)
    blocks = Blocks(bits, depth, min(block, depth), scale, zero_point, TERMS_BY_ACCURACY[accuracy])

    owners = _table(groups, "g_idx", depth) if groups else blocks.owners
    if owners.dtype.kind != "i" or not 0 <= owners.min() <= owners.max() < count:
        raise ModelError(f"g_idx runs from {owners.min()} to {owners.max()}; expected 0 to {count - 1}")
    if (zero_point is None or zero_point.dtype == UINT8) and np.array_equal(owners, blocks.owners):
        return apply(LowBitProduct(Linear(), blocks), x, constant(packed), bias, None)
    dense = blocks.decompress(packed, owners).astype(dtype_of(scales))
    return apply(Linear(), x, constant(dense), bias, None)
