"""The interpreter, the control groups, and the declared minimum versions."""

import subprocess
import sys
from importlib.metadata import version

import numpy as np
import pytest
from onnx import TensorProto, helper
from packaging.version import Version

import pykernels as pk
from pykernels.native import interpreter, topology
from tools.minimums import minimums


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)


@pytest.mark.parametrize("name", ["pypy", "graalpy"])
def test_other_interpreters_are_refused(name):
    done = python(
        "-c", f"import sys, numpy, pykernels as pk; sys.implementation.name = {name!r}; pk.relu(1.0)"
    )
    assert "UnsupportedError: pykernels needs CPython" in done.stderr
    assert done.stderr.endswith(f"this is {name}\n")


@pytest.mark.parametrize("shift", [-8, 8, 16, 4096])
def test_another_object_layout_is_refused(shift):
    with pytest.raises(pk.UnsupportedError, match="cannot read the ndarray objects"):
        interpreter.check_interpreter(object.__basicsize__ + shift)


def system(root, groups, mounts, files):
    files = files | {"proc/self/cgroup": groups, "proc/self/mountinfo": mounts}
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, errors="surrogateescape")
    return root


def v1_quota(folder, allowed=150000):
    return {f"{folder}/cpu.cfs_quota_us": f"{allowed}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


def mount(top, folder, kind, options):
    return f"30 25 0:26 {top} {folder} rw,nosuid shared:9 - {kind} cgroup rw{options}\n"


QUOTAS = {
    "controllers in another order": ("4:cpuacct,cpu:/pod\n", "", v1_quota("sys/fs/cgroup/cpu,cpuacct/pod")),
    "folder named after one controller": ("4:cpu,cpuacct:/pod\n", "", v1_quota("sys/fs/cgroup/cpu/pod")),
    "no limit of its own": (
        "4:cpu:/a/b\n0::/\n",
        "",
        v1_quota("sys/fs/cgroup/cpu/a/b", -1) | v1_quota("sys/fs/cgroup/cpu/a"),
    ),
    "mounted elsewhere": (
        "5:cpuset:/\n4:cpu:/pod\n",
        mount("/", "/cgroup/set", "cgroup", ",cpuset") + mount("/", r"/my\040groups", "cgroup", ",cpu"),
        v1_quota("my groups/pod") | v1_quota("cgroup/set", 50000),
    ),
    "below the top of a container's mount": (
        "4:cpu,cpuacct:/docker/abc/job\n",
        mount("/docker/abc", "/sys/fs/cgroup/cpu", "cgroup", ",cpuacct,cpu"),
        v1_quota("sys/fs/cgroup/cpu/job"),
    ),
    "outside the mount's top": (
        "0::/\n",
        mount("/kubepods/pod", "/sys/fs/cgroup", "cgroup2", ""),
        {"sys/fs/cgroup/cpu.max": "150000 100000\n"},
    ),
    "v2 beside v1": (
        "1:name=systemd:/\n0::/job\n",
        mount("/", "/sys/fs/cgroup/unified", "cgroup2", ",nsdelegate"),
        {"sys/fs/cgroup/unified/job/cpu.max": "150000 100000\n"},
    ),
    "odd names and lines": (
        "\nnonsense\n0::/a:b\udcff\n",
        "nonsense \udcff\n",
        {"sys/fs/cgroup/a:b\udcff/cpu.max": "150000 100000\n"},
    ),
}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse some of the file names")
@pytest.mark.parametrize("name", QUOTAS)
def test_the_quota_is_found(tmp_path, name):
    assert topology.cgroup_quota(system(tmp_path, *QUOTAS[name])) == 1.5


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/a/b\n", {"sys/fs/cgroup/a/memory.max": "1048576\n", "sys/fs/cgroup/a/b/memory.max": "max\n"}),
        ("3:memory:/a\n", {"sys/fs/cgroup/memory/a/memory.limit_in_bytes": "1048576\n"}),
    ],
)
def test_the_memory_limit_is_found(tmp_path, groups, files):
    assert topology.memory_bytes(tmp_path) > 2**20
    assert topology.memory_bytes(system(tmp_path, groups, "", files)) == 2**20


# Older typers break with new releases of click. Older onnxes lack 4-bit arrays, or evaluate wrongly.
@pytest.mark.parametrize(("name", "first_good"), [("typer", "0.26"), ("onnx", "1.24")])
def test_faulty_versions_are_ruled_out(name, first_good):
    assert Version(first_good) <= Version(minimums()[name]) <= Version(version(name))


def test_help():
    done = python("-m", "pykernels.cli", "--help")
    assert (done.returncode, done.stderr) == (0, "")
    assert "explain" in done.stdout


def test_int4_round_trip():
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [4]) for name in "xy")
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "scale", "zero"], ["codes"]),
        helper.make_node("DequantizeLinear", ["codes", "scale", "zero"], ["y"]),
    ]
    constants = [
        helper.make_tensor("scale", TensorProto.FLOAT, [], [1]),
        helper.make_tensor("zero", TensorProto.INT4, [], [0]),
    ]
    graph = helper.make_graph(nodes, "int4", [x], [y], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])
    assert pk.load(model.SerializeToString())(np.float32([-20, 1, 3, 100])).tolist() == [-8, 1, 3, 7]
