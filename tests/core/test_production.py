"""Threads, processes and memory. Whatever could hang or skew the test process runs in one of its own."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import threadpoolctl
from support import noise

import pykernels as pk
from pykernels.native import topology
from pykernels.native.cpu import host_cpu
from pykernels.registry.plugins import get_registry

PRELUDE = """
import gc, os, resource, signal, threading, time
import numpy as np, pykernels as pk

def make(threads=2, channels=32):
    weights = (np.random.default_rng(0).normal(size=(channels, k, k, channels)) for k in (3, 1))
    first, second = (pk.Conv2d(weight, padding="same") for weight in weights)
    return pk.compile(lambda x: pk.mean(x + second(first(x)), axis=1), threads=threads)

def resident(collect=True):
    if collect:
        gc.collect()
    return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()

x = np.ones((1, 40, 40, 32), "f")
"""
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, or sets affinity")


def output_of(script):
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(script)], capture_output=True, text=True, timeout=100
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_sixteen_callers_get_the_answers_of_one():
    conv, head = pk.Conv2d(noise(48, 3, 3, 24), padding=1), pk.Linear(noise(10, 48))

    def make():
        return pk.compile(lambda x: head(pk.max_pool2d(conv(x), 2)), threads=3)

    inputs, shared = [noise(1, 20 + i % 5, 24, 24, seed=i) for i in range(320)], make()
    with ThreadPoolExecutor(16) as callers:
        for together, alone in zip(list(callers.map(shared, inputs)), map(make(), inputs), strict=True):
            np.testing.assert_array_equal(together, alone)


def test_fork_while_another_thread_runs():
    assert output_of("""
        net = make()
        expected = net(x)
        def keep_running():
            while True:
                net(x)
        threading.Thread(target=keep_running, daemon=True).start()
        for _ in range(20):
            if not (child := os.fork()):
                os._exit(not ((net(x) == expected).all() and (make(3)(x) == expected).all()))
            print(os.waitpid(child, 0)[1])
    """) == ["0"] * 20  # fmt: skip


@linux_only
def test_idle_workers_sleep():
    states = output_of("""
        before = set(os.listdir("/proc/self/task"))
        make(4)(x)
        workers = set(os.listdir("/proc/self/task")) - before
        def states():
            lines = [open(f"/proc/self/task/{worker}/stat").read() for worker in workers]
            return [line.rpartition(")")[2].split()[0] for line in lines]
        while "R" in states():
            time.sleep(0.01)
        print(*states())
    """)
    assert states == ["S"] * 3


@linux_only
def test_default_threads_follow_affinity():
    assert output_of("os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); print(pk.get_threads())") == [
        "1"
    ]


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


@pytest.mark.parametrize(
    ("files", "quota"),
    [
        ({}, np.inf),
        ({"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/cpu.max": "max 100000\n"}, np.inf),
        (
            {
                "proc/self/cgroup": "0::/a/b\n",
                "sys/fs/cgroup/a/cpu.max": "150000 100000\n",
                "sys/fs/cgroup/a/b/cpu.max": "400000 100000",
            },
            1.5,
        ),
        (
            {
                "proc/self/cgroup": "2:cpu,cpuacct:/pod\n1:memory:/\n",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "200000\n",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
            },
            2,
        ),
    ],
)
def test_cgroup_quota(tmp_path, files, quota):
    assert topology.cgroup_quota(write_files(tmp_path, files)) == quota


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, set()),
        ({"sys/devices/cpu_atom/cpus": "4-6,9\n"}, {4, 5, 6, 9}),
        ({"sys/devices/system/cpu/cpu2/regs/identification/midr_el1": "0x00000000412fd050\n"}, {2}),
        ({"sys/devices/system/cpu/cpu2/regs/identification/midr_el1": "0x00000000413fd0c1\n"}, set()),
        (
            {
                f"sys/devices/system/cpu/cpu{i}/cpu_capacity": f"{size}\n"
                for i, size in enumerate([380, 380, 870, 1024])
            },
            {0, 1},
        ),
    ],
)
def test_little_cores_are_found(tmp_path, files, cores):
    assert topology.little_cores(write_files(tmp_path, files)) == cores


@linux_only
@pytest.mark.parametrize("threads", [1, 2])
def test_each_core_class_runs_its_own_kernel(monkeypatch, threads):
    """The little variant is given the code of another pooling, so that the result shows which one ran."""
    kernels = get_registry().kernels
    big, average = (
        next(k for k in kernels[f"pool.{mode}_f32"] if k.isa == "portable") for mode in ("max", "average")
    )
    little = replace(big, name=average.name, traits={**big.traits, "little": 1, "priority": -1})
    monkeypatch.setitem(kernels, big.contract, [big, little])
    x = noise(1, 200, 64, 16)
    for cores, expected in ((os.sched_getaffinity(0), pk.avg_pool2d), ({1023}, pk.max_pool2d)):
        cpu = host_cpu()._replace(name="described", little_cores=frozenset(cores))
        monkeypatch.setattr("pykernels.ir.target.host_cpu", lambda cpu=cpu: cpu)
        net = pk.compile(lambda x: pk.max_pool2d(x, 2), threads=threads)
        assert f"little cores use {little.name}" in str(net.explain(x))
        reference = x.reshape(1, 100, 2, 32, 2, 16)
        np.testing.assert_allclose(
            net(x), reference.mean((2, 4)) if expected is pk.avg_pool2d else reference.max((2, 4)), atol=1e-6
        )


def test_threadpoolctl_sets_the_default():
    linear, before = pk.Linear(noise(256, 256)), pk.get_threads()
    with threadpoolctl.threadpool_limits(1):
        assert linear.explain((512, 256)).threads == 1
    assert pk.get_threads() == before


def test_ctrl_c_interrupts_a_long_run_and_the_model_still_works():
    assert output_of("""
        layer = pk.Linear(np.eye(1024))
        def deep(x):
            for _ in range(200):
                x = layer(x)
            return x
        net = pk.compile(deep, threads=1)
        step = net.bind(np.ones((4096, 1024), "f"), out=(y := np.zeros((4096, 1024), "f")))
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            step()
        except KeyboardInterrupt:
            print(y.any(), layer(np.ones(1024)).sum())
    """) == ["False", "1024.0"]  # fmt: skip


@linux_only
def test_memory_stays_flat_and_is_freed():
    calls, rounds, held, left = map(int, output_of("""
        def growth(action, count):
            for _ in range(count // 10):
                action()
            before = resident()
            for _ in range(count):
                action()
            return resident() - before
        net, small = make(channels=4), np.ones((1, 4, 4, 4), "f")
        print(growth(lambda: net(small), 100_000), growth(lambda: make(channels=4)(small), 1000))
        before = resident()
        big = pk.Linear(np.ones((4096, 4096), "f"))
        big(np.ones(4096))
        print(resident() - before)
        del big
        print(resident(collect=False) - before)
    """))  # fmt: skip
    assert calls < 1e6
    assert rounds < 2e6
    assert left < 4e6 < 64e6 < held


@linux_only
def test_failed_allocation_is_a_memory_error_and_the_model_still_works():
    assert output_of("""
        net, huge = make(1), np.ones((64, 256, 256, 32), "f")
        expected = net(x)
        mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + (100 << 20), -1))
        try:
            net(huge)
        except MemoryError as error:
            print(isinstance(error, pk.Error), (net(x) == expected).all())
    """) == ["True", "True"]  # fmt: skip
