"""Whole networks. Those from published files are read from the folder that PYKERNELS_TEST_MODELS names."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import pykernels as pk
from tools.benchmark import peers
from tools.benchmark.case import CACHE, Case, Contest, Openers
from tools.benchmark.seeded import Network
from tools.benchmark.seeded_files import write_onnx, write_tflite
from tools.benchmark.trained import write_trained

MODELS = Path(os.environ.get("PYKERNELS_TEST_MODELS", "models"))
PHOTO = MODELS / "grace_hopper.bmp"
MINILM = "Xenova/all-MiniLM-L6-v2"


def feeds_for(path: Path, open_shape: tuple[int, ...] = ()) -> dict[str, Any]:
    """Seeded noise, or for images a photo: on noise, trained models give outputs too faint to compare."""
    rng, feeds = np.random.default_rng(0), {}
    for info in pk.load(path).inputs:
        shape = open_shape or tuple(size if isinstance(size, int) else 1 for size in info.shape or ())
        x = rng.random(shape)
        if len(shape) == 4 and 3 in (shape[1], shape[3]) and PHOTO.exists():
            planar = shape[3] != 3
            pixels = (
                np.asarray(Image.open(PHOTO).resize((shape[3], shape[2]) if planar else (shape[2], shape[1])))
                / 255
            )
            x[...] = pixels.transpose(2, 0, 1) if planar else pixels
        if "mask" in info.name or "type_ids" in info.name:
            x = np.full(shape, "mask" in info.name)
        elif info.dtype and info.dtype.kind != "f":
            x = x * 255 - 128 * (info.dtype == np.int8)
        feeds[info.name] = x.astype(info.dtype)
    return feeds


def contestants(path: Path, threads: int, open_shape: tuple[int, ...] = (), **options: Any) -> Openers:
    feeds, home = (
        feeds_for(path, open_shape),
        peers.xnnpack if path.suffix == ".tflite" else peers.onnxruntime,
    )
    return {
        home.__name__: partial(home, path, threads, feeds),
        "openvino": partial(peers.openvino, path, threads, feeds, **options),
        "pykernels": partial(peers.pykernels, path, threads, feeds, **options),
    }


def seeded(name: str, threads: int, int8: bool = False, sparsity: float = 0, **options: Any) -> Contest:
    network, stem = Network(name, sparsity), CACHE / f"{name}-{'int8' if int8 else 'f32'}-{sparsity:.0%}"
    onnx, tflite = stem.with_suffix(".onnx"), stem.with_suffix(".tflite")
    if not tflite.exists():
        write_onnx(network, int8, onnx)
        write_tflite(network, int8, tflite)
    xnnpack = partial(peers.xnnpack, tflite, threads, feeds_for(tflite))
    return Contest(contestants(onnx, threads, **options) | {"xnnpack": xnnpack}, network.operations)


def published(name: str, open_shape: tuple[int, ...], threads: int, repository: str | None = None) -> Contest:
    from huggingface_hub import hf_hub_download

    path = Path(hf_hub_download(repository, name)) if repository else MODELS / name
    return Contest(contestants(path, threads, open_shape), report_operations(path, open_shape))


def trained(name: str, shape: tuple[int, ...], threads: int) -> Contest:
    path = write_trained(name, CACHE)
    return Contest(contestants(path, threads, shape), report_operations(path, shape))


def report_operations(path: Path, open_shape: tuple[int, ...]) -> int:
    return sum(step.flops for step in pk.load(path).explain(*feeds_for(path, open_shape).values()).steps)


CASES = [
    *(
        Case(f"f32/{name}", partial(seeded, name))
        for name in ("mobilenet_v1", "mobilenet_v2", "resnet18", "resnet50")
    ),
    *(
        Case(f"f32/minilm_{n}", partial(published, "onnx/model.onnx", (1, n), repository=MINILM))
        for n in (16, 128)
    ),
    Case("bf16/resnet50", partial(seeded, "resnet50", precision="bf16"), 0.03, "bf16"),
    *(
        Case(f"int8/{name}", partial(seeded, name, int8=True), 0.1, "int8")
        for name in ("mobilenet_v2", "resnet50")
    ),
    Case(
        "int8/minilm_128",
        partial(published, "onnx/model_quantized.onnx", (1, 128), repository=MINILM),
        0.1,
        "int8",
    ),
    Case("sparse/mobilenet_v1_90", partial(seeded, "mobilenet_v1", sparsity=0.9)),
    Case("sparse/mobilenet_v2_85", partial(seeded, "mobilenet_v2", sparsity=0.85)),
    *(
        Case(f"trained/{name}_{batch}x{side}", partial(trained, name, (batch, 3, side, side)))
        for name in ("mobilenet_v3", "efficientnet_b0")
        for batch, side in ((1, 224), (1, 160), (1, 320), (8, 224))
    ),
]
CASES += [
    Case(case, partial(published, name, open_shape), tolerance, "int8" if "int8/" in case else "f32")
    for case, name, open_shape, tolerance in (
        ("f32/face_short", "mp_face_short.tflite", (), 1e-4),
        ("f32/selfie_seg", "mp_selfie_seg.tflite", (), 1e-4),
        ("f32/ppocr_det", "ppocr4_det.onnx", (1, 3, 480, 640), 1e-4),
        ("f32/ppocr_rec", "ppocr4_rec.onnx", (1, 3, 48, 320), 1e-4),
        ("int8/mobilenet_v2_uint8", "mobilenet_v2_uint8.tflite", (), 0.1),
        ("int8/deeplab_uint8", "deeplabv3_uint8.tflite", (), 0.2),
        ("int8/movenet", "movenet_lightning_int8.tflite", (), 0.4),
        ("int8/keyword_spotting", "tiny_kws_int8.tflite", (), 0.1),
        ("sparse/pose_detect", "mp_pose_detect.tflite", (), 1e-4),
        ("sparse/face_sparse", "mp_face_sparse.tflite", (), 1e-4),
    )
    if (MODELS / name).exists()
]
