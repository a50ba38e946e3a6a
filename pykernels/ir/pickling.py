"""The pickled form of pykernels objects: a version, and the public call that makes the object anew.

So a pickle names no internal class and holds no packed weights, and dispatch happens where it is loaded.
"""

from dataclasses import asdict, fields
from importlib import import_module
from typing import Any

from pykernels.errors import UnsupportedError
from pykernels.ir.hints import Hint, Tuning, from_version_1
from pykernels.ir.target import Options

VERSION = 2


def pickled(maker: str, *args: Any, options: Options | None = None, **kwargs: Any) -> tuple[Any, ...]:
    """A result for `__reduce__` that stands for `pykernels.<maker>(*args, **kwargs)` with `options`."""
    if options:
        given = {field.name: getattr(options, field.name) for field in fields(options)}
        kwargs |= {name: value for name, value in given.items() if value != getattr(Options, name)}
        if options.tuning:
            kwargs["tuning"] = [asdict(hint) for hint in options.tuning.hints.values()]
    return unpickle, (VERSION, maker, args, kwargs)


def _without_strassen(choices: dict[str, Any]) -> dict[str, Any]:
    """Stored options and hints may ask for this algorithm or its kernels, which no longer exist."""
    return {
        name: value
        for name, value in choices.items()
        if not (name in ("algorithm", "kernel") and str(value).startswith("strassen"))
    }


def unpickle(version: int, maker: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """What `pickle` calls to load a pykernels object."""
    if version not in range(1, VERSION + 1):
        raise UnsupportedError(
            f"the pickle has format version {version}; this pykernels reads 1 to {VERSION}"
        )
    kwargs = _without_strassen(kwargs)
    if "tuning" in kwargs:
        hints = [Hint(**_without_strassen(hint)) for hint in kwargs["tuning"]]
        kwargs["tuning"] = Tuning(map(from_version_1, hints) if version == 1 else hints)
    return getattr(import_module("pykernels"), maker)(*args, **kwargs)


unpickle.__module__ = "pykernels"  # stored pickles hold this name, so it must never move
