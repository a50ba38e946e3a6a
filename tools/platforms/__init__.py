"""Builds pykernels for other processors and with sanitizers, and runs its tests there."""
