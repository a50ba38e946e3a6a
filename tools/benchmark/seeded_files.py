"""Writes a seeded network in the form that each runtime is fastest on."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tools.benchmark.seeded import Layer, Network


def write_onnx(network: Network, int8: bool, path: Path) -> None:
    """NCHW. In int8, it has quantize and dequantize pairs, with unsigned activations."""
    nodes: list[onnx.NodeProto] = []
    constants: list[onnx.TensorProto] = []

    def node(op: str, *inputs: Any, **attributes: Any) -> str:
        names = []
        for item in inputs:
            if not isinstance(item, str):
                constants.append(numpy_helper.from_array(np.asarray(item), f"c{len(constants)}"))
            names.append(item if isinstance(item, str) else constants[-1].name)
        nodes.append(helper.make_node(op, names, [f"t{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    def convolve(layer: Layer, x: str) -> str:
        size, source = layer.weight.shape[1], layer.inputs[0]
        operands: list[Any] = [layer.weight.transpose(0, 3, 1, 2), layer.bias]
        if int8:
            codes, scales, bias, bias_scales = layer.int8_weights()
            pairs = ((codes.transpose(0, 3, 1, 2), scales), (bias, bias_scales))
            operands = [
                node("DequantizeLinear", a, scale, np.zeros(len(a), a.dtype), axis=0) for a, scale in pairs
            ]
        total = max((layer.side - 1) * layer.stride + size - source.side, 0)
        pads, groups = [total // 2] * 2 + [total - total // 2] * 2, source.channels // layer.weight.shape[-1]
        return node(
            "Conv", x, *operands, kernel_shape=[size] * 2, strides=[layer.stride] * 2, pads=pads, group=groups
        )

    names: dict[Layer, str] = {}
    for layer in network.layers:
        inputs, y = [names[source] for source in layer.inputs], "x"
        if layer.kind == "max_pool":
            y = node("MaxPool", *inputs, kernel_shape=[3, 3], strides=[2, 2], pads=[0, 0, 1, 1])
        elif layer.kind in ("add", "mean"):
            y = node("Add" if layer.kind == "add" else "GlobalAveragePool", *inputs)
        elif inputs:
            y = convolve(layer, inputs[0])
        if int8:  # the range does the activation's work
            parameters = np.float32(layer.quantization[0]), np.uint8(layer.quantization[1] + 128)
            y = node("DequantizeLinear", node("QuantizeLinear", y, *parameters), *parameters)
        elif layer.activation:
            y = (
                node("Relu", y)
                if layer.activation == "relu"
                else node("Clip", y, np.float32(0), np.float32(6))
            )
        names[layer] = y
    ends = [
        [
            helper.make_tensor_value_info(
                names[end] if end.inputs else "x",
                onnx.TensorProto.FLOAT,
                [1, end.channels, end.side, end.side],
            )
        ]
        for end in (network.layers[0], network.layers[-1])
    ]
    graph = helper.make_graph(nodes, path.stem, ends[0], ends[1], constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


def write_tflite(network: Network, int8: bool, path: Path) -> None:
    """NHWC, with fused activations."""
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    def table(kind: str, **fields: Any) -> Any:
        made = getattr(schema, f"{kind}T")()
        vars(made).update(fields)
        return made

    tensors: list[Any] = []
    operators: list[Any] = []
    buffers, codes = [table("Buffer")], []

    def tensor(
        shape: Any, dtype: Any, data: Any = None, scale: Any = None, zero: int = 0, axis: int = 0
    ) -> int:
        buffers.append(
            table("Buffer", data=None if data is None else np.frombuffer(data.tobytes(), np.uint8))
        )
        kind = getattr(schema.TensorType, np.dtype(dtype).name.upper())
        tensors.append(
            table("Tensor", name=f"t{len(tensors)}", shape=list(shape), type=kind, buffer=len(buffers) - 1)
        )
        if int8 and scale is not None:
            scales = np.atleast_1d(scale).astype(np.float32)
            tensors[-1].quantization = table(
                "QuantizationParameters",
                scale=scales,
                zeroPoint=[zero] * len(scales),
                quantizedDimension=axis,
            )
        return len(tensors) - 1

    builtins = {
        "conv": ("CONV_2D", "Conv2DOptions"),
        "depthwise": ("DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions"),
        "add": ("ADD", "AddOptions"),
        "max_pool": ("MAX_POOL_2D", "Pool2DOptions"),
        "mean": ("MEAN", "ReducerOptions"),
    }
    indices: dict[Layer, int] = {}
    for layer in network.layers:
        indices[layer] = tensor(
            (1, layer.side, layer.side, layer.channels),
            np.int8 if int8 else np.float32,
            None,
            *layer.quantization,
        )
        inputs = [indices[source] for source in layer.inputs]
        if not inputs:
            continue
        if layer.weight.size:
            weight, scales, bias, bias_scales = (
                layer.int8_weights() if int8 else (layer.weight, None, layer.bias, None)
            )
            axis = 3 if layer.kind == "depthwise" else 0
            weight = weight.swapaxes(0, axis)
            inputs += [
                tensor(weight.shape, weight.dtype, weight, scales, 0, axis),
                tensor(bias.shape, bias.dtype, bias, bias_scales),
            ]
        elif layer.kind == "mean":
            inputs.append(tensor([2], np.int32, np.array([1, 2], np.int32)))
        name, options = builtins[layer.kind]
        codes.append(
            table(
                "OperatorCode",
                builtinCode=(code := getattr(schema.BuiltinOperator, name)),
                deprecatedBuiltinCode=code,
            )
        )
        # Each kind of options writes only the fields that it has.
        fields = {
            "strideH": layer.stride,
            "strideW": layer.stride,
            "filterHeight": 3,
            "filterWidth": 3,
            "depthMultiplier": 1,
            "keepDims": True,
        }
        fields["fusedActivationFunction"] = getattr(
            schema.ActivationFunctionType, str(layer.activation).upper()
        )
        settings = {
            "builtinOptionsType": getattr(schema.BuiltinOptions, options),
            "builtinOptions": table(options, **fields),
        }
        operators.append(
            table("Operator", opcodeIndex=len(operators), inputs=inputs, outputs=[indices[layer]], **settings)
        )
    graph = table(
        "SubGraph", tensors=tensors, operators=operators, inputs=[0], outputs=[indices[network.layers[-1]]]
    )
    builder = flatbuffers.Builder(1 << 20)
    builder.Finish(
        table("Model", version=3, subgraphs=[graph], buffers=buffers, operatorCodes=codes).Pack(builder),
        b"TFL3",
    )
    path.write_bytes(builder.Output())
