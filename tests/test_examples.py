import subprocess
import sys

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from support import noise

from examples import classify, dask_batches
from pykernels.testing import assert_close
from tools.benchmark.trained import write_trained


def test_classify_matches_onnx_runtime(models, tmp_path):
    photo = classify.read_photo(models / "grace_hopper.bmp")
    network = classify.mobilenet_v2(load_file(hf_hub_download(classify.WEIGHTS, "model.safetensors")))
    session = onnxruntime.InferenceSession(write_trained("mobilenet_v2", tmp_path))
    assert_close(network(photo), session.run(None, {"x": photo.transpose(0, 3, 1, 2).astype("f")})[0], 1e-4)
    report = network.explain(photo.shape)
    assert report.native_calls == 1
    assert report.arena_bytes < 8e6


def test_classify_names_the_photo(models):
    lines = subprocess.check_output(
        [sys.executable, classify.__file__, models / "grace_hopper.bmp"], text=True
    ).splitlines()
    assert len(lines) == 5
    assert "military uniform" in lines[0]


def test_dask_batches_on_a_local_cluster(tmp_path):
    model, images = write_trained("mobilenet_v2", tmp_path), noise(5, 3, 32, 32)
    np.save(tmp_path / "in.npy", images)
    command = [
        sys.executable,
        dask_batches.__file__,
        model,
        tmp_path / "in.npy",
        tmp_path / "out.npy",
        "--batch-size=2",
    ]
    subprocess.run(command, check=True, timeout=120)
    assert_close(
        np.load(tmp_path / "out.npy"), onnxruntime.InferenceSession(model).run(None, {"x": images})[0], 1e-4
    )
