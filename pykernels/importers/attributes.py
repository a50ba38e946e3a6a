"""A node's attributes, which notice what its rule overlooks.

An importer gives each run of a rule `attributes.unread()`, and calls `check_handled` after it. So an
attribute that the file sets, and that the rule neither reads nor ignores by name, refuses the node.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pykernels.errors import ModelError, UnsupportedError
from pykernels.ir import Value
from pykernels.native.memory import DType
from pykernels.quantization import NARROW_TYPES


class UnhandledError(UnsupportedError):
    """Refuses a node outright: nothing says that a fallback would do any better with the attribute."""


@dataclass(frozen=True, eq=False)
class Attributes:
    given: Mapping[str, Any]  # by the file
    defaults: Mapping[str, Any]  # by the format
    handled: set[str] = field(default_factory=set)

    def unread(self) -> "Attributes":
        return Attributes(self.given, self.defaults)

    def check_handled(self) -> None:
        for name, value in self.given.items():
            if name in self.handled or (name in self.defaults and np.array_equal(value, self.defaults[name])):
                continue
            raise UnhandledError(f"its rule does not handle the attribute {name!r}, which is {value!r:.60}")


class HasAttributes:
    """How rules read the nodes of every format."""

    __slots__ = ()
    attributes: Attributes

    def __getitem__(self, name: str) -> Any:
        """The attribute, or its default in the format."""
        self.attributes.handled.add(name)
        given, defaults = self.attributes.given, self.attributes.defaults
        try:
            return given[name] if name in given else defaults[name]
        except KeyError:
            raise ModelError(f"the attribute {name!r} is missing") from None

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self.attributes.given or name in self.attributes.defaults else default

    def choice(self, name: str, handled: Collection[Any], default: Any = None) -> Any:
        """An attribute that must be one of `handled`. If that is a dict, gives what the attribute maps to."""
        value = self[name] if default is None else self.get(name, default)
        if value not in handled:
            expected = ", ".join(map(repr, handled))
            raise UnhandledError(f"its attribute {name!r} is {value!r}; expected one of {expected}")
        return handled[value] if isinstance(handled, Mapping) else value

    def ignore(self, *names: str) -> None:
        """States that these attributes cannot change this node's results."""
        self.attributes.handled.update(names)


def check_result_types(results: Iterable[Value], declared: Iterable[DType | None]) -> None:
    for position, (value, wanted) in enumerate(zip(results, declared, strict=False)):
        if wanted is not None and wanted.name in NARROW_TYPES:
            wanted = NARROW_TYPES[wanted.name][0]
        if wanted is not None and (found := value.dtype) is not None and found != wanted:
            raise UnsupportedError(f"its output {position} must have dtype {wanted}; its rule gives {found}")
