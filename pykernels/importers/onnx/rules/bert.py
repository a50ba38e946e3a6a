"""The fused operators that ONNX Runtime's optimizer leaves in text encoders."""

from functools import partial

import numpy as np

from pykernels.errors import UnsupportedError
from pykernels.importers.building import (
    ALL,
    binary,
    cast,
    index,
    like,
    padded,
    positions,
    reshape,
    sizes_as_data,
    transpose,
    where,
)
from pykernels.importers.deferral import Deferred, dtype_of, rank_of, shape_of
from pykernels.importers.onnx.node import OnnxNode, rule
from pykernels.importers.onnx.rules.transformer import join_heads, split_heads
from pykernels.ir import Node, Value, apply
from pykernels.ops.linear.op import Linear
from pykernels.ops.movement.indexing import Gather
from pykernels.ops.movement.views import Split
from pykernels.ops.normalization.norm_op import LayerNorm
from pykernels.ops.reduction.op import Reduce
from pykernels.ops.transformer.attention_op import Attention


def _positions(tokens: Value) -> Value:
    """The place of each token of [B, T, ...] in its sentence."""
    return apply(Deferred("Range", lambda x: positions(shape_of(x)[1], dtype=np.int32)), tokens)


@rule("com.microsoft.EmbedLayerNormalization")
def _embed(
    node: OnnxNode, tokens: Value, segments: Value | None, words: Value, places: Value, *rest: Value | None
) -> list[Value]:
    node.ignore("mask_index_type")
    kinds, scale, shift, mask, indices = padded(rest, 5)[:5]
    total = binary(
        "add", apply(Gather(), words, tokens), apply(Gather(), places, indices or _positions(tokens))
    )
    if kinds and segments:
        total = binary("add", total, apply(Gather(), kinds, segments))
    y = apply(LayerNorm(-1, node.get("epsilon", 1e-12)), total, scale, shift)
    counted = cast(binary("equal", mask, like(mask, 1)), np.int32) if mask else None
    lengths = apply(Reduce("sum", (1,)), counted or binary("multiply", tokens, like(tokens, 0)))
    y.rank = 3
    return [y, lengths, total]


def _visible(keys: Value, k: Value) -> Value:
    """Which keys count, as [B, 1, T, S].

    `keys` is flags [B, S] or [B, T, S], or else where each sentence ends [B], and then maybe where it starts.
    """
    (batch, length, _), shape = shape_of(k), shape_of(keys)
    if len(shape) > 1:
        flags = binary("greater", keys, like(keys, 0))
        return index(flags, ALL, None, ...) if len(shape) == 3 else index(flags, ALL, None, None, ALL)
    if shape not in ((batch,), (2 * batch,)):
        raise UnsupportedError(f"its mask has shape {shape}; expected ({batch},) or ({2 * batch},)")
    places, limits = positions(length, dtype=dtype_of(keys)), reshape(keys, -1, batch, 1, 1, 1)
    flags = binary("less", places, index(limits, 0))
    if shape == (batch,):
        return flags
    return where(flags, binary("greater_equal", places, index(limits, 1)), flags)


def _attend(
    node: OnnxNode, q: Value, k: Value, v: Value, keys: Value | None, bias: Value | None, is_causal: bool
) -> Value:
    node.ignore("mask_filter_value")  # unless there are `keys`
    if keys:
        flags = apply(Deferred("Attention", _visible), keys, k)
        hidden = where(flags, like(q, 0), like(q, node.get("mask_filter_value", -10000.0)))
        bias = binary("add", bias, hidden) if bias else hidden
    heads = (split_heads(x, node["num_heads"]) for x in (q, k, v))
    return join_heads(apply(Attention(node.get("scale") or None, is_causal), *heads, bias))


@rule("com.microsoft.Attention")
def _attention(node: OnnxNode, x: Value, weight: Value, *rest: Value | None) -> Value:
    bias, keys, past, scores = padded(rest, 4)[:4]
    if past or node.output_count > 1 or node.get("do_rotary") or (keys and rank_of(keys) > 3):
        raise UnsupportedError("its forms for decoders are not supported")
    node.ignore("past_present_share_buffer", "rotary_embedding_dim")
    projected = apply(Linear(), x, transpose(weight, 1, 0), bias, None)
    q, k, v = Node(Split(-1, node.get("qkv_hidden_sizes") or 3), [projected]).outputs
    return _attend(node, q, k, v, keys, scores, bool(node.get("unidirectional")))


@rule("com.microsoft.MultiHeadAttention")
def _multi_head_attention(node: OnnxNode, q: Value, *rest: Value | None) -> Value:
    k, v, bias, keys, scores = padded(rest, 5)[:5]
    if not (k and v) or rank_of(k) != 3 or any(rest[5:]) or node.output_count > 1:
        raise UnsupportedError("its packed forms, and those for decoders, are not supported")
    is_causal = bool(node.get("unidirectional"))
    if is_causal and (queries := shape_of(q)[1]) < (length := shape_of(k)[1]):
        # ONNX Runtime hides later keys from every query but the last.
        is_causal, rows = False, positions(queries, 0, 2)
        is_last = binary("equal", rows, sizes_as_data([queries - 1]))
        is_visible = binary("logical_or", binary("less_equal", positions(length), rows), is_last)
        scores = where(is_visible, scores or like(q, 0), like(q, -np.inf))
    if bias:
        widths = tuple(shape_of(x)[-1] for x in (q, k, v))
        q, k, v = map(partial(binary, "add"), (q, k, v), Node(Split(0, widths), [bias]).outputs)
    return _attend(node, q, k, v, keys, scores, is_causal)
