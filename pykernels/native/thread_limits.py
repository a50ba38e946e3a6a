"""Lets threadpoolctl see and set the default thread count."""

import threadpoolctl

from pykernels.native.threads import MAX_THREADS, get_threads, setting


class Controller(threadpoolctl.LibController):  # type: ignore[misc]
    user_api = internal_api = "pykernels"
    filename_prefixes = ("libpykernels_runtime",)

    def get_num_threads(self) -> int:
        return get_threads()

    def set_num_threads(self, count: int) -> None:
        setting.count = min(max(count, 1), MAX_THREADS)

    def get_version(self) -> None:
        return None


threadpoolctl.register(Controller)
