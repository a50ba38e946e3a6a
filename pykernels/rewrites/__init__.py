"""The built-in plugin of rewrites. It registers whatever its modules define."""

from pykernels.ir import Rewrite
from pykernels.registry import Register, collect, hookimpl


@hookimpl
def register_rewrites(register: Register) -> None:
    register(*collect([__name__], Rewrite))
