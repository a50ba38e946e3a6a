"""Loads plugins, each on its own, so that a broken one is reported and the rest keep working."""

import os
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from importlib import import_module
from typing import Any, NamedTuple

import pluggy

from pykernels.errors import PluginError
from pykernels.native.library import core
from pykernels.registry import hooks
from pykernels.registry.kernels import Contract, Kernel

KINDS = ("kernels", "operators", "rewrites", "importers", "devices")
BUILT_IN = ("pykernels.graph.cpu_device", "pykernels.ops", "pykernels.rewrites", "pykernels.importers")


class PluginStatus(NamedTuple):
    name: str
    state: str  # "loaded", "disabled" or "failed"
    cause: str = ""


class Entry(NamedTuple):
    item: Any
    plugin: str


def _key(item: Any) -> str:
    return str(getattr(item, "key", None) or item.name)


class Registry:
    """What the plugins registered: for each of KINDS, entries by name."""

    def __init__(self, plugins: Mapping[str, Callable[[], object]], disabled: Iterable[str] = ()) -> None:
        self.entries: dict[str, dict[str, Entry]] = {kind: {} for kind in KINDS}
        self.plugins = [
            PluginStatus(name, "disabled") if name in disabled else self._load(name, load)
            for name, load in plugins.items()
        ]
        self.contracts = {item.family: item for item in self.items("kernels") if isinstance(item, Contract)}
        self.kernels: dict[str, list[Kernel]] = {}
        for item in self.items("kernels"):
            if isinstance(item, Kernel):
                self.kernels.setdefault(item.contract, []).append(item)

    def items(self, kind: str) -> list[Any]:
        return [entry.item for entry in self.entries[kind].values()]

    def plugin_of(self, kind: str, item: Any) -> str:
        entry = self.entries[kind].get(_key(item))
        return entry.plugin if entry else "unregistered"

    def _load(self, name: str, load: Callable[[], object]) -> PluginStatus:
        try:
            offered = self._ask(name, load())
            self._check_kernels(self.entries["kernels"] | offered["kernels"], offered["kernels"])
        except Exception as error:
            if name in BUILT_IN:
                raise
            return PluginStatus(name, "failed", f"{type(error).__name__}: {error}")
        for kind, entries in offered.items():
            self.entries[kind] |= entries
        return PluginStatus(name, "loaded")

    def _ask(self, name: str, plugin: object) -> dict[str, dict[str, Entry]]:
        manager = pluggy.PluginManager(hooks.PROJECT)
        manager.add_hookspecs(hooks)
        manager.register(plugin, name)
        manager.check_pending()
        offered: dict[str, dict[str, Entry]] = {kind: {} for kind in KINDS}

        def register(kind: str, *items: Any) -> None:
            for item in items:
                key = _key(item)
                if holder := self.entries[kind].get(key) or offered[kind].get(key):
                    raise PluginError(f"the name {key!r} is already registered by {holder.plugin}")
                offered[kind][key] = Entry(item, name)

        for kind in KINDS:
            getattr(manager.hook, f"register_{kind}")(register=partial(register, kind))
        return offered

    @staticmethod
    def _check_kernels(known: dict[str, Entry], offered: dict[str, Entry]) -> None:
        for kernel, _ in offered.values():
            if not isinstance(kernel, Kernel):
                continue
            if kernel.library.abi != core.abi:
                raise PluginError(
                    f"built for ABI version {kernel.library.abi}, but this is {core.abi}; rebuild it"
                )
            if kernel.family not in known:
                raise PluginError(f"{kernel.name} is for the unknown contract {kernel.family!r}")
            if kernel.version != (version := known[kernel.family].item.version):
                raise PluginError(
                    f"{kernel.name} is for version {kernel.version} of its contract, not {version}"
                )


@cache
def get_registry() -> Registry:
    """The built-in plugins, then the installed ones by name. Install order never decides."""
    from importlib.metadata import entry_points

    plugins: dict[str, Callable[[], object]] = {name: partial(import_module, name) for name in BUILT_IN}
    plugins |= {
        point.name: point.load
        for point in sorted(entry_points(group=hooks.PROJECT), key=lambda point: point.name)
    }
    return Registry(plugins, os.environ.get("PYKERNELS_DISABLE_PLUGINS", "").replace(",", " ").split())
