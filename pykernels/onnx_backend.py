"""pykernels behind onnx's backend interface. The module itself can be passed as a backend."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, ValueInfoProto, defs, helper
from onnx.backend import base

from pykernels.errors import UnsupportedError
from pykernels.ir import refuse_masked
from pykernels.program import Model, load


class Prepared(base.BackendRep):
    def __init__(self, model: Model) -> None:
        self.model = model
        self._outputs = base.namedtupledict("Outputs", [info.name for info in model.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a dict by name, a list in the model's order, or one array."""
        if isinstance(inputs, Mapping):
            found = self.model.run(inputs)
            return self._outputs(*(found[info.name] for info in self.model.outputs))
        results = self.model(*(inputs if isinstance(inputs, list | tuple) else [inputs]))
        return self._outputs(*(results if isinstance(results, tuple) else [results]))


class Backend(base.Backend):
    """Further keywords are the options of `pk.load`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **options: Any) -> Prepared:
        if not cls.supports_device(device):
            raise UnsupportedError(f"device is {device!r}; expected 'CPU'")
        # onnx's test runner passes its tolerances along.
        options = {name: value for name, value in options.items() if name not in ("rtol", "atol")}
        return Prepared(load(model.SerializeToString(), **options))

    @classmethod
    def is_compatible(cls, model: ModelProto, device: str = "CPU", **options: Any) -> bool:
        try:
            cls.prepare(model, device, **options)
        except UnsupportedError:
            return False
        return True

    @classmethod
    def run_node(
        cls,
        node: NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        names = [name for name in node.input if name]
        given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        refuse_masked(list(given.values()), "the inputs")
        arrays = {name: np.asarray(x) for name, x in given.items()}
        described = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        graph = helper.make_graph(
            [node], "node", described, [ValueInfoProto(name=y) for y in node.output if y]
        )
        opset = helper.make_opsetid("", options.pop("opset_version", defs.onnx_opset_version()))
        return cls.prepare(helper.make_model(graph, opset_imports=[opset]), device, **options).run(arrays)


is_compatible, prepare, supports_device = Backend.is_compatible, Backend.prepare, Backend.supports_device
run_model, run_node = Backend.run_model, Backend.run_node
