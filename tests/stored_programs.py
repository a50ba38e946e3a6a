"""The programs behind the files in stored/. They use only names that every release has."""

import numpy as np

import pykernels as pk

IMAGE = np.linspace(-1, 1, 2 * 8 * 8 * 8, dtype=np.float32).reshape(2, 8, 8, 8)
CODES = pk.Quantization(1 / 64, 3, "int8")


def weight(*shape):
    return np.sin(np.arange(np.prod(shape), dtype=np.float32)).reshape(shape) / 8


def as_codes(array):
    return pk.quantize(array, axis=0, symmetric=True)


def network(x):
    """A node of each operator and number format that has rival algorithms or kernels."""
    x = pk.Conv2d(weight(8, 3, 3, 8), weight(8), padding="same", activation="relu6")(x)
    x = pk.Conv2d(weight(8, 3, 3, 8), weight(8), padding="same", activation="gelu")(x)
    x = pk.max_pool2d(pk.Conv2d(weight(8, 3, 3, 1), groups=8, padding=1)(x), 2)
    x = pk.ConvTranspose2d(weight(8, 2, 2, 8), stride=2)(x)
    x = pk.Conv2d(weight(32, 3, 3, 8), weights="int8")(x)
    codes = pk.Conv2d(as_codes(weight(8, 1, 1, 32)))(pk.quantize(x, CODES), out=CODES)
    codes = pk.Linear(as_codes(weight(32, 8)))(codes, out=CODES)
    x = pk.Linear(weight(32, 32), weights="int4")(pk.tanh(pk.dequantize(codes)))
    x = pk.Linear(weight(16, 32), weights="int8")(x)
    x = pk.Linear(weight(8, 16))(x)
    return pk.softmax(pk.matmul(x, pk.transpose(x, (0, 1, 3, 2))))
