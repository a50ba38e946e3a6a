"""A region's dispatches and their memory, as data. Making one needs no GPU."""

from collections.abc import Callable, Hashable, Sequence
from itertools import accumulate
from math import prod

from pykernels.plugin import Tensor, Value
from pykernels_gpu.families import Gpu
from pykernels_gpu.shaders import maps
from pykernels_gpu.shaders.writer import Dispatch, Output
from pykernels_gpu.tensors import Array, Shape, Storage, View

# name -> the types of stored numbers, and of a convolution's sums
PRECISIONS = {"f32": ("f32", "f32"), "f16": ("f16", "f16"), "f16_storage": ("f16", "f32")}

Share = Callable[[Tensor, Hashable, Callable[[], Storage]], Storage]  # as Site.derived


def shape_of(value: Value | None) -> Shape:
    """A scalar has one axis here."""
    assert value
    return value.shape or (1,)


def _end_to_end(values: Sequence[Value], orders: Sequence[Sequence[int]]) -> list[View]:
    *starts, end = accumulate((prod(shape_of(value)) for value in values), initial=0)
    storage = Storage(end, lanes=1)
    return [
        View.plain(storage, shape_of(value), start, order)
        for value, start, order in zip(values, starts, orders, strict=True)
    ]


class Recipe:
    """All inputs arrive in one buffer, and all outputs leave in another."""

    def __init__(self, gpu: Gpu, precision: str, share: Share) -> None:
        self.gpu, self._share = gpu, share
        self.stored, self.sums = PRECISIONS[precision]
        self.dispatches: list[Dispatch] = []
        self.inputs: list[View] = []
        self.outputs: list[View] = []
        self.views: dict[Value, View] = {}
        self._copies: dict[tuple[View, int], View] = {}

    def receive(self, values: Sequence[Value], orders: Sequence[Sequence[int]]) -> None:
        """`orders` are the axes' in the host's memory, so that it need not transpose."""
        self.inputs = _end_to_end(values, orders)
        self.views.update(zip(values, self.inputs, strict=True))

    def deliver(self, values: Sequence[Value]) -> None:
        self.outputs = _end_to_end(values, [()] * len(values))
        for value, target in zip(values, self.outputs, strict=True):
            self.add(maps.unslice(self.gpu, self.view(value), target))

    def add(self, dispatch: Dispatch) -> None:
        self.dispatches.append(dispatch)

    def view(self, value: Value | None) -> View:
        assert value
        if value.data is None:
            return self.views[value]
        return View.plain(
            self.constant(value, "plain", Storage(value.data.size, lanes=1), lambda data: data),
            shape_of(value),
        )

    def constant(
        self, value: Value, key: Hashable, storage: Storage, pack: Callable[[Array], Array]
    ) -> Storage:
        """`storage`, to be filled with `pack(value)`; or the like one that an earlier plan made."""
        data = value.data
        assert data is not None
        storage.contents = lambda: pack(data)
        return self._share(value.tensor, ("gpu", key, storage.scalar, storage.is_uniform), lambda: storage)

    def new(self, shape: Shape, channel: int) -> View:
        return View.sliced(shape, channel, self.stored)

    def sliced(self, x: View, channel: int) -> View:
        """`x` in planes of slices along `channel`, copied if it lies otherwise."""
        if x.is_sliced(channel):
            return x
        if (x, channel) not in self._copies:
            y = self._copies[x, channel] = self.new(x.shape, channel)
            self.add(maps.elementwise("slice", self.gpu, "a", [x], Output(y)))
        return self._copies[x, channel]
