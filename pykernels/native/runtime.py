"""The runtime library: executor, thread pool and CPU probe."""

from importlib import import_module
from pathlib import Path
from typing import Any

built: Any = import_module("pykernels.native.built")
BUILT_FOLDER = Path(built.__file__).parent

ffi = built.ffi
runtime = ffi.dlopen(str(BUILT_FOLDER / "libpykernels_runtime.so"))
