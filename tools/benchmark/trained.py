"""Writes timm's trained mobile networks as ONNX files, spelled as PyTorch's exporter spells them."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Design(NamedTuple):
    """What a state dict leaves unsaid."""

    repository: str
    strides: tuple[int, ...]  # of each stage
    activations: tuple[str, ...]  # of each stage; the last is also the stem's and the head's
    squeeze: tuple[str, str] = ("", "")  # the two activations of squeeze-and-excite


DESIGNS = {
    "mobilenet_v2": Design("timm/mobilenetv2_100.ra_in1k", (1, 2, 2, 2, 1, 2, 1), ("relu6",) * 7),
    "mobilenet_v3": Design(
        "timm/mobilenetv3_large_100.ra_in1k",
        (1, 2, 2, 2, 1, 2, 1),
        ("Relu",) * 3 + ("HardSwish",) * 4,
        ("Relu", "HardSigmoid"),
    ),
    "efficientnet_b0": Design(
        "timm/efficientnet_b0.ra_in1k", (1, 2, 2, 2, 1, 2, 1), ("silu",) * 7, ("silu", "Sigmoid")
    ),
}


class Writer:
    def __init__(self, design: Design) -> None:
        from huggingface_hub import hf_hub_download
        from safetensors.numpy import load_file

        self.design = design
        self.weights = load_file(hf_hub_download(design.repository, "model.safetensors"))
        self.weights |= {"zero": np.zeros((), np.float32), "six": np.full((), 6, np.float32)}
        self.nodes: list[onnx.NodeProto] = []

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(op, inputs, [f"t{len(self.nodes)}"], **attributes))
        return str(self.nodes[-1].output[0])

    def activate(self, x: str, name: str) -> str:
        if name == "silu":
            return self.node("Mul", x, self.node("Sigmoid", x))
        if name == "relu6":
            return self.node("Clip", x, "zero", "six")
        return self.node(name, x, **({"alpha": 1 / 6} if name == "HardSigmoid" else {})) if name else x

    def conv(self, x: str, name: str, norm: str, activation: str, stride: int = 1) -> str:
        outputs, _, size, _ = self.weights[f"{name}.weight"].shape
        inputs = [key for key in (f"{name}.weight", f"{name}.bias") if key in self.weights]
        x = self.node(
            "Conv",
            x,
            *inputs,
            strides=[stride] * 2,
            pads=[size // 2] * 4,
            group=outputs if name.endswith("dw") else 1,
        )
        if norm:
            x = self.node(
                "BatchNormalization",
                x,
                *(f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var")),
            )
        return self.activate(x, activation)

    def block(self, x: str, stage: int, index: int) -> str:
        name, activation, y = f"blocks.{stage}.{index}", self.design.activations[stage], x
        if f"{name}.conv.weight" in self.weights:
            return self.conv(x, f"{name}.conv", f"{name}.bn1", activation)
        parts = ("pw", "dw", "pwl") if f"{name}.conv_pwl.weight" in self.weights else ("dw", "pw")
        for number, part in enumerate(parts, 1):
            stride = self.design.strides[stage] if part == "dw" and not index else 1
            y = self.conv(
                y, f"{name}.conv_{part}", f"{name}.bn{number}", activation * (number < len(parts)), stride
            )
            if part == "dw" and f"{name}.se.conv_reduce.weight" in self.weights:
                gate = self.conv(
                    self.node("GlobalAveragePool", y), f"{name}.se.conv_reduce", "", self.design.squeeze[0]
                )
                y = self.node("Mul", y, self.conv(gate, f"{name}.se.conv_expand", "", self.design.squeeze[1]))
        first, last = (self.weights[f"{name}.conv_{part}.weight"].shape for part in (parts[0], parts[-1]))
        keeps_shape = index or (parts[0] == "dw" and first[0] == last[0])
        return self.node("Add", y, x) if keeps_shape else y

    def network(self, x: str) -> str:
        activation = self.design.activations[-1]
        x = self.conv(x, "conv_stem", "bn1", activation, 2)
        for stage, index in sorted(
            {tuple(map(int, key.split(".")[1:3])) for key in self.weights if key.startswith("blocks.")}
        ):
            x = self.block(x, stage, index)
        if "bn2.weight" in self.weights:
            x = self.node("GlobalAveragePool", self.conv(x, "conv_head", "bn2", activation))
        else:
            x = self.conv(self.node("GlobalAveragePool", x), "conv_head", "", activation)
        return self.node("Gemm", self.node("Flatten", x), "classifier.weight", "classifier.bias", transB=1)


def write_trained(name: str, folder: Path) -> Path:
    """The input `x` is NCHW, with an open batch, height and width."""
    path = folder / f"{name}-trained.onnx"
    if not path.exists():
        writer = Writer(DESIGNS[name])
        y = helper.make_tensor_value_info(writer.network("x"), onnx.TensorProto.FLOAT, ["n", 1000])
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["n", 3, "h", "w"])
        used = sorted({key for node in writer.nodes for key in node.input} & writer.weights.keys())
        graph = helper.make_graph(
            writer.nodes, name, [x], [y], [numpy_helper.from_array(writer.weights[key], key) for key in used]
        )
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path
