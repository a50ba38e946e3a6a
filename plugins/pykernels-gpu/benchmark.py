"""Times the GPU device. From the repository's root: `PYTHONPATH=. python plugins/pykernels-gpu/benchmark.py`.

Every time is for a whole call, from an array on the host to an array on the host.
"""

import argparse
import statistics
import tempfile
import timeit
from collections import Counter
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from pykernels_gpu.adapter import open_adapter
from pykernels_gpu.tensors import Array

import pykernels as pk
from pykernels.testing import assert_close
from tools.benchmark.seeded import Layer, Network
from tools.benchmark.seeded_files import write_onnx

SETTINGS = {
    "plainest": "algorithm=direct block=1x1x1 weights=global unroll=1 split=1",
    "block 1, no Winograd": "algorithm=direct block=1x1x1",  # and otherwise as the family likes
    "chosen": None,
}


def race(calls: dict[str, Callable[[], Any]], runs: int) -> dict[str, float]:
    """Median milliseconds. The calls take turns, so that drift touches all alike."""
    rounds = [[timeit.timeit(call, number=1) for call in calls.values()] for _ in range(1 + runs)]
    return {name: 1e3 * statistics.median(times[1:]) for name, *times in zip(calls, *rounds, strict=True)}


def noise(*shape: int) -> Array:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def with_torch(network: Network, x: Array, device: str) -> Callable[[], Array]:
    """In strict f32, with cuDNN's fastest algorithms."""
    import torch
    from torch.nn import functional

    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    weights = {
        layer: [
            torch.tensor(array, device=device).contiguous()
            for array in (np.moveaxis(layer.weight, 3, 1), layer.bias)
        ]
        for layer in network.layers
        if layer.weight.size
    }

    def compute(layer: Layer, x: Any, *others: Any) -> Any:
        if layer.kind == "add":
            return x + others[0]
        if layer.kind == "mean":
            return x.mean((2, 3), keepdim=True)
        if layer.kind == "max_pool":
            return functional.max_pool2d(x, 3, 2, ceil_mode=True)
        padding = max((layer.side - 1) * layer.stride + layer.weight.shape[1] - x.shape[2], 0)
        x = functional.pad(x, (0, 1, 0, 1)) if padding % 2 else x
        groups = x.shape[1] // layer.weight.shape[3]
        return functional.conv2d(x, *weights[layer], stride=layer.stride, padding=padding // 2, groups=groups)

    def run() -> Array:
        with torch.inference_mode():
            values = {network.layers[0]: torch.from_numpy(x).to(device)}
            for layer in network.layers[1:]:
                y = compute(layer, *(values[source] for source in layer.inputs))
                values[layer] = (
                    getattr(functional, layer.activation)(y, inplace=True) if layer.activation else y
                )
            return np.asarray(y.cpu())

    return run


def time_network(name: str, runs: int, torch_device: str | None, **options: Any) -> None:
    network, x = Network(name), noise(1, 3, 224, 224)
    with tempfile.TemporaryDirectory() as folder:
        write_onnx(network, False, path := Path(folder) / "network.onnx")
        gpu, cpu = pk.load(path, device="gpu", strict=True, **options), pk.load(path)
    calls = {"pykernels on the GPU": lambda: gpu(x), "pykernels on the CPU": lambda: cpu(x)}
    if torch_device:
        calls[f"PyTorch on {torch_device}"] = peer = with_torch(network, x, torch_device)
        assert_close(peer(), cpu(x), 1e-4)
    error = np.abs(gpu(x) - cpu(x)).max() / np.abs(cpu(x)).max()
    times = ", ".join(f"{runner} {time:.2f} ms" for runner, time in race(calls, runs).items())
    print(f"{name}: {times}; error {error:.1e} of the largest output")


def time_layers(runs: int, **options: Any) -> None:
    """The convolutions of ResNet-18, as chosen and with the generator's plainest setting."""
    layers = [layer for layer in Network("resnet18").layers if layer.kind == "conv" and layer.side > 1]
    kinds = Counter((layer.inputs[0].side, layer.stride, layer.weight.shape) for layer in layers)
    totals = np.zeros(len(SETTINGS))
    print(f"milliseconds for {'; '.join(SETTINGS)}")
    for (side, stride, shape), count in kinds.items():
        x, weight = noise(1, side, side, shape[3]), noise(*shape)
        common: dict[str, Any] = options | {"stride": stride, "padding": "same", "device": "gpu"}
        calls = {
            name: pk.Conv2d(weight, settings=settings, **common).bind(x)
            for name, settings in SETTINGS.items()
        }
        times = np.array(list(race(calls, runs).values()))
        totals += count * times
        print(f"{count} x {x.shape} * {shape} / {stride}: {times.round(2)}")
    print(f"all layers: {totals.round(1)}; the chosen is {(totals[:-1] / totals[-1]).round(2)} times faster")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["mobilenet_v2", "resnet18", "layers"])
    parser.add_argument("--runs", type=int, default=21)
    parser.add_argument("--precision", default="f32")
    parser.add_argument("--tuning", help="a file from `dispatch-inspector tune --device gpu`")
    parser.add_argument("--torch", help="PyTorch's device; cuda where it has one")
    arguments = parser.parse_args()
    if not arguments.torch and find_spec("torch"):
        import torch

        arguments.torch = "cuda" if torch.cuda.is_available() else None
    print(open_adapter().gpu.name, "" if arguments.torch else "(no PyTorch with CUDA to compare with)")
    options = {"precision": arguments.precision, "tuning": arguments.tuning}
    for part in arguments.parts:
        if part == "layers":
            time_layers(arguments.runs, **options)
        else:
            time_network(part, arguments.runs, arguments.torch, **options)


if __name__ == "__main__":
    main()
