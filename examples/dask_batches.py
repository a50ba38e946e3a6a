"""Runs a model over a large array on a Dask cluster. Each worker picks the kernels for its own CPU.

python examples/dask_batches.py MODEL INPUT.npy OUTPUT.npy [--scheduler ADDRESS]
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from distributed import Client

import pykernels as pk


def predict(client: Client, model: pk.Model, inputs: Any, batch_size: int) -> Any:
    # Sent once, the model keeps its packed weights and plans between batches.
    shared = client.scatter(model, broadcast=True)
    batches = [np.array(inputs[start : start + batch_size]) for start in range(0, len(inputs), batch_size)]
    return np.concatenate(
        client.gather([client.submit(pk.Model.__call__, shared, batch) for batch in batches])
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="with one input, whose batch size is open, and one output")
    parser.add_argument("input", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--scheduler", help="by default, a cluster is started on this machine")
    parser.add_argument("--batch-size", type=int, default=8)
    args = parser.parse_args()
    model = pk.load(args.model, threads=1)  # Dask already runs one task per core
    with (
        Client(args.scheduler)
        if args.scheduler
        else Client(host="127.0.0.1", dashboard_address=None) as client
    ):
        np.save(args.output, predict(client, model, np.load(args.input, mmap_mode="r"), args.batch_size))


if __name__ == "__main__":
    main()
