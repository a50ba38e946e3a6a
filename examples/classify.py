"""Prints the five likeliest ImageNet labels of a photo, by MobileNetV2 built from pykernels operators.

python examples/classify.py PHOTO
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.numpy import load_file

import pykernels as pk

WEIGHTS = "timm/mobilenetv2_100.ra_in1k"
LABELS = "microsoft/resnet-50"  # its configuration names the same 1,000 classes
STAGE_STRIDES = (1, 2, 2, 2, 1, 2, 1)

Weights = dict[str, Any]


def convolution(
    weights: Weights, name: str, norm: str, stride: int = 1, activation: str | None = "relu6"
) -> pk.Conv2d:
    """A convolution with its batch norm folded in."""
    scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
    bias = weights[f"{norm}.bias"] - scale * weights[f"{norm}.running_mean"]
    weight = weights[f"{name}.weight"].transpose(0, 2, 3, 1) * scale[:, None, None, None]
    groups = len(weight) if name.endswith("dw") else 1
    return pk.Conv2d(
        weight, bias, stride=stride, padding=weight.shape[1] // 2, groups=groups, activation=activation
    )


def inverted_residual(weights: Weights, block: str, stride: int) -> list[pk.Conv2d]:
    parts = ("pw", "dw", "pwl") if f"{block}.conv_pwl.weight" in weights else ("dw", "pw")
    return [
        convolution(
            weights,
            f"{block}.conv_{part}",
            f"{block}.bn{number}",
            stride if part == "dw" else 1,
            None if number == len(parts) else "relu6",
        )
        for number, part in enumerate(parts, 1)
    ]


def mobilenet_v2(weights: Weights) -> Callable[[Any], Any]:
    """Maps a batch of NHWC images to logits."""
    stem, head = convolution(weights, "conv_stem", "bn1", stride=2), convolution(weights, "conv_head", "bn2")
    classifier = pk.Linear(weights["classifier.weight"], weights["classifier.bias"])
    places = sorted({tuple(map(int, name.split(".")[1:3])) for name in weights if name.startswith("blocks.")})
    blocks = [
        (
            inverted_residual(weights, f"blocks.{stage}.{index}", 1 if index else STAGE_STRIDES[stage]),
            index > 0,
        )
        for stage, index in places
    ]

    def network(x: Any) -> Any:
        x = stem(x)
        for layers, has_shortcut in blocks:
            y = x
            for layer in layers:
                y = layer(y)
            x = x + y if has_shortcut else y
        return classifier(pk.mean(head(x), axis=(1, 2)))

    return pk.compile(network)


def read_photo(path: Path) -> Any:
    """The central 224x224 pixels, as the network was trained to see them."""
    upright = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    pixels = np.asarray(ImageOps.fit(upright, (256, 256), Image.Resampling.BICUBIC))[None, 16:240, 16:240]
    return (pixels / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", type=Path)
    try:
        photo = read_photo(parser.parse_args().photo)
    except OSError as error:
        parser.error(str(error))
    network = mobilenet_v2(load_file(hf_hub_download(WEIGHTS, "model.safetensors")))
    labels = json.loads(Path(hf_hub_download(LABELS, "config.json")).read_bytes())["id2label"]
    chances = pk.softmax(network(photo))[0]
    for index in np.argsort(-chances)[:5]:
        print(f"{chances[index]:6.1%}  {labels[str(index)]}")


if __name__ == "__main__":
    main()
