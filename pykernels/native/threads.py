"""How many threads a run may use."""

import math
import os
from numbers import Integral

from pykernels.errors import ArgumentError
from pykernels.native.runtime import runtime
from pykernels.native.topology import cgroup_quota

MAX_THREADS: int = runtime.PK_MAX_THREADS


class _Setting:
    count = 0  # until the default is first needed


setting = _Setting()


def check_threads(count: object, source: str = "threads") -> int:
    if not isinstance(count, Integral) or not 1 <= int(count) <= MAX_THREADS:
        raise ArgumentError(f"{source} is {count!r}; expected a whole number from 1 to {MAX_THREADS}")
    return int(count)


def default_threads() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    count = math.ceil(min(allowed, cgroup_quota(), MAX_THREADS))
    if cap := os.environ.get("PYKERNELS_THREADS", "").strip():
        count = min(count, check_threads(int(cap) if cap.isdecimal() else cap, "PYKERNELS_THREADS"))
    return count


def get_threads() -> int:
    """The thread count of operators and models that were not given their own."""
    setting.count = setting.count or default_threads()
    return setting.count


def set_threads(count: int, spin: bool = True) -> None:
    """Sets the default thread count. With `spin=False`, idle workers sleep at once."""
    setting.count = check_threads(count)
    runtime.pk_set_spin(bool(spin))
