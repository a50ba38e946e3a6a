"""Times one convolution alone, with the parameters that `dispatch-inspector tune` tries."""

import time
from math import ceil

import numpy as np

import pykernels as pk
from pykernels.plugin import Contest, Declined, Node, NodeRecord, Timer, Value
from pykernels_gpu import layers, operators
from pykernels_gpu.adapter import open_adapter
from pykernels_gpu.choice import choose
from pykernels_gpu.families import Gpu
from pykernels_gpu.parameters import NAMED, Parameters, parse_settings
from pykernels_gpu.recipe import Recipe
from pykernels_gpu.running import Commands

SECONDS_PER_SUBMISSION = 0.005  # long enough to hide what submitting costs
MAX_REPEATS = 500

BLOCKS = "1x1x1 1x1x2 2x1x1 1x1x4 2x1x2 2x1x4 2x2x2 4x1x2 1x1x8 4x1x4 2x2x4 2x1x8"

# The weightiest come first, since each is tried on top of the winners before it.
CHANGES = [
    *(f"algorithm={name}" for name in NAMED["algorithm"]),
    *(f"block={block}" for block in BLOCKS.split()),
    *(f"split={split}" for split in (1, 2, 4, 8, 16)),
    *(f"weights={name}" for name in NAMED["weights"]),
    *(f"ids=xyz group={group}" for group in ("8x4x1", "8x8x1", "32x4x1", "8x4x4")),
    *(f"ids={ids} group={threads}x1x1" for ids in ("linear_xy", "linear_all") for threads in (32, 64, 128)),
    *(f"unroll={unroll}" for unroll in (1, 2, 4, 8)),
    *(f"layout={name}" for name in NAMED["layout"]),
    *(f"order={order}" for order in ("xyz", "zxy", "yzx")),
]


def _timer(recipe: Recipe, setup: int) -> Timer:
    """Times the dispatches after the first `setup`, which slice the inputs."""
    adapter, upload = open_adapter(), recipe.inputs[0].storage
    noise = np.random.default_rng(0).standard_normal(upload.count, np.float32)
    kept = [upload, *(storage for dispatch in recipe.dispatches[:setup] for storage in dispatch.bindings)]
    with adapter.in_use():
        commands = Commands(adapter, recipe.dispatches, kept)

    def submit(first: int, last: int | None, repeats: int) -> float:
        work = adapter.encode(commands.list[first:last] * repeats).finish()
        start = time.perf_counter()
        adapter.device.queue.submit([work])
        adapter.device.queue.read_buffer(commands.buffers[upload], 0, 4)  # waits
        return (time.perf_counter() - start) / repeats

    def run(repeats: int) -> float:
        with adapter.in_use(), adapter.lock:
            adapter.device.queue.write_buffer(commands.buffers[upload], 0, noise)
            submit(0, setup, 1)
            return submit(setup, None, repeats)

    run(1)  # drivers may put compilation off until now
    repeats = min(ceil(SECONDS_PER_SUBMISSION / run(1)), MAX_REPEATS)
    return lambda: run(repeats)


def contest(record: NodeRecord, gpu: Gpu, precision: str) -> Contest | None:
    if record.op is None:
        return None
    node = Node(record.op, [spec and Value().settle(spec) for spec in record.inputs])
    for value, spec in zip(node.outputs, record.outputs, strict=True):
        value.settle(spec)
    if operators.obstacle(node) or not (problem := layers.problem_of(node)):
        return None
    tried: set[Parameters] = set()

    def prepare(settings: str) -> Timer | None:
        try:
            choice = choose(problem, gpu, parse_settings(settings))
        except Declined:
            return None
        loses_exactness = problem.has_round_weights and choice.parameters.algorithm == "winograd"
        if loses_exactness or choice.parameters in tried:
            return None
        tried.add(choice.parameters)
        recipe = Recipe(gpu, precision, lambda source, key, make: make())
        computed = [value for value in node.inputs if value and value.data is None]
        recipe.receive(computed, [()] * len(computed))
        layers.lower_convolution(recipe, node, problem, choice)
        try:
            return _timer(recipe, sum(dispatch.name == "slice" for dispatch in recipe.dispatches))
        except pk.UnsupportedError:  # past a limit of the device
            return None

    return Contest(str(choose(problem, gpu, {}).parameters), CHANGES, prepare)
