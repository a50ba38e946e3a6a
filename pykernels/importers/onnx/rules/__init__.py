"""The built-in rules, one module per family. Importing a module adds its rules to the table."""

import pkgutil
from importlib import import_module

from pykernels.importers.onnx.node import RULES

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    import_module(_module.name)

BUILT_IN = RULES
