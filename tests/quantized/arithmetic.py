"""Random quantized operands, and the integer arithmetic of docs/quantization.md in plain NumPy."""

import numpy as np
from hypothesis import strategies as st

import pykernels as pk
from tests.support import laid_out

f32 = np.float32
code_types = st.sampled_from([np.int8, np.uint8])
seeds = st.integers(0, 2**16)


def codes(rng, shape, dtype):
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def quantization(rng, dtype, scale=0.05):
    return pk.Quantization(scale * rng.uniform(0.5, 2), codes(rng, (), dtype), dtype)


def activations(rng, shape, dtype, layout="dense"):
    return pk.QuantizedArray(laid_out(codes(rng, shape, dtype), layout), quantization(rng, dtype))


def weights(rng, shape, dtype, kind, axis=0):
    """`kind` is "symmetric", "calibrated" (a zero point that leaves few outliers) or "arbitrary"."""
    if kind == "calibrated":
        return pk.quantize(rng.normal(0.01, 0.05, shape), dtype=dtype)
    count = shape[axis]
    zero_point = codes(rng, count, dtype) if kind == "arbitrary" else 128 * (dtype == np.uint8)
    return pk.QuantizedArray(
        codes(rng, shape, dtype), rng.uniform(0.001, 0.002, count), zero_point, axis=axis
    )


def centered(q):
    axis = q.quantization.axis % max(q.ndim, 1)
    shape = (-1, *[1] * (q.ndim - 1 - axis)) if q.zero_point.ndim else ()
    return q.values.astype(np.int64) - q.zero_point.reshape(shape)


def requantize(sums, scale, target, low=-np.inf, high=np.inf):
    limits = np.iinfo(target.dtype)
    steps = np.clip(np.rint(sums.astype(f32) * f32(scale)), *np.rint(f32([low, high]) / target.scale))
    return np.clip(steps + int(target.zero_point), limits.min, limits.max).astype(target.dtype)


def finish_product(sums, x, weight, bias, target, low=-np.inf, high=np.inf):
    """For sums whose channels are last."""
    scale = x.scale * weight.scale
    if target is None:
        return np.clip(sums.astype(f32) * scale + f32(bias), low, high)
    return requantize(sums + np.rint(np.float64(bias) / scale), scale / target.scale, target, low, high)


def run(function, *inputs, out=None, isa=None, threads=None):
    """Codes or floats, with no NumPy stand-ins."""
    y = pk.compile(function, max_isa=isa, threads=threads, strict=True)(*inputs, out=out)
    return y.values if isinstance(y, pk.QuantizedArray) else y
