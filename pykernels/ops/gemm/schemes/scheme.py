"""What the algorithms of products need to know about a number format."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

from pykernels.ir import Op
from pykernels.lowering import Site
from pykernels.ops.gemm.contract import GemmProblem
from pykernels.ops.gemm.op import Product, QuantizedProduct
from pykernels.ops.gemm.step import GemmStep, Panels
from pykernels.ops.window.geometry import Axis
from pykernels.plan import Fields, Rows, Tensor
from pykernels.registry import Decision

SCHEMES: dict[type[Op], type["Scheme"]] = {}


class Images(NamedTuple):
    """A convolution's channels-last input, as a kernel reads it."""

    x: Tensor
    axes: tuple[Axis, ...]
    fill: float = 0  # what lies outside the image

    @classmethod
    def padded(cls, x: Tensor, axes: Sequence[Axis]) -> "Images":
        """For an `x` whose padding has been written out."""
        sizes = zip(axes, x.shape[1:-1], strict=True)
        return cls(x, tuple(axis._replace(input=size, before=0, after=0) for axis, size in sizes))


class Scheme:
    """Serves one algorithm on one node: `select`, then `rows` or `images`, then `step` and `emit`."""

    form: ClassVar[type[Product]]  # the operators that are in this format
    most_run_channels: ClassVar[float] = 16  # with more, reading a row of taps as one run does not pay
    decision: Decision  # for a GemmProblem, in the elements that the kernel reads

    def __init_subclass__(cls) -> None:
        SCHEMES[cls.form] = cls

    def __init__(self, site: Site, op: Any, bias: Tensor | None) -> None:
        self.site, self.op, self.bias = site, op, bias

    @staticmethod
    def of(site: Site, op: Product, bias: Tensor | None = None) -> "Scheme":
        return SCHEMES[type(op) if isinstance(op, QuantizedProduct) else Product](site, op, bias)

    def select(self, weight: Tensor, problem: GemmProblem, in_runs: bool = False) -> float:
        """Sets `decision`, and gives its cycles. With `in_runs`, a tap is a row of a window."""
        raise NotImplementedError

    def rows(self, x: Tensor) -> Tensor:
        """[..., K] in the kernel's type, with contiguous rows."""
        raise NotImplementedError

    def images(self, x: Tensor, axes: tuple[Axis, ...], in_runs: bool) -> Images:
        """Likewise for a convolution. Runs need whole rows of the image to be contiguous."""
        raise NotImplementedError

    def pack(self, weight: Tensor, batch_rank: int) -> Panels:
        """For a weight of [*batch, N, *depth]."""
        raise NotImplementedError

    def finish(self, step: GemmStep) -> GemmStep:
        """Adds what turns the sums into the result."""
        return step

    def shared(self, x: Tensor) -> Tensor:
        """Channels-last images from which the operators that `part` gives will each read a piece."""
        return x

    def part(self, op: Product, copies: int) -> Op:
        """`op` in this format, for a weight that holds the output channels so many times."""
        return replace(self.op, op=op, channels=self.op.channels.repeated(copies))  # type: ignore[no-any-return]

    def step(
        self,
        a: Tensor,
        weight: Tensor,
        batch_rank: int,
        c: Tensor,
        residual: Tensor | None,
        gather: Fields | None = None,
    ) -> GemmStep:
        panels = self.pack(weight, batch_rank)
        return self.finish(GemmStep(self.decision, a, panels, c, residual, self.op.epilogue, gather))

    def emit(self, step: GemmStep, rows: Rows | None = None) -> None:
        step.emit(self.site, rows)
