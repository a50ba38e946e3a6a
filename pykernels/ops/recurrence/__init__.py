"""Cells that run along a sequence."""
