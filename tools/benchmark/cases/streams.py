"""Requests of random sizes, served by a model that has only been loaded and called once."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download

from tools.benchmark import peers
from tools.benchmark.case import Case, Contest, Openers
from tools.benchmark.cases.networks import MINILM, MODELS, feeds_for
from tools.benchmark.peers import Call, Feeds

Request = Callable[[Path, np.random.Generator], Feeds]
PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def tokens(most_texts: int, most_tokens: int, _: Path, rng: np.random.Generator) -> Feeds:
    ids = rng.integers(1000, 20000, (rng.integers(most_texts) + 1, rng.integers(4, most_tokens + 1)))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def line_of_text(path: Path, rng: np.random.Generator) -> Feeds:
    return feeds_for(path, (1, 3, 48, int(rng.integers(64, 640))))


def page(path: Path, rng: np.random.Generator) -> Feeds:
    return feeds_for(path, (1, 3, *(32 * rng.integers(8, 22, 2)).tolist()))


def phonemes(_: Path, rng: np.random.Generator) -> Feeds:
    """With no noise, so that the audio can be compared."""
    ids = rng.integers(3, 100, (1, rng.integers(30, 120)))
    return {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.array([0, 1, 0], np.float32)}


def stream(model: Path | tuple[str, str], request: Request, count: int, threads: int) -> Contest:
    path, rng = model if isinstance(model, Path) else Path(hf_hub_download(*model)), np.random.default_rng(7)
    first, *requests = (request(path, rng) for _ in range(count + 1))

    def opened(peer: Callable[..., Call]) -> Call:
        run = peer(path, threads, feeds := dict(first))
        run()

        def serve() -> Any:
            for each in requests:
                feeds.update(each)
                outputs = run()
            return outputs

        return serve

    openers: Openers = {
        "onnxruntime": partial(opened, peers.onnxruntime),
        "openvino": partial(opened, partial(peers.openvino, is_fixed=False)),
        "pykernels": partial(opened, peers.pykernels),
    }
    return Contest(openers, requests=count)


CASES = [
    Case("stream/minilm_queries", partial(stream, (MINILM, "onnx/model.onnx"), partial(tokens, 1, 100), 100)),
    Case(
        "stream/minilm_int8_batches",
        partial(stream, (MINILM, "onnx/model_quantized.onnx"), partial(tokens, 8, 64), 60),
        0.3,
    ),
    Case("stream/piper", partial(stream, PIPER, phonemes, 12), 1e-3),
]
CASES += [
    Case(f"stream/{name}", partial(stream, MODELS / file, request, count), 1e-3)
    for name, file, request, count in (
        ("ppocr_lines", "ppocr4_rec.onnx", line_of_text, 60),
        ("ppocr_pages", "ppocr4_det.onnx", page, 30),
    )
    if (MODELS / file).exists()
]
