"""Describes a product of codes to the gemm driver."""

from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np

from pykernels.graph.site import Site
from pykernels.native.memory import Array, round_up
from pykernels.ops.elementwise.binary import Binary
from pykernels.ops.epilogue import Epilogue
from pykernels.ops.gemm.contract import GemmProblem
from pykernels.ops.gemm.packing import pack_panels, repack
from pykernels.ops.gemm.step import Product
from pykernels.ops.movement.padding import Pad
from pykernels.ops.quantized.coding import aligned_constant
from pykernels.ops.quantized.elementwise import with_sign
from pykernels.ops.quantized.formats import INT8, INT32, UINT8
from pykernels.ops.quantized.panels import (
    STEP,
    Outliers,
    in_panels,
    pack_column_data,
    pack_weights,
    row_factors,
    split_weights,
)
from pykernels.ops.quantized.product import QuantizedProduct
from pykernels.plan.steps import Fields, Rows, Struct
from pykernels.plan.tensor import Shape, Tensor
from pykernels.registry.selection import Decision

OUTPUT_CODES, OUTPUT_F32, OUTPUT_INT32 = range(3)


class Operand(NamedTuple):
    """The left side of a product: [*batch, M, K], or with `gather` the images. It has the kernel's sign."""

    decision: Decision
    a: Tensor
    gather: Fields | None = None


class Packed(NamedTuple):
    """The right side. Each tensor starts with the weight's batch axes."""

    weights: Tensor
    initial: Tensor
    column_data: Tensor
    needs_row_sums: bool = False


def takes_signed(decision: Decision) -> bool:
    return bool(decision.kernel.traits["signed_input"])


def _initial(sums: Array, width: int) -> Tensor:
    """The sums wrap, as the kernel's do."""
    panels = in_panels(sums.astype(np.int64).astype(INT32), width)
    return aligned_constant(panels.reshape(*sums.shape[:-1], -1))


def _plain(weights: Tensor, batch: Shape, panels: int, width: int) -> Packed:
    """Packed int8 weights, with nothing to add to their sums."""
    zeros = np.zeros((*(1 for _ in batch), panels * width))
    return Packed(
        weights, _initial(zeros, width), aligned_constant(pack_column_data(width, zeros, zeros, zeros, {}))
    )


def _product(left: Operand, right: Packed, c: Tensor, params: Fields, **details: object) -> Product:
    batch = c.shape[:-2]

    def batched(tensor: Tensor, own_axes: int) -> Tensor:
        return tensor.broadcast_to((*batch, *tensor.shape[-own_axes:]))

    if left.gather and not left.gather["padding"].any():
        params = params | {"zeros": left.gather["padding"]}
    product = Product(
        left.decision,
        left.a if left.gather else batched(left.a, 2),
        batched(right.weights, 4),
        batched(right.initial, 1),
        c,
        gather=left.gather,
        column_data=batched(right.column_data, 3),
        params=Struct("pk_gemm_int8_params", params),
    )
    return replace(product, **details)  # type: ignore[arg-type]


def _sums(site: Site, left: Operand, right: Packed, batch: Shape) -> Tensor:
    sums = Tensor.empty((*batch, *left.decision.problem[:2]), INT32)
    _product(left, right, sums, {"output": OUTPUT_INT32}).emit(site)
    return sums


def _row_sums(site: Site, left: Operand, depth: int, batch: Shape) -> Tensor:
    """[*batch, M, 1]: the product with a column of ones."""
    problem = left.decision.problem._replace(n=1)
    decision = site.select("gemm.int8", problem)
    width = decision.kernel.traits["columns"]
    ones = aligned_constant(pack_weights(np.ones((1, problem.taps, depth)), width, problem.k))
    own_batch = batch if left.gather else left.a.shape[:-2]
    sums = _sums(site, left._replace(decision=decision), _plain(ones, (), 1, width), own_batch)
    return sums.broadcast_to((*batch, problem.m, 1))


def _pack(
    site: Site, op: QuantizedProduct, decision: Decision, weight: Tensor, channel_shape: Shape
) -> Packed:
    """`channel_shape` ends with N, and is how the operator's channels spread over the weight's batch."""
    kernel, depth, width = decision.kernel, decision.problem.k, decision.kernel.traits["columns"]
    zero_point = op.source.with_sign(takes_signed(decision)).zero_point
    scales, biases, integer_biases, weight_zero_points = (
        np.broadcast_to(values, prod(channel_shape)).reshape(channel_shape)
        for values in (op.scales(), op.channels.bias, op.integer_bias(), op.channels.zero_point)
    )

    def finish(weights: Tensor, weight_sums: Array | int, factors: Array, outliers: Outliers) -> Packed:
        columns = pack_column_data(width, scales, biases, factors, outliers)
        initial = _initial(integer_biases - zero_point * weight_sums, width)
        return Packed(weights, initial, aligned_constant(columns), bool(factors.any()))

    def pack_constant() -> Packed:
        codes, size = weight.array, prod(weight.shape[-2:])
        zero_points = np.broadcast_to(weight_zero_points, codes.shape[:-2])
        split = split_weights(codes, zero_points, width, depth)
        shape = (
            *codes.shape[:-3],
            -(-codes.shape[-3] // width),
            codes.shape[-2],
            -(-depth // STEP),
            width * STEP,
        )
        key = ("int8 panels", op.channels, depth)
        weights = site.packed(
            weight, key, shape, INT8, lambda y: np.copyto(y, pack_weights(split.narrow, width, depth))
        )
        sums = codes.sum((-2, -1), np.int64) - size * zero_points.astype(np.int64)
        return finish(repack(site, weights, kernel), sums, split.factors, split.outliers)

    if weight.is_constant:
        return site.derived(weight, (op, kernel.name, depth), pack_constant)
    factors = row_factors(weight_zero_points, weight.dtype == UINT8)
    signed = with_sign(site, weight, True)
    if spare := round_up(depth, STEP) - weight.shape[-1]:
        signed = site.lower(Pad(((0, 0),) * (weight.ndim - 1) + ((0, spare),)), signed)
    batch, taps = weight.shape[:-3], weight.shape[-2]
    packed = finish(
        pack_panels(site, signed, kernel, len(batch)), factors * prod(weight.shape[-2:]), factors, {}
    )
    if not zero_point:
        return packed
    # A row of zero points, through the same kernel, gives what they contribute to each column.
    panels = packed.weights.shape[len(batch)]
    row = aligned_constant(
        np.full((1, taps * signed.shape[-1]), zero_point, op.source.with_sign(takes_signed(decision)).dtype)
    )
    one_row = decision._replace(problem=GemmProblem(1, panels * width, row.size), cycles=panels * row.size)
    excess = _sums(site, Operand(one_row, row), _plain(packed.weights, (), panels, width), batch)
    return packed._replace(
        initial=site.dense(site.lower(Binary("subtract"), packed.initial, excess[..., 0, :]))
    )


def emit_product(
    site: Site,
    op: QuantizedProduct,
    left: Operand,
    weight: Tensor,
    c: Tensor,
    *,
    groups: int = 1,
    residual: Tensor | None = None,
    rows: Rows | None = None,
    lines: tuple[int, int] = (0, 0),
) -> None:
    """`weight` is [*batch, N, taps, K], whose batch is the groups if there are several."""
    columns = weight.shape[-3]
    right = _pack(site, op, left.decision, weight, (groups, columns) if groups > 1 else (columns,))
    params: Fields = {"output": OUTPUT_INT32 if op.channels.scale is None else OUTPUT_F32}
    if op.target:
        target = op.target.with_sign(False) if op.addition else op.target
        addition = op.addition and op.addition.params()
        params = {"output": OUTPUT_CODES, "target": target.narrowing(), "addition": addition}
    row_sums = _row_sums(site, left, weight.shape[-1], c.shape[:-2]) if right.needs_row_sums else None
    epilogue = Epilogue() if op.target else op.epilogue
    product = _product(
        left, right, c, params, residual=residual, epilogue=epilogue, row_data=row_sums, lines=lines
    )
    product.emit(site, None if row_sums else rows)
