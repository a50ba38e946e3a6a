"""Channel-major tensors, and the stages that the strips driver runs on them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from math import prod

from pykernels.ir import F32
from pykernels.lowering import Site
from pykernels.native.memory import ceil_div, round_up
from pykernels.plan import Buffer, Fields, Tensor, clamped, larger, place_buffers, sizes_in, smaller, typical

LINE_PIXELS = 16  # a cache line, and a whole number of vectors on every ISA
CHANNEL_MULTIPLE = 8  # kernels write whole teams of channels

Span = tuple[int, int]


def may_hold_pixels(begin: int, end: int) -> bool:
    """In any call. The driver skips a piece that turns out empty."""
    return bool(sizes_in(end - begin)) or begin < end


def plane_stride(pixels: int) -> int:
    """An odd number of cache lines, so that the channels of a strip fall in all of a cache's sets."""
    return 4 * LINE_PIXELS * (ceil_div(pixels, LINE_PIXELS) // 2 * 2 + 1)


def walk(tensor: Tensor) -> tuple[int, int, int]:
    """The strides between images, channels and pixels, of an [N, C, H, W] whose rows follow each other."""
    (_, _, height, width), (image, channel, row, column) = tensor.shape, tensor.strides
    return image, channel, column if width > 1 else row if height > 1 else tensor.itemsize


def margin_bytes(width: int) -> int:
    """How far a planes kernel may read beyond a plane."""
    return round_up(2 * 4 * width + 256)


def window(channels: int, span: int, pixels: int) -> Tensor:
    """The starts of overlapping planes, which hold only `span` of their `pixels` at a time."""
    stride = plane_stride(span)
    buffer = Buffer(round_up(channels, CHANNEL_MULTIPLE) * stride + plane_stride(pixels))
    return Tensor(buffer, (channels,), (stride,), F32)


def window_strides(held: Tensor) -> Fields:
    """Those of a pk_strips_operand."""
    return {"channel_stride": held.strides[0], "pixel_stride": 4}


def place_windows(lives: Sequence[list[Tensor]], stages: Iterable["Strip"]) -> int:
    """Sets their buffers' offsets, given those in use at each moment. Returns the bytes that they need."""
    margin = margin_bytes(reduce(larger, (stage.output.shape[3] for stage in stages)))
    return place_buffers(lives, margin) + margin


def empty_planes(shape: Sequence[int]) -> Tensor:
    """[N, C, H, W], with room for whole vectors, whole blocks of channels and the kernels' margins."""
    images, channels, height, width = shape
    stride = plane_stride(height * width)
    image = round_up(channels, CHANNEL_MULTIPLE) * stride
    buffer = Buffer(images * image + 2 * margin_bytes(width))
    return Tensor(buffer, tuple(shape), (image, stride, 4 * width, 4), F32, margin_bytes(width))


@dataclass(eq=False)
class Strip:
    """Works on any span of pixels. Its tensors are [N, C, H, W], and can be viewed as [N, C, H * W]."""

    site: Site
    inputs: Sequence[Tensor]
    output: Tensor
    # The kernel's fields of a pk_strips_stage, given how many channels a thread takes at least.
    describe: Callable[[int], Fields]
    cycles: float  # for one image
    piece_cycles: float = 50  # what cutting the work once more costs
    least_cycles: float = 0  # for any span, however short
    flops: int = 0
    weight_bytes: int = 0
    mixes_channels: bool = False
    source_rows: Callable[[int, int], Span] | None = None  # for a stage that works in rows: those it reads
    halo: int = 0  # for any other: how many more pixels it reads on each side
    pixels: int = field(init=False)
    granule: int = field(init=False)  # spans start at multiples of this

    def __post_init__(self) -> None:
        self.pixels = prod(self.output.shape[2:])
        self.granule = self.output.shape[3] if self.source_rows else LINE_PIXELS

    @property
    def channels(self) -> int:
        return self.output.shape[1]

    @cached_property
    def overlap_bytes(self) -> int:
        """Of the input that two neighbouring bands both read."""
        if not (middle := self.widened(self.pixels // 2, 0)[0]):
            return 0
        return 4 * self.inputs[0].shape[1] * (self.reads(0, middle)[1] - self.reads(middle, self.pixels)[0])

    def typical(self) -> "Strip":
        """For estimates."""
        tensors, rows = [*self.inputs, self.output], self.source_rows
        if not sizes_in([(x.shape, x.strides) for x in tensors]):
            return self
        *inputs, output = (x.strided(*typical((x.shape, x.strides))) for x in tensors)
        source_rows = rows and (lambda begin, end: typical(rows(begin, end)))
        return replace(self, inputs=inputs, output=output, source_rows=source_rows, halo=typical(self.halo))

    def widened(self, begin: int, end: int) -> Span:
        """The least span that the stage can make, and that holds this one."""
        return begin - begin % self.granule, smaller(end + -end % self.granule, self.pixels)

    def reads(self, begin: int, end: int) -> Span:
        """The input pixels behind a span of the output."""
        if not self.source_rows:
            return larger(begin - self.halo, 0), smaller(end + self.halo, self.pixels)
        first, last = self.source_rows(begin // self.granule, end // self.granule)
        _, _, height, width = self.inputs[0].shape
        return clamped(first, 0, height) * width, clamped(last, 0, height) * width
