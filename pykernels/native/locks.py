"""A lock that a forked child finds open, whichever thread of its parent held it."""

import os
import threading
from weakref import WeakSet


class Lock:
    """Reentrant. Enter it as `with lock.current:`."""

    def __init__(self) -> None:
        self.current = threading.RLock()
        _LOCKS.add(self)


_LOCKS: WeakSet[Lock] = WeakSet()


def _renew() -> None:
    for lock in _LOCKS:
        lock.current = threading.RLock()


os.register_at_fork(after_in_child=_renew)
