"""Operators in NumPy, for nodes that no rule takes and that onnx's evaluator cannot be trusted with.

A definition takes the node's inputs as arrays, and its attributes as keywords. It may also ask for the
opset's `version`. The shapes of its results must follow from the shapes of its inputs and from constants.
"""

from collections.abc import Callable
from typing import Any

from pykernels.importers.onnx.definitions import features, general, predictors, sampling, trees

DEFINITIONS: dict[str, Callable[..., Any]] = {
    name: definition
    for family in (features, general, predictors, sampling, trees)
    for name, definition in family.DEFINITIONS.items()
}
