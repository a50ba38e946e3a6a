from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from support import floats, isas, laid_out, layouts, noise, run_native, thread_counts

import pykernels as pk
from pykernels.ir import record
from pykernels.ops.transformer.attention_op import Attention
from pykernels.testing import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

lengths = st.sampled_from([1, 1, 2, 7, 16, 50, 130, 300, 530])
widths = st.sampled_from([1, 3, 16, 32, 40, 100])


def plain_attention(q, k, v, bias=0):
    k, v = (np.repeat(x, q.shape[-3] // x.shape[-3], -3).astype(float) for x in (k, v))
    return np.nan_to_num(softmax(q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1]) + bias, -1)) @ v


@given(
    lengths, lengths, widths, widths, st.sampled_from([(1, 1), (2, 2), (4, 2), (3, 1)]),
    st.sampled_from([None, "keys", "queries", "heads", "bool"]), st.sampled_from([None, None, 0, -3, 200]),
    floats, isas, layouts, thread_counts,
)  # fmt: skip
def test_attention_matches_scipy(
    queries, keys, depth, width, heads, masking, offset, dtype, isa, layout, threads
):
    shapes = [(2, heads[0], queries, depth), (2, heads[1], keys, depth), (2, heads[1], keys, width)]
    inputs = [noise(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]
    bias = 0 if offset is None else np.log(np.tri(queries, keys, offset))
    if masking:
        shape = {"keys": (2, 1, 1, keys), "queries": (queries, 1)}.get(masking, (heads[0], queries, keys))
        inputs.append(noise(*shape) > -0.5 if masking == "bool" else noise(*shape, dtype=dtype))
        bias = bias + (np.log(inputs[3], dtype=float) if masking == "bool" else inputs[3])
    attend = partial(pk.attention, causal=offset is not None, causal_offset=offset or 0)
    y = run_native(attend, *(laid_out(x, layout) for x in inputs), isa=isa, threads=threads)
    assert_close(y, plain_attention(*inputs[:3], bias), 1e-3 if dtype == np.float16 else 5e-6)


@given(
    lengths, lengths, widths, st.sampled_from([(1, 1), (4, 2)]), st.booleans(),
    st.sampled_from([None, 0, -3, 200]), st.sampled_from([np.nan, np.inf, -np.inf, "largest"]),
    st.sampled_from(["k", "v", "kv"]), floats, isas, thread_counts,
)  # fmt: skip
def test_a_hidden_key_reaches_only_the_rows_that_see_it(
    queries, keys, width, heads, is_masked, offset, odd, spoiled, dtype, isa, threads
):
    shapes = {"q": (heads[0], queries, 8), "k": (heads[1], keys, 8), "v": (heads[1], keys, width)}
    clean = {name: noise(*shape, dtype=dtype, seed=ord(name)) for name, shape in shapes.items()}
    inputs, key = {name: x.copy() for name, x in clean.items()}, keys * 2 // 3
    for name in spoiled:
        inputs[name][:, key, ::2] = np.finfo(dtype).max if odd == "largest" else odd
    mask = noise(heads[0], queries, keys) > (0 if is_masked else -np.inf)
    mask[:, 1::5] &= not is_masked  # some rows see nothing
    sees = (mask & np.tri(queries, keys, keys if offset is None else offset, bool))[..., key]
    op = Attention(causal=offset is not None, causal_offset=offset or 0)
    attend = partial(pk.attention, causal=op.causal, causal_offset=op.causal_offset)
    native = pk.compile(attend, max_isa=isa, threads=threads, strict=True)
    for run in (native, lambda q, k, v, mask=None: op.reference(q, k, v, mask)):
        y, before = (run(*given.values(), *([mask] if is_masked else [])) for given in (inputs, clean))
        np.testing.assert_array_equal(y[~sees], before[~sees])
        if spoiled == "v" and odd != "largest":
            np.testing.assert_array_equal(y[sees][:, ::2], odd)
            np.testing.assert_array_equal(y[..., 1::2], before[..., 1::2])
        elif odd is np.nan:
            assert np.isnan(y[sees]).all()


@pytest.mark.parametrize("fill", [-np.inf, -1e30, np.finfo(np.float32).min])
@pytest.mark.parametrize("odd", [np.nan, 1e36])
def test_spelled_out_attention_hides_the_scores_that_it_replaces(fill, odd):
    q, k, v = (noise(2, 9, 16, seed=seed) for seed in range(3))
    mask, expected = np.arange(9) != 4, plain_attention(q, np.delete(k, 4, 1), np.delete(v, 4, 1))
    k[:, 4] = odd

    def attend(q, k, v, mask):
        return pk.softmax(pk.where(mask, q @ pk.transpose(k, (0, 2, 1)) * 0.25, float(fill))) @ v

    assert_close(run_native(attend, q, k, v, mask), expected, 5e-6)


@pytest.mark.parametrize("causal", [False, True])
def test_attention_is_the_same_on_any_threads(causal):
    inputs = [noise(700, 24, seed=seed) for seed in range(3)]
    one, three = (
        run_native(partial(pk.attention, causal=causal), *inputs, threads=threads) for threads in (1, 3)
    )
    np.testing.assert_array_equal(one, three)


@pytest.mark.parametrize("only_adds", [False, True])
@pytest.mark.parametrize("padding", [-1e4, -1e30, np.finfo(np.float32).min, -np.inf])
@pytest.mark.parametrize("odd", [1, 1e5, 1e37, np.inf, np.nan])
@pytest.mark.parametrize("operand", range(3))
def test_padding_is_skipped_only_where_it_adds_nothing(only_adds, padding, odd, operand):
    lengths = np.array([300, 299, 270, 256, 40, 1, 0])
    mask = np.where(np.arange(300) < lengths[:, None, None], 0, padding).astype(np.float32)
    inputs = [noise(7, rows, 8, seed=seed) for seed, rows in enumerate((100, 300, 300))]
    inputs[operand][2:-1, -2, 3] = odd
    op = Attention(0.5, only_adds=only_adds)

    def attend(mask, threads):
        return run_native(partial(record, op), *inputs, mask, threads=threads)

    y = attend(mask, threads=1)
    np.testing.assert_allclose(y, attend(mask.repeat(100, 1), threads=1), rtol=1e-5, atol=1e-6)
    np.testing.assert_array_equal(y, attend(mask, threads=16))


def test_heads_split_from_one_projection_are_never_copied():
    def layer(x):
        q, k, v = (pk.transpose(x[:, i], (1, 0, 2)) for i in range(3))
        return pk.transpose(pk.attention(q, k, v), (1, 0, 2)).reshape(20, 128)

    x, program = noise(20, 3, 4, 32), pk.compile(layer, strict=True)
    assert_close(program(x), plain_attention(*x.transpose(1, 2, 0, 3)).transpose(1, 0, 2).reshape(20, 128))
    assert len(program.explain(x).steps) == 1


def test_long_sequences_need_no_score_matrix():
    x = np.zeros((8192, 64), np.float32)
    assert pk.compile(pk.attention, threads=1).plan_for([x, x, x]).workspace_bytes < 1 << 20


def test_attention_with_empty_axes():
    q, v = noise(2, 3, 4), noise(2, 5, 6)
    assert_close(run_native(pk.attention, q, q[:, :0], v[:, :0]), np.zeros((2, 3, 6)))
    assert_close(
        run_native(pk.attention, q[..., :0], v[..., :0], v), np.repeat(v.mean(1, keepdims=True), 3, 1)
    )


@given(st.integers(0, 40), st.integers(0, 3), st.booleans(), floats, isas, layouts)
def test_rotary_embedding_is_a_complex_product(pairs, extra, interleaved, dtype, isa, layout):
    x, angles = noise(2, 3, 5, 2 * pairs + extra, dtype=dtype), noise(5, pairs)
    cos, sin = np.cos(angles).astype(dtype), np.sin(angles).astype(dtype)
    turn = partial(pk.rotary_embedding, interleaved=interleaved)
    y = run_native(turn, *(laid_out(data, layout) for data in (x, cos, sin)), isa=isa)
    real = 2 * np.arange(pairs) if interleaved else np.arange(pairs)
    imaginary, expected = real + (1 if interleaved else pairs), x.astype(float)
    turned = (expected[..., real] + 1j * expected[..., imaginary]) * (cos + 1j * sin)
    expected[..., real], expected[..., imaginary] = turned.real, turned.imag
    assert_close(y, expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: pk.attention(x, x[:2], x[:2]), "where G divides H"),
        (lambda x: pk.attention(x, x, x[:, :2]), "q, k and v have shapes"),
        (lambda x: pk.attention(x, x, x, x), r"mask has shape \(3, 4, 6\)"),
        (lambda x: pk.attention(x, x, x, scale="1"), "scale is '1'"),
        (lambda x: pk.rotary_embedding(x, x, x), "P at most D / 2"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(pk.Error, match=message):
        call(np.ones((3, 4, 6), np.float32))
