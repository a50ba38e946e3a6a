"""Runs model files on seeded inputs, so that two machines' results can be compared.

python -m tools.platforms.outputs RESULT.npz MODEL...
"""

import sys
from pathlib import Path

import numpy as np

import pykernels as pk
from pykernels.native.cpu import ISAS, host_cpu
from pykernels.native.memory import Array

FLOAT_TOLERANCE = 1e-4  # of the largest value


def outputs_of(path: Path) -> dict[str, Array]:
    model, rng = pk.load(path, threads=2, strict=True), np.random.default_rng(0)
    inputs = {
        info.name: rng.integers(
            0, 256, [size if isinstance(size, int) else 1 for size in info.shape or ()]
        ).astype(info.dtype)
        for info in model.inputs
    }
    return {f"{path.name}: {name}": output for name, output in model.run(inputs).items()}


def assert_same(actual_file: Path, expected_file: Path) -> None:
    """Integers must match bit for bit."""
    actual = np.load(actual_file)
    for name, expected in np.load(expected_file).items():
        bound = FLOAT_TOLERANCE * np.abs(expected).max() if expected.dtype.kind == "f" else 0
        np.testing.assert_allclose(actual[name], expected, rtol=0, atol=bound, err_msg=name)


if __name__ == "__main__":
    result, *models = map(Path, sys.argv[1:])
    np.savez(result, allow_pickle=False, **{key: y for path in models for key, y in outputs_of(path).items()})
    print([name for name in ISAS if not host_cpu().obstacle(name)][-1])
