"""The files in version_1/ were written by the release that had that version, from stored_programs.py."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from stored_programs import CODES, IMAGE, network, weight

import pykernels as pk
from pykernels.ir.hints import cpu_key
from pykernels.native.cpu import host_cpu
from pykernels.registry.cpus import named_cpu

FOLDER = Path(__file__).parent / "version_1"


@pytest.fixture
def objects():
    return pickle.loads((FOLDER / "objects.pickle").read_bytes())


def test_pickles_open_and_compute_what_they_did(objects):
    for name, (program, expected) in objects["programs"].items():
        y = program(IMAGE.astype(expected.dtype))
        np.testing.assert_allclose(y[1, 3, :4], expected, rtol=1e-3 if name == "half" else 1e-5, atol=1e-6)
    assert objects["codes"].quantization == CODES
    np.testing.assert_array_equal(objects["codes"].values, pk.quantize(weight(2, 4), CODES).values)


@pytest.mark.parametrize("name", ["tuned_conv", "tuned_model"])
def test_a_pickles_hints_take_effect_and_survive_another_pickling(objects, name):
    program, _ = objects["programs"][name]
    for copy in (program, pickle.loads(pickle.dumps(program))):
        (node,) = copy.explain(IMAGE, cpu=named_cpu("haswell")).nodes
        assert node.kernels[0].isa == "portable"


def test_every_entry_of_a_tuning_file_finds_its_node(tmp_path):
    document = json.loads((FOLDER / "tuning.json").read_text())
    entries = [entry | {"machine": cpu_key(host_cpu())} for entry in document["entries"]]
    (path := tmp_path / "tuning.json").write_text(json.dumps(document | {"entries": entries}))
    nodes = pk.compile(network, tuning=path).explain(IMAGE).nodes
    hinted = [node for node in nodes if any("the tuning file asks" in note for note in node.notes)]
    assert len(hinted) == len(entries)
    for node, entry in zip(hinted, entries, strict=True):
        assert entry["kernel"] in [kernel.name for kernel in node.kernels]
        assert entry["algorithm"] in (None, node.algorithm)
