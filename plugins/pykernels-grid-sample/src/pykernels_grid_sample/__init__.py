"""Grid sampling for pykernels: a function, and the hooks that register its operator, kernel and ONNX rule."""

from typing import Any

import pykernels as pk
from pykernels.plugin import (
    Contract,
    ImportRule,
    Register,
    Value,
    apply,
    hookimpl,
    kernels_of,
    operator_cache,
)
from pykernels_grid_sample.op import LIBRARY, GridSample

__all__ = ["grid_sample"]

ONNX_MODES = {"bilinear": "linear", "linear": "linear", "nearest": "nearest"}  # opset 20 dropped the "bi"

_program = operator_cache(GridSample)


def grid_sample(
    x: Any,
    grid: Any,
    *,
    mode: str = "linear",
    padding: str = "zeros",
    align_corners: bool = False,
    layout: str = "nhwc",
    out: Any = None,
) -> Any:
    """Samples the images `x` at the positions in `grid`: [N, H, W, 2] of (x, y), from -1 to 1."""
    if layout not in ("nhwc", "nchw"):
        raise pk.ArgumentError(f"grid_sample: layout is {layout!r}; expected 'nhwc' or 'nchw'")
    return _program(mode, padding, bool(align_corners), layout == "nchw")(x, grid, out=out)


def _translate(node: Any, x: Value, grid: Value) -> Value:
    if node["mode"] not in ONNX_MODES:
        raise pk.UnsupportedError(f"mode is {node['mode']!r}; only linear and nearest are covered")
    op = GridSample(
        ONNX_MODES[node["mode"]], node["padding_mode"], bool(node["align_corners"]), channels_first=True
    )
    return apply(op, x, grid)


pykernels_api_version = 1


@hookimpl
def register_kernels(register: Register) -> None:
    register(Contract("grid_sample", 1, f"{__name__}.checker:check_grid_sample"), *kernels_of(LIBRARY))


@hookimpl
def register_operators(register: Register) -> None:
    register(GridSample)


@hookimpl
def register_importers(register: Register) -> None:
    register(ImportRule("onnx", "GridSample", _translate))
