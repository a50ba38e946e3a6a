"""The contract of the kernels that measure bandwidth."""

from pykernels.registry.kernels import Contract

STREAM = Contract("stream", 1, "pykernels.testing.peak:check_stream")
