"""The five hooks. Each hands a plugin a `register` callback that takes any number of items."""

import pkgutil
from collections.abc import Callable
from importlib import import_module
from typing import Any

import pluggy

PROJECT = "pykernels"
hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)

Register = Callable[..., None]


@hookspec
def register_kernels(register: Register) -> None:
    """Register `Contract`s, and the `Kernel`s that `kernels_of` reads from a built library."""


@hookspec
def register_operators(register: Register) -> None:
    """Register subclasses of `Op`, and of `Algorithm`."""


@hookspec
def register_rewrites(register: Register) -> None:
    """Register `Rewrite`s."""


@hookspec
def register_importers(register: Register) -> None:
    """Register `Importer`s, and `ImportRule`s for their formats."""


@hookspec
def register_devices(register: Register) -> None:
    """Register `Device`s."""


def collect(package_name: str, kind: type) -> list[Any]:
    """The instances and subclasses of `kind` that a package's modules define, each once."""
    package = import_module(package_name)
    found: dict[int, Any] = {}
    for module in pkgutil.walk_packages(package.__path__, f"{package_name}."):
        for item in vars(import_module(module.name)).values():
            is_subclass = isinstance(item, type) and item.__module__ == module.name and issubclass(item, kind)
            if is_subclass or isinstance(item, kind):
                found[id(item)] = item
    return list(found.values())
