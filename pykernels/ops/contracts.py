"""Contracts that need no cost model, and belong to no one operator family."""

from pykernels.registry.kernels import Contract

COPY = Contract("copy", 1, "pykernels.testing.movement:check_copy")
PEAK = Contract("peak", 1, "pykernels.testing.peak:check_peak")
