"""Times layers from 0 to 98% zeros against their dense selves, and draws docs/sparsity.svg.

Run it as `python -m tools.sparsity_sweep [--threads N] [--chart docs/sparsity.svg]`.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pykernels as pk
from pykernels.native.cpu import host_cpu
from tools.benchmark.case import noise
from tools.benchmark.race import time_in_turns

SPARSITIES = (0, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98)


class Subject(NamedTuple):
    name: str
    shape: tuple[int, ...]  # of the input
    build: Callable[[float], Any]  # given the sparsity


def linear(m: int, k: int, n: int, block: Any = 1, **options: Any) -> Subject:
    name = f"linear {m}x{k}x{n}" + (f", int8 {block[0]}x{block[1]}" if options else "")
    return Subject(name, (m, k), lambda zeros: pk.Linear(pk.prune(noise(n, k), zeros, block), **options))


def convolution(side: int, inputs: int, outputs: int, size: int = 1) -> Subject:
    weight = noise(outputs, size, size, inputs)
    return Subject(
        f"{size}x{size} convolution {side}x{side}, {inputs} to {outputs}",
        (1, side, side, inputs),
        lambda zeros: pk.Conv2d(pk.prune(weight, zeros), padding="same"),
    )


def inverted_residuals(side: int, channels: int, count: int = 3) -> Subject:
    wide = 6 * channels

    def build(zeros: float) -> Any:
        expand = pk.Conv2d(pk.prune(noise(wide, 1, 1, channels), zeros), activation="relu6")
        spread = pk.Conv2d(noise(wide, 3, 3, 1), padding="same", groups=wide, activation="relu6")
        project = pk.Conv2d(pk.prune(noise(channels, 1, 1, wide), zeros))

        def blocks(x: Any) -> Any:
            for _ in range(count):
                x = x + project(spread(expand(x)))
            return x

        return pk.compile(blocks)

    return Subject(f"{count} inverted residuals {side}x{side}x{channels}", (1, side, side, channels), build)


SUBJECTS = [
    linear(128, 768, 3072),
    linear(128, 768, 3072, (1, 4), weights="int8"),
    linear(128, 768, 3072, (8, 1), weights="int8"),
    linear(4, 1024, 1024),
    convolution(14, 512, 512),
    convolution(112, 32, 64),
    convolution(28, 128, 128, 3),
    inverted_residuals(56, 24),
    inverted_residuals(7, 160),
]


def sweep(subject: Subject) -> list[float]:
    """The speed at each sparsity, with the automatic choice, over the speed with no zeros."""
    x = noise(*subject.shape)
    calls = {str(zeros): partial(subject.build(zeros), x) for zeros in SPARSITIES}
    for call in calls.values():
        call()
    dense, *others = time_in_turns(dict(calls), rounds=4, round_seconds=0.008).values()
    return [dense / seconds for seconds in (dense, *others)]


def draw(speeds: dict[str, list[float]], threads: int, path: Path) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "sweep", "font.size": 9})
    figure, axes = plt.subplots(figsize=(8, 3.6), layout="constrained")
    for name, ratios in sorted(speeds.items(), key=lambda item: -item[1][-1]):
        axes.plot([100 * zeros for zeros in SPARSITIES], ratios, label=name)
    axes.set(
        xlabel="zeros (%)",
        ylabel="speed over dense",
        yscale="log",
        title=f"{host_cpu().name}, {threads} thread(s)",
    )
    axes.set_yticks([1, 2, 3, 5, 10, 20], ["1x", "2x", "3x", "5x", "10x", "20x"])
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--chart", type=Path)
    arguments = parser.parse_args()
    pk.set_threads(arguments.threads)
    print(f"{'zeros':40}", *(f"{zeros:5.0%}" for zeros in SPARSITIES))
    speeds = {}
    for subject in SUBJECTS:
        speeds[subject.name] = sweep(subject)
        print(f"{subject.name:40}", *(f"{ratio:5.2f}" for ratio in speeds[subject.name]))
    if arguments.chart:
        draw(speeds, arguments.threads, arguments.chart)


if __name__ == "__main__":
    main()
