"""Operators that put things in order."""
