"""Contract checkers. They are public, so that plugins run them on their own kernels."""

from pykernels.testing.harness import assert_close, call_kernel, check_kernel, guarded, junk, runnable_kernels

__all__ = ["assert_close", "call_kernel", "check_kernel", "guarded", "junk", "runnable_kernels"]
