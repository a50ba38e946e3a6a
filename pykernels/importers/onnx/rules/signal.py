"""The short-time Fourier transform, as a strided convolution with the transform's basis."""

import numpy as np

from pykernels.errors import UnsupportedError
from pykernels.importers.building import ALL, binary, index, like
from pykernels.importers.deferral import number_of, shape_of
from pykernels.importers.onnx.node import OnnxNode, rule
from pykernels.importers.onnx.sizes import Reshaped
from pykernels.ir import Value, apply, whole_number
from pykernels.ops.convolution.op import Conv
from pykernels.ops.window.geometry import Window

MAX_FRAME = 2048  # beyond this, the evaluator's FFT is faster than a product


@rule("STFT")
def _stft(
    node: OnnxNode, x: Value, step: Value, window: Value | None = None, length: Value | None = None
) -> Value:
    if not (window or length):
        raise UnsupportedError("it has neither a window nor a frame length")
    size = whole_number(number_of(length) if length else shape_of(window or x)[0], "the frame length", 1)
    if size > MAX_FRAME:
        raise UnsupportedError(f"its frames are longer than {MAX_FRAME}")
    is_real = node["onesided"] or shape_of(x)[2:] != (2,)
    frequencies = np.arange(size // 2 + 1 if node["onesided"] else size)
    turns = np.exp(-2j * np.pi / size * np.outer(frequencies, np.arange(size)))
    # [frequency, real or imaginary output, time, real or imaginary input]
    basis = np.stack([np.stack([part.real, part.imag], 1) for part in (turns, 1j * turns)], -1)
    weight = like(x, basis.reshape(-1, size, 2)[..., : 1 if is_real else 2])
    weight = binary("multiply", weight, index(window, ALL, None)) if window else weight
    samples = apply(Reshaped(lambda shape: (*shape[:2], *(shape[2:] or [1])), 3), x)
    y = apply(Conv(Window.parse("STFT", 1, number_of(step), 1, 0)), samples, weight, None, None)
    return apply(Reshaped(lambda shape: (*shape[:2], len(turns), 2), 4), y)
