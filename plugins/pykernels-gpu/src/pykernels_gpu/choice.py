"""Chooses a convolution's parameters from its shape and the GPU's family."""

from collections.abc import Mapping
from dataclasses import replace
from math import gcd, prod
from typing import Any, NamedTuple

from pykernels.plugin import Declined
from pykernels_gpu.families import Gpu
from pykernels_gpu.parameters import Parameters, Problem
from pykernels_gpu.shaders import winograd
from pykernels_gpu.tensors import Shape

MIN_SLICES_PER_PART = 4  # of a split sum, over all taps
MAX_WASTE = 1.15  # a preferred block may compute this much more than the tightest


class Choice(NamedTuple):
    parameters: Parameters
    problem: Problem  # that they apply to
    reason: str


def _waves(threads: int, gpu: Gpu) -> float:
    return threads / gpu.family.wave / gpu.compute_units


def _block(problem: Problem, gpu: Gpu, waves: float) -> Shape:
    """The largest size that leaves enough waves, in the first shape that wastes little at the edges."""

    def work(block: Shape) -> int:
        x, y, z = problem.blocks(block)
        return max(x * y, gpu.family.wave) * z * prod(block)

    rows = [row for row in reversed(gpu.family.blocks) if waves >= row["waves"]]
    blocks = [tuple(shape) for row in rows for shape in row["shapes"]]
    return next(block for block in blocks if work(block) <= MAX_WASTE * min(map(work, blocks)))


def _split(problem: Problem, gpu: Gpu, block: Shape) -> int:
    """Small images leave most of a large GPU idle, unless several threads work on each sum."""
    family, split = gpu.family, 1
    room = min(gpu.max_threads, gpu.max_shared_bytes // (16 * prod(block))) // prod(family.group)
    while (
        _waves(prod(problem.blocks(block)) * split, gpu) < family.busy_waves
        and 2 * split <= min(family.max_split, room, problem.sources * problem.taps // MIN_SLICES_PER_PART)
        and problem.sources % (2 * split) == 0
    ):
        split *= 2
    return split


def _weight_paths(problem: Problem, gpu: Gpu, block: Shape) -> list[str]:
    """From the best to the one that always works."""
    if 2 * prod(problem.blocks(block)[:2]) <= prod(gpu.family.group):  # too few threads read each weight
        return ["global"]
    is_small = 16 * problem.weight_vectors(block) <= gpu.family.constant_bytes
    return ["constant"] * is_small + [gpu.family.weights, "global"]


def _launches(base: Parameters, problem: Problem, gpu: Gpu, forced: Mapping[str, Any]) -> list[Parameters]:
    """With the fewest work groups first. Linear ids cost divisions, so they must need fewer."""
    flat = (prod(base.group), 1, 1)
    options = [
        replace(base, ids=ids, group=base.group if ids == "xyz" or "group" in forced else flat)
        for ids in ([forced["ids"]] if "ids" in forced else gpu.family.ids)
    ]
    return sorted(options, key=lambda option: option.work_groups(problem))


def _algorithm(problem: Problem, gpu: Gpu, forced: str | None) -> str:
    obstacle, family = winograd.obstacle(problem, gpu), gpu.family
    if forced == "winograd" and obstacle:
        raise Declined(obstacle)
    pays = (
        min(problem.sources, problem.outputs) >= family.winograd_slices
        and winograd.products(problem).pixels >= family.winograd_tiles
    )
    may_round = not problem.has_round_weights  # as the transforms do
    return forced or ("winograd" if pays and may_round and not obstacle else "direct")


def choose(problem: Problem, gpu: Gpu, forced: Mapping[str, Any]) -> Choice:
    """Fits the other parameters around those that are `forced`, or raises Declined."""
    family, algorithm = gpu.family, _algorithm(problem, gpu, forced.get("algorithm"))
    if algorithm == "winograd":
        problem = winograd.products(problem)
    waves = _waves(problem.pixels * problem.outputs * problem.groups, gpu)
    block = forced.get("block") or _block(problem, gpu, waves)
    obstacle = None
    for split in [forced["split"]] if "split" in forced else [_split(problem, gpu, block), 1]:
        unroll = gcd(family.unroll, problem.sources // split)
        for weights in _weight_paths(problem, gpu, block):
            usual = Parameters(
                algorithm,
                block,
                tuple(family.group),
                family.order,
                "xyz",
                unroll,
                split,
                weights,
                family.layout,
            )
            for option in _launches(replace(usual, **forced), problem, gpu, forced):
                if not (obstacle := option.obstacle(problem, gpu)):
                    reason = f"{waves:.1f} waves per compute unit at block 1x1x1"
                    return Choice(option, problem, f"{reason}; {option.work_groups(problem)} work group(s)")
    raise Declined(obstacle)
