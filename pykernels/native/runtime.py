"""The runtime library: executor, thread pool and CPU probe."""

import os
from importlib import import_module
from pathlib import Path
from typing import Any

from pykernels.native.interpreter import check_interpreter

check_interpreter()
built: Any = import_module("pykernels.native.built")
BUILT_FOLDER = Path(built.__file__).parent

ffi = built.ffi
# cffi closes a library at exit, and worker threads would be left running in unmapped code.
runtime = ffi.dlopen(str(BUILT_FOLDER / "libpykernels_runtime.so"), os.RTLD_NOW | os.RTLD_NODELETE)
