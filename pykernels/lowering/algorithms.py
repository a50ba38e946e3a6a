"""Algorithms: rival ways to lower one operator, chosen by estimated cost."""

from typing import Any, ClassVar

from pykernels.ir import Op
from pykernels.registry import Registry, kept_by_registry


class Algorithm:
    """`__init__(site, op, *inputs)` picks kernels and sets `cycles`, or raises Declined. It adds no steps."""

    op: ClassVar[type[Op]]
    # If not just `op`: the operators with that `base` that it takes.
    forms: ClassVar[tuple[type[Op], ...]] = ()
    name: ClassVar[str]
    key: ClassVar[str]
    cycles: float

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            cls.key = "/".join([cls.op.name, cls.name, *(form.name for form in cls.forms)])
        else:
            cls.key = f"{cls.__module__}.{cls.__name__}"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError

    def emit(self) -> Any:
        """Adds the steps, and returns the output tensor or tensors."""
        raise NotImplementedError


def all_algorithms(registry: Registry) -> list[type[Algorithm]]:
    algorithms = [item for item in registry.items("operators") if issubclass(item, Algorithm)]
    return sorted((each for each in algorithms if "name" in vars(each)), key=lambda each: each.name)


@kept_by_registry
def _algorithms_for(registry: Registry, form: type[Op], base: type[Op]) -> list[type[Algorithm]]:
    for_base = [each for each in all_algorithms(registry) if each.op is base]
    return [each for each in for_base if issubclass(form, each.forms or base)]


def algorithms_for(registry: Registry, op: Op) -> list[type[Algorithm]]:
    return _algorithms_for(registry, type(op), type(op.base))


def algorithm_names(registry: Registry) -> list[str]:
    return sorted({algorithm.name for algorithm in all_algorithms(registry)})
