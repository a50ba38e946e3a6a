"""Attention and rotary embedding."""

__all__: list[str] = []
