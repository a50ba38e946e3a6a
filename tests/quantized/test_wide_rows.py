"""MatMulNBits on float inputs, with rows that 8-bit terms cannot hold."""

import numpy as np
import pytest
from onnx_support import floats, make_model

import pykernels as pk
from pykernels.quantization.compressed import pack_fields


@pytest.mark.parametrize("outlier", [-9999, 1e9, 1e36, np.inf])
@pytest.mark.parametrize(("bits", "block", "depth"), [(4, 32, 80), (2, 16, 32), (8, 256, 512)])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_a_huge_input_leaves_the_others_their_digits(outlier, bits, block, depth, has_zero_points):
    rng, count, per_byte = np.random.default_rng(0), -(-depth // block), 8 // bits
    codes = rng.integers(0, 2**bits, (37, count, block), np.uint8)
    zero_point = 1 if has_zero_points else 2 ** (bits - 1)
    codes[::2, 0, 5] = zero_point  # these outputs do not depend on the outlier
    scales = np.float32(rng.uniform(0.5, 1, (37, count)) / 2**bits)
    constants = {"w": pack_fields(codes.reshape(37, count, -1, per_byte), bits), "s": scales, "b": floats(37)}
    constants["z"] = pack_fields(np.ones((37, -(-count // per_byte), per_byte), np.uint8), bits)
    inputs = {"x": floats(3, depth), "r": floats(3, 37)}
    inputs["x"][1, 5] = outlier
    body = f"""p = com.microsoft.MatMulNBits<K={depth}, N=37, bits={bits}, block_size={block}>
                   (x, w, s{", z" if has_zero_points else ""})
               q = Add(p, b) t = Add(q, r) y = Abs(t)"""
    y = pk.load(make_model(body, inputs, constants).SerializeToString(), strict=True).run(inputs)["y"]

    weight = ((codes.astype(float) - zero_point) * scales[..., None]).reshape(37, -1)[:, :depth]
    with np.errstate(invalid="ignore"):
        expected = abs(inputs["x"].astype(float) @ weight.T + constants["b"] + inputs["r"])
    np.testing.assert_allclose(y, expected, rtol=1e-5, atol=1e-4)
