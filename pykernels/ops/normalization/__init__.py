"""Normalizations."""

from pykernels.ops.normalization.functions import layer_norm, log_softmax, rms_norm, softmax

__all__ = ["layer_norm", "log_softmax", "rms_norm", "softmax"]
