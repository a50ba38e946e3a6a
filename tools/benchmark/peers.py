"""Each runtime behind one shape: open(model file, threads, feeds) gives a call that returns the outputs."""

import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pykernels as pk

Call = Callable[[], Any]
Feeds = Mapping[str, Any]


def pykernels(path: Path, threads: int, feeds: Feeds, **options: Any) -> Call:
    model = pk.load(path, threads=threads, **options)
    return lambda: list(model.run(feeds).values())


def onnxruntime(path: Path, threads: int, feeds: Feeds) -> Call:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, feeds)


def openvino(path: Path, threads: int, feeds: Feeds, precision: str = "f32", is_fixed: bool = True) -> Call:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # a benchmark reports to nobody
    import openvino as ov

    core = ov.Core()
    model = core.read_model(path)
    if path.suffix == ".onnx" and is_fixed:
        model.reshape({name: list(x.shape) for name, x in feeds.items()})
    # Unless told, OpenVINO picks bf16 where the CPU has it.
    config = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": precision,
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = core.compile_model(model, "CPU", config).create_infer_request()
    return lambda: list(request.infer(feeds, share_inputs=True, share_outputs=True).values())


def xnnpack(path: Path, threads: int, feeds: Feeds) -> Call:
    """LiteRT, which hands the graph to XNNPACK."""
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path), num_threads=threads)
    interpreter.allocate_tensors()
    inputs = [(detail["index"], feeds[detail["name"]]) for detail in interpreter.get_input_details()]
    outputs = [detail["index"] for detail in interpreter.get_output_details()]

    def run() -> list[Any]:
        for index, x in inputs:
            interpreter.set_tensor(index, x)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    return run
