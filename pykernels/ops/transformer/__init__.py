"""Attention and rotary embedding."""

from pykernels.ops.transformer.functions import attention, rotary_embedding

__all__ = ["attention", "rotary_embedding"]
