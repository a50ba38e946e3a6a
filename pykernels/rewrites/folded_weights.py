"""Folds batch normalization, bias adds and other affine maps into the weights of a neighbouring layer."""

from dataclasses import dataclass

import numpy as np

from pykernels.ir import Editor, Node, Op, Spec, Stage, Value, apply, broadcast_shapes, constant, rewrite
from pykernels.native.memory import Array, DType
from pykernels.ops.convolution.op import Conv
from pykernels.ops.elementwise.binary import Binary
from pykernels.ops.elementwise.ternary import MultiplyAdd
from pykernels.ops.linear.op import Linear
from pykernels.ops.movement.views import Broadcast
from pykernels.ops.transposed_convolution.op import ConvTranspose
from pykernels.ops.unary.op import Unary
from pykernels.plan import Shape
from pykernels.quantization import Dequantize
from pykernels.rewrites.channel_maps import as_channel_map
from pykernels.rewrites.exactness import feeds_step, is_power_of_two, may_reorder, rounds_products
from pykernels.rewrites.patterns import inputs_of, is_plain, layer_inputs, max_shift

LAYERS = (Conv, ConvTranspose, Linear)
# A shift that moves past a product is no longer cancelled before rounding, which costs its size in ULP.
# The limit holds for the shift, and for its product with any weight.
MAX_LEADING_SHIFT = 16
MIN_SCALE = 2.0**-20
DEAD_WEIGHT = 2.0**-40  # training leaves whole channels below this, with scales as tiny


@dataclass(frozen=True)
class BroadcastWith(Op):
    """What remains of an operation with a constant of this shape. It nearly always expands to nothing."""

    shape: Shape

    def expand(self, x: Value) -> Value:
        shape = broadcast_shapes(x.shape, self.shape)
        return x if shape == x.shape else apply(Broadcast(shape), x)


def _weight_spec(weight: Value) -> Spec | None:
    """Of constant weights, with no data if they are quantized."""
    spec = weight.spec if weight.data is not None else None
    if isinstance(weight.op, Dequantize) and (codes := inputs_of(weight)[0]).data is not None:
        spec = Spec(codes.shape, weight.op.dtype)
    return spec if spec and spec.ndim > 1 and spec.dtype.kind == "f" and 0 not in spec.shape else None


def _bias_vector(bias: Value | None, weight: Spec) -> Array | None:
    if bias is None:
        return np.zeros(weight.shape[0])
    return bias.data if bias.data is not None and bias.data.shape == weight.shape[:1] else None


def _fitted(array: Array, dtype: DType) -> Value | None:
    with np.errstate(over="ignore"):
        narrow = array.astype(dtype)
    return constant(narrow) if np.isfinite(narrow).all() else None


def _scaled(weight: Value, scale: Array) -> Value | None:
    """None where the product would lose range or precision."""
    if (scale == 1).all():
        return weight
    if weight.data is None or weight.data.itemsize < 4:
        return None
    try:
        with np.errstate(over="raise", invalid="raise", under="ignore"):
            scaled = weight.data * scale.astype(weight.data.dtype)
    except FloatingPointError:
        return None
    if abs(scale).min() < MIN_SCALE:
        is_flushed = (abs(scaled) < np.finfo(scaled.dtype).tiny) & (scale != 0)
        if abs(scale).max() < MIN_SCALE or (abs(weight.data[is_flushed]) > DEAD_WEIGHT).any():
            return None
    return constant(scaled)


@rewrite(Stage.SIMPLIFY, Unary, Binary, MultiplyAdd, priority=10)
def fold_affine_after_layer(editor: Editor, node: Node) -> Value | None:
    """layer(x) * scale + shift."""
    if not any(source and isinstance(source.op, LAYERS) for source in node.inputs):
        return None
    affine = as_channel_map(node.outputs[0])
    if not (affine and isinstance(op := affine.x.op, LAYERS)):
        return None
    x, weight, bias, residual = layer_inputs(affine.x.producer)
    if not is_plain(affine.x) or residual or not editor.is_private(affine.x):
        return None
    if not (spec := _weight_spec(weight)) or (old_bias := _bias_vector(bias, spec)) is None:
        return None
    if (factors := affine.along(op.channel_axis, spec.shape[0])) is None:
        return None
    scale, shift = factors
    if abs(shift).max() >= max_shift(affine.x):
        return None
    if not is_power_of_two(scale) and not may_reorder(editor, affine.x, node.outputs[0]):
        return None
    new_weight = _scaled(weight, scale.reshape(-1, *[1] * (spec.ndim - 1)))
    if not new_weight or not (new_bias := _fitted(old_bias * scale + shift, spec.dtype)):
        return None
    y = apply(op, x, new_weight, new_bias, None)
    least_rank = affine.x.rank or (1 if isinstance(op, Linear) else spec.ndim)
    return y if affine.scale.ndim <= least_rank else apply(BroadcastWith(affine.scale.shape), y)


def _reads_only_its_input(op: Op, kernel: Shape) -> bool:
    """Whether every tap of every output meets a real input, and so a shifted one."""
    if not isinstance(op, Conv):
        return isinstance(op, Linear)
    padding = op.window.padding
    return set(kernel) == {1} if isinstance(padding, str) else not any(padding)


@rewrite(Stage.FUSE, *LAYERS)
def fold_affine_before_layer(editor: Editor, node: Node) -> Value | None:
    """layer(x * scale + shift)."""
    op, (source, weight, bias, residual) = node.op, layer_inputs(node)
    assert isinstance(op, LAYERS)
    if not (editor.is_private(source) and (affine := as_channel_map(source))):
        return None
    if not (spec := _weight_spec(weight)) or spec.data is None:
        return None
    groups, (outputs, *kernel, inputs) = getattr(op, "groups", 1), spec.shape
    old_bias, factors = _bias_vector(bias, spec), affine.along(op.channel_axis, groups * inputs)
    if old_bias is None or factors is None or outputs % groups:
        return None
    if affine.shift.any() and not _reads_only_its_input(op, tuple(kernel)):
        return None
    is_exact = is_power_of_two(affine.scale) and not affine.shift.any()
    if not is_exact and (not rounds_products(node) or feeds_step(editor, node.outputs[0])):
        return None
    scale, shift = (
        factor.reshape(groups, *[1] * len(kernel), inputs).repeat(outputs // groups, 0) for factor in factors
    )
    with np.errstate(invalid="ignore"):
        offsets = (spec.data * shift).reshape(outputs, -1)
        new_bias = _fitted(old_bias + offsets.sum(1), spec.dtype)
    if max(abs(shift).max(), abs(offsets).max()) > MAX_LEADING_SHIFT:
        return None
    if not new_bias or not (new_weight := _scaled(weight, scale)):
        return None
    is_scalar = affine.scale.size == 1 and affine.scale.ndim <= (affine.x.rank or 0)
    x = affine.x if is_scalar else apply(BroadcastWith(affine.scale.shape), affine.x)
    return apply(op, x, new_weight, new_bias, residual)
