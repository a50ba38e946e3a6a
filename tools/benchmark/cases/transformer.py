"""Attention and rotary embedding."""

from functools import partial
from typing import Any

import numpy as np

import pykernels as pk
from tools.benchmark.case import Case, Contest, OnnxNode, noise, operator_contest


def attention(
    heads: int, groups: int, queries: int, keys: int, depth: int, causal: bool, threads: int
) -> Contest:
    def in_torch(torch: Any, *inputs: Any) -> Any:
        return torch.nn.functional.scaled_dot_product_attention(
            *inputs, is_causal=causal, enable_gqa=heads != groups
        )

    return operator_contest(
        threads,
        [noise(1, heads, queries, depth) / 2, *noise(2, 1, groups, keys, depth)],
        partial(pk.attention, causal=causal),
        torch=in_torch,
        onnx=OnnxNode("Attention", {"is_causal": int(causal)}, opset=23),
        operations=4 * heads * queries * keys * depth,
    )


def rotary(heads: int, tokens: int, depth: int, interleaved: bool, threads: int) -> Contest:
    angles = noise(1, tokens, depth // 2)

    def plainly(module: Any, x: Any, cos: Any, sin: Any) -> Any:
        a, b = (x[..., ::2], x[..., 1::2]) if interleaved else (x[..., : depth // 2], x[..., depth // 2 :])
        return module.stack([a * cos - b * sin, b * cos + a * sin], -1 if interleaved else -2).reshape(
            x.shape
        )

    return operator_contest(
        threads,
        [noise(1, heads, tokens, depth), np.cos(angles), np.sin(angles)],
        partial(pk.rotary_embedding, interleaved=interleaved),
        numpy=partial(plainly, np),
        torch=plainly,
        onnx=OnnxNode("RotaryEmbedding", {"interleaved": int(interleaved)}, opset=23),
    )


CASES = [
    Case("attention/16_tokens_small", partial(attention, 12, 12, 16, 16, 32, False)),
    Case("attention/128_tokens_large", partial(attention, 12, 12, 128, 128, 32, False)),
    Case("attention/1024_tokens_large", partial(attention, 4, 4, 1024, 1024, 64, False)),
    Case("attention/causal_large", partial(attention, 4, 4, 1024, 1024, 64, True)),
    Case("attention/one_query_awkward", partial(attention, 12, 4, 1, 777, 64, False)),
    Case("attention/odd_sizes_awkward", partial(attention, 7, 7, 41, 53, 15, False)),
    Case("rotary/halves_small", partial(rotary, 8, 1, 64, False)),
    Case("rotary/halves_large", partial(rotary, 16, 512, 128, False)),
    Case("rotary/interleaved_awkward", partial(rotary, 7, 99, 22, True)),
]
