"""What linear layers and convolutions on int8 weights share, and the linear layer itself."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from pykernels.graph.arrays import F32
from pykernels.graph.site import Site
from pykernels.native.memory import Array, DType, round_up
from pykernels.ops.gemm.contract import GemmProblem, gemm_cycles
from pykernels.ops.gemm.packing import pack_bias
from pykernels.ops.gemm.step import Product
from pykernels.ops.linear.op import as_matrix
from pykernels.ops.quantized.dynamic.activations import DynamicQuantize
from pykernels.ops.quantized.dynamic.op import OnCodes
from pykernels.ops.quantized.formats import INT8, UINT8
from pykernels.plan.steps import Struct
from pykernels.plan.tensor import Shape, Tensor
from pykernels.registry.kernels import Contract, Kernel
from pykernels.registry.selection import Decision, shortlist

DYNAMIC = Contract("dynamic", 1, "pykernels.testing.dynamic:check_dynamic", gemm_cycles)
CONTRACTS = {INT8: "dynamic.int8", UINT8: "dynamic.uint8"}  # by the type of the activations
COLUMN_FIELDS = (("scale", F32), ("bias", F32), ("sum", np.int32), ("zero_point", np.int32))


@dataclass(frozen=True, eq=False)
class Channels:
    """What int8 weights mean, for each output channel."""

    scale: Array  # f32
    zero_point: Array  # int32


def code_type(site: Site) -> DType:
    """Of the activations that this CPU's dot products take. Only those with signed ones have that flavor."""
    return INT8 if shortlist(site.registry, CONTRACTS[INT8], site.cpu).usable else UINT8


def empty_codes(site: Site, shape: Shape) -> Tensor:
    """Dense activations. Kernels read whole words, so they may pass the end and meet zero weights there."""
    return Tensor.empty((prod(shape) + 3,), code_type(site))[: prod(shape)].reshape(shape)


def in_panels(weight: Array, width: int) -> Array:
    """[groups, N, taps, K] as [groups, panels, taps, K / 4, width, 4], padded with zeros."""
    groups, n, taps, k = weight.shape
    padded = np.zeros((groups, round_up(n, width), taps, round_up(k, 4)), INT8)
    padded[:, :n, :, :k] = weight
    words = padded.view(np.int32).reshape(groups, -1, width, taps, -(-k // 4))
    return np.moveaxis(words, 2, -1)[..., None].view(INT8)


def column_layout(lanes: int) -> np.dtype[np.void]:
    return np.dtype([(name, dtype, (lanes,)) for name, dtype in COLUMN_FIELDS])


def fill_columns(columns: Array, **fields: Array) -> None:
    """Writes [groups, panels, vectors] of `column_layout`. Each field has a value for each column."""
    for name, values in fields.items():
        padded = np.zeros((len(columns), columns[name][0].size), values.dtype)
        padded[:, : values.size // len(columns)] = values.reshape(len(columns), -1)
        columns[name] = padded.reshape(columns[name].shape)


@dataclass(frozen=True)
class Dynamic(OnCodes):
    """On int8 weights. The input has a range for each row or image, or else one `per_tensor`."""

    channels: Channels
    per_tensor: bool = False

    @property
    def kept_axes(self) -> int:
        """Those of the input that have ranges of their own, as DynamicQuantize counts them."""
        return 0 if self.per_tensor else 1

    def rounded(self, x: Array) -> Array:
        return DynamicQuantize(self.kept_axes).rounded(x)

    def decoded(self, codes: Array) -> Array:
        return np.asarray(((codes.T - self.channels.zero_point) * self.channels.scale).T)

    def product_of(
        self,
        site: Site,
        decision: Decision,
        a: Tensor,
        ranges: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        c: Tensor,
        **details: Any,
    ) -> Product:
        """`a` and `c` start with an axis of groups, and `ranges` has an entry for each row of a group."""
        groups, (m, n, k, taps) = c.shape[0], decision.problem
        width = decision.kernel.traits["columns"]

        def fill(packed: Array) -> None:
            packed[...] = in_panels(weight.array.reshape(groups, n, taps, k), width)

        shape = (groups, -(-n // width), taps, -(-k // 4), width, 4)
        params = {"range_stride": ranges.strides[0], "has_zero_points": bool(self.channels.zero_point.any())}
        return Product(
            decision._replace(problem=GemmProblem(m, n, round_up(k, 4), taps)),
            a,
            site.packed(weight, "dynamic", shape, INT8, fill),
            pack_bias(site, None, (groups, n), width),
            c,
            epilogue=self.epilogue,
            column_data=self._columns(site, decision.kernel, weight, bias, groups),
            row_data=ranges.broadcast_to((groups, m)),
            params=Struct("pk_dynamic_params", params),
            **details,
        )

    def _columns(
        self, site: Site, kernel: Kernel, weight: Tensor, bias: Tensor | None, groups: int
    ) -> Tensor:
        n, width, lanes = weight.shape[0] // groups, kernel.traits["columns"], kernel.traits["lanes"]
        known = bias if bias and bias.is_constant else None

        def fill(columns: Array) -> None:
            sums = weight.array.sum(tuple(range(1, weight.ndim)), np.int32)
            fill_columns(columns, sum=sums, **vars(self.channels), **({"bias": known.array} if known else {}))

        shape, layout = (groups, -(-n // width), width // lanes), column_layout(lanes)
        key = (self.channels, lanes, known and (known.buffer, known.offset, known.strides))
        columns = site.packed(weight, key, shape, layout, fill)
        if bias is known:
            return columns
        fields = (*shape, len(COLUMN_FIELDS), lanes)
        own = Tensor.empty(fields, F32)
        site.copy(Tensor(columns.buffer, fields, own.strides, F32), own)
        site.copy(pack_bias(site, bias, (groups, n), width).reshape((*shape, lanes)), own[..., 1, :])
        return own


@dataclass(frozen=True)
class DynamicDense(Dynamic):
    @property
    def kept_axes(self) -> int:
        return 0 if self.per_tensor else -1

    def select(self, site: Site, rows: int, weight: Tensor) -> Decision:
        return site.select(CONTRACTS[code_type(site)], GemmProblem(rows, *weight.shape))

    def lower(
        self, site: Site, x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None
    ) -> Tensor:
        m, (n, k) = prod(x.shape[:-1]), weight.shape
        codes = empty_codes(site, (1, m, k))
        decision = self.select(site, m, weight)
        ranges = DynamicQuantize(self.kept_axes).encode(site, x, codes).reshape((m,))
        if self.per_tensor and not self.channels.zero_point.any():  # the rows differ only in their sums
            ranges = ranges[:1].broadcast_to((m,))
        y = site.output(gaps=True)
        residual = residual and as_matrix(site, residual)[None]
        c = y.reshape((1, m, n))
        self.product_of(site, decision, codes, ranges, weight, bias, c, residual=residual).emit(site)
        return y
