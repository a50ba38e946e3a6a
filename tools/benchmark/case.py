"""What a benchmark case is, and how to state one for a single operator."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import threadpoolctl

import pykernels as pk
from pykernels.native.memory import Array
from tools.benchmark import peers
from tools.benchmark.peers import Call

CACHE = Path(tempfile.gettempdir()) / "pykernels-benchmark"

Openers = dict[str, Callable[[], Call]]


class Contest(NamedTuple):
    """Contestants by name. The first peer that opens gives the expected answer."""

    openers: Openers
    operations: float = 0  # multiplies and adds of the direct, dense method
    bytes: float = 0  # read from inputs; the outputs are added to it
    requests: int = 0  # that a call serves, if it is timed only once after each opening


@dataclass(frozen=True)
class Case:
    name: str  # family/case; an operator case ends in _small, _large or _awkward
    contest: Callable[[int], Contest]  # given the thread count
    tolerance: float = 1e-4  # RMS error, relative to the expected answer's RMS
    arithmetic: str = "f32"  # the peak that `operations` is held against


class OnnxNode(NamedTuple):
    """One ONNX node, which takes the case's inputs and then `constants`. None skips an input."""

    op: str
    attributes: dict[str, Any] | None = None
    constants: Sequence[Any] = ()
    opset: int = 20
    domain: str = ""

    def save(self, inputs: Sequence[Array]) -> Path:
        import onnx
        from onnx import helper, numpy_helper

        described = [
            helper.make_tensor_value_info(f"x{i}", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for i, x in enumerate(inputs)
        ]
        constants = {f"c{i}": data for i, data in enumerate(self.constants)}
        names = [info.name for info in described] + [
            "" if data is None else name for name, data in constants.items()
        ]
        node = helper.make_node(self.op, names, ["y"], domain=self.domain, **(self.attributes or {}))
        weights = [
            numpy_helper.from_array(np.asarray(data), name)
            for name, data in constants.items()
            if data is not None
        ]
        graph = helper.make_graph(
            [node], self.op, described, [helper.make_empty_tensor_value_info("y")], weights
        )
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        path = CACHE / f"{self.op}.onnx"
        onnx.save(
            onnx.shape_inference.infer_shapes(helper.make_model(graph, opset_imports=opsets, ir_version=10)),
            path,
        )
        return path


def noise(*shape: int, dtype: Any = np.float32) -> Array:
    rng = np.random.default_rng(shape)
    return (
        rng.standard_normal(shape).astype(dtype)
        if np.dtype(dtype).kind == "f"
        else rng.integers(0, 127, shape, dtype)
    )


def operator_contest(
    threads: int,
    inputs: Sequence[Array],
    ours: Callable[..., Any],
    *,
    numpy: Callable[..., Any] | None = None,
    torch: Callable[..., Any] | None = None,
    onnx: OnnxNode | None = None,
    operations: float = 0,
) -> Contest:
    """One operator through each library's Python API. Every function takes the inputs; `torch` takes the
    torch module first, and gets them as tensors."""

    def open_torch() -> Call:
        import torch as module

        assert torch
        module.set_num_threads(threads)
        return partial(torch, module, *map(module.from_numpy, inputs))

    threadpoolctl.threadpool_limits(threads, "blas")
    pk.set_threads(threads)
    openers: Openers = {"numpy": lambda: partial(numpy, *inputs)} if numpy else {}
    if torch:
        openers["torch"] = open_torch
    if onnx:
        path, feeds = onnx.save(inputs), {f"x{i}": x for i, x in enumerate(inputs)}
        openers["onnxruntime"] = partial(peers.onnxruntime, path, threads, feeds)
        openers["openvino"] = partial(peers.openvino, path, threads, feeds)
    openers["pykernels"] = lambda: partial(ours, *inputs)
    return Contest(openers, operations, sum(x.nbytes for x in inputs))
