"""Products of codes with their exact int32 sums as the result."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np

from pykernels.errors import ArgumentError, DTypeError
from pykernels.ir import F32, Op, Spec, Value, apply, broadcast_shapes, constant
from pykernels.lowering import Cast
from pykernels.native.memory import Array
from pykernels.ops.convolution.op import Conv
from pykernels.ops.elementwise.binary import Binary
from pykernels.ops.gemm.op import Channels, Product, Weighted
from pykernels.ops.gemm.schemes.int8_op import Int8Product
from pykernels.ops.movement.views import Broadcast, Reshape
from pykernels.ops.window.geometry import join_shape, split_shape
from pykernels.plan import Shape, sizes_in
from pykernels.quantization import BYTES, INT32, Coding, Dequantize

MIN_GROUP_CHANNELS = 4  # fewer leave the dot product idle, as in a depthwise layer


@dataclass(frozen=True)
class IntegerProduct(Op):
    """`op` on (x - x_zero_point) and (weight - weight_zero_point). Zero points may be None.

    `op` is a Weighted operator, whose weight has one zero point or one for each output channel; or a
    matmul, whose zero points broadcast over their operands.
    """

    op: Product
    foldable = False

    def infer(self, x: Spec, weight: Spec, x_zero_point: Spec | None, weight_zero_point: Spec | None) -> Spec:
        self._check_zero_point(x, x_zero_point, ())
        self._check_zero_point(weight, weight_zero_point, weight.shape[:1])
        return Spec(self.op.output_shape(x.shape, weight.shape), INT32)

    def _check_zero_point(self, codes: Spec, zero_point: Spec | None, channels: Shape) -> None:
        dtype, shape = (zero_point.dtype, zero_point.shape) if zero_point else (codes.dtype, ())
        if codes.dtype not in BYTES or dtype != codes.dtype:
            raise DTypeError(
                f"codes of {codes.dtype} have a zero point of {dtype}; expected int8 or uint8 for both"
            )
        if isinstance(self.op, Weighted):
            suits = shape in ((), (1,), channels)
        else:
            suits = broadcast_shapes(shape, codes.shape) == codes.shape
        if not suits:
            raise ArgumentError(
                f"a zero point has shape {shape}, which does not suit codes of shape {codes.shape}"
            )

    def expand(self, x: Value, weight: Value, x_zero: Value | None, weight_zero: Value | None) -> Value:
        """A zero point that cannot be folded into packed weights gets a product of its own."""
        assert x.spec
        assert weight.spec
        self.infer(x.spec, weight.spec, *(zero.spec if zero else None for zero in (x_zero, weight_zero)))
        is_matmul, rank = not isinstance(self.op, Weighted), weight.spec.ndim
        if isinstance(self.op, Conv) and _suits_floats(self.op, weight.shape):
            floats = _centered(x, x_zero), _centered(weight, weight_zero)
            return apply(Cast(INT32), apply(self.op, *floats, None, None))
        if x_zero and not _is_known(x_zero, per_channel=False):
            if (sums := _fixed_sums(self.op, x.shape, weight, weight_zero)) is not None:
                excess = apply(Binary("multiply"), apply(Cast(INT32), x_zero), constant(sums))
            else:
                zeros = _spread(x_zero, x.shape, -1 if is_matmul else None)
                excess = apply(self, zeros, weight, None, weight_zero)
            return apply(Binary("subtract"), apply(self, x, weight, None, weight_zero), excess)
        if weight_zero and not _is_known(weight_zero, per_channel=True):
            if not is_matmul:
                weight_zero = apply(Reshape((-1, *[1] * (rank - 1))), weight_zero)
            zeros = _spread(weight_zero, weight.shape, -min(rank, 2) if is_matmul else None)
            excess = apply(self, x, zeros, x_zero, None)
            return apply(Binary("subtract"), apply(self, x, weight, x_zero, None), excess)
        source = Coding.of(1, int(np.asarray(x_zero.data).item()) if x_zero else 0, x.spec.dtype)
        zero_point = np.zeros(1, int) if weight_zero is None else np.ravel(np.asarray(weight_zero.data))
        return apply(Int8Product(self.op, source, Channels(None, zero_point)), x, weight, None, None)


def _suits_floats(op: Conv, weight: Shape) -> bool:
    """Whether its groups are thin, and so short that f32 holds their sums exactly."""
    return op.groups > 1 and weight[-1] < MIN_GROUP_CHANNELS and prod(weight[1:]) * 255**2 < 2**24


def _centered(codes: Value, zero_point: Value | None) -> Value:
    """In f32. Several zero points lie along the first axis."""
    op, one = Dequantize(axis=0), np.ones((), F32)
    if codes.data is None or (zero_point and zero_point.data is None):
        return apply(op, codes, constant(one), zero_point)
    return constant(op.reference(codes.data, one, zero_point.data if zero_point else None))


def _fixed_sums(op: Product, x: Shape, weight: Value, zero_point: Value | None) -> Array | None:
    """For each output of a convolution, the sum of the weights that do not fall on padding, if that is
    known beforehand. It broadcasts over the output."""
    if not isinstance(op, Conv):
        return None
    _, sizes, _ = split_shape(x, op.window.rank, op.channels_first)
    axes = op.axes(sizes, weight.shape[1:-1])
    if not any(axis.before or axis.after for axis in axes):  # all pixels have the same sums
        sizes = tuple(axis.extent for axis in axes)
        op = replace(op, window=op.window._replace(padding=(0,) * 2 * len(axes)))
    if sizes_in(sizes) or (centered := _centered(weight, zero_point).data) is None:
        return None
    ones = np.ones(join_shape(1, sizes, 1, op.channels_first))
    return replace(op, groups=1).product(ones, centered.sum(-1, float, keepdims=True)).astype(INT32)


def _is_known(zero_point: Value, per_channel: bool) -> bool:
    data = zero_point.data
    return data is not None and (data.size == 1 or (per_channel and data.size == data.shape[-1]))


def _spread(zero_point: Value, shape: Shape, inner_axis: int | None) -> Value:
    """Over all of `shape`. For a matmul, only along its `inner_axis`: the result broadcasts over the rest."""
    if inner_axis is not None:
        own = (*[1] * (len(shape) - len(zero_point.shape)), *zero_point.shape)
        shape = tuple(shape[axis] if axis == inner_axis else own[axis] for axis in range(-len(own), 0))
    return apply(Broadcast(shape), zero_point)
