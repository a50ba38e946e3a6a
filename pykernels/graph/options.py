"""The keyword options that operators, `compile` and `load` all take."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from pykernels.errors import DTypeError
from pykernels.graph.tuning import Tuning, read_tuning
from pykernels.native.cpu import Cpu, host_cpu
from pykernels.native.threads import check_threads
from pykernels.registry.plugins import get_registry


@dataclass(frozen=True)
class Options:
    threads: int | None = None  # None follows `set_threads`
    max_isa: str | None = None
    precision: str = "f32"
    device: str = "cpu"
    target: str | None = None  # a machine that the device plans for, in place of its own
    settings: str | None = None  # forces the device's own choices
    strict: bool = False  # refuse nodes that would run as NumPy reference code
    kernel: str | None = None
    algorithm: str | None = None
    tuning: Tuning | None = None  # given as the path of a file

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> "Options":
        known = [field.name for field in fields(cls)]
        if unknown := [name for name in given if name not in known]:
            raise DTypeError(f"unknown option {unknown[0]!r}; the options are {', '.join(known)}")
        options = cls(**{name: value for name, value in given.items() if value is not None})
        for name in ("max_isa", "precision", "device", "target", "settings", "kernel", "algorithm"):
            if not isinstance(value := getattr(options, name), str | None):
                raise DTypeError(f"{name} is {value!r}; expected a name")
        if options.threads is not None:
            check_threads(options.threads)
        cpu = options.cpu()
        if not isinstance(options.tuning, Tuning | None):
            name_machine = getattr(get_registry().find("devices", options.device), "machine", None)
            return replace(
                options, tuning=read_tuning(options.tuning, cpu, name_machine and name_machine(options))
            )
        return options

    def cpu(self) -> Cpu:
        return host_cpu().capped(self.max_isa)
