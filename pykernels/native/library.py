"""What one `pykernels_add_kernels` call built: a manifest, a library per ISA, and drivers."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from pykernels.errors import PluginError
from pykernels.native.cpu import ISAS, host_cpu
from pykernels.native.runtime import built, ffi, runtime


class Library:
    """Wraps the package that the build wrote.

    The core's shared libraries are opened when a symbol is needed. A plugin's are opened at once, so that
    a bad one fails the plugin, and not some later operator that chose its kernel.
    """

    def __init__(self, package: Any) -> None:
        self.ffi = package.ffi
        self.folder = Path(package.__file__).parent
        manifest = json.loads((self.folder / "manifest.json").read_bytes())
        self.name: str = manifest["name"]
        self.manifest: list[list[Any]] = manifest["kernels"]
        self.parts = [part for part in manifest["libraries"] if self.path(part).exists()]
        self.opened: dict[str, Any] = {}
        self._symbols: dict[str, Any] = {}
        if package is not built:
            self._verify(manifest)

    def _verify(self, manifest: dict[str, Any]) -> None:
        if (abi := manifest["abi"]) != runtime.PK_ABI_VERSION:
            raise PluginError(
                f"{self.name} is for ABI version {abi}, but this is {runtime.PK_ABI_VERSION}; rebuild it"
            )
        for part in manifest["libraries"]:
            if part == "drivers" or (part in ISAS and not host_cpu().obstacle(part)):
                self.open(part)

    def path(self, part: str) -> Path:
        """The file of an ISA's kernels, or of the "drivers"."""
        return self.folder / f"lib{self.name}_{part}.so"

    def open(self, part: str) -> Any:
        if part not in self.opened:
            error = ffi.new("const char **")
            handle = runtime.pk_open_library(os.fsencode(self.path(part)), error)
            if not handle:
                reason = os.fsdecode(ffi.string(error[0]))
                raise PluginError(f"cannot open a library of {self.name}: {reason}")
            self.opened[part] = handle
        return self.opened[part]

    def symbol(self, part: str, name: str) -> Any:
        if name not in self._symbols:
            address = runtime.pk_find_symbol(self.open(part), name.encode())
            if not address:
                raise PluginError(f"{self.path(part)} has no symbol {name}")
            self._symbols[name] = address
        return self._symbols[name]

    def driver(self, name: str) -> "Driver":
        return Driver(self, name)


class Driver(NamedTuple):
    """A loop nest defined with PK_DRIVER(name)."""

    library: Library
    name: str

    @property
    def task(self) -> Any:
        return self.library.symbol("drivers", f"pk_{self.name}_task")


core = Library(built)
