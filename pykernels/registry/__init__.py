"""Plugins, what they register, and the choice among kernels."""
