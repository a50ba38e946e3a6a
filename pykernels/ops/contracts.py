"""Contracts that need no cost model, and belong to no one operator family."""

from pykernels.registry.kernels import Contract

MOVE = Contract("move", 1, "pykernels.testing.movement:check_move")
PEAK = Contract("peak", 1, "pykernels.testing.peak:check_peak")
