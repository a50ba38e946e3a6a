"""Quantized operators."""

__all__: list[str] = []
