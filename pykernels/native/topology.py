"""What Linux says about the cores that this process may use. Elsewhere, the files are simply absent."""

import math
from contextlib import suppress
from pathlib import Path

LITTLE_CAPACITY = 0.6  # of the fastest core's
IN_ORDER_PARTS = (0xD03, 0xD04, 0xD05)  # Arm's Cortex-A53, A35 and A55


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def cgroup_quota(root: Path = Path("/")) -> float:
    """The CPUs' worth of time that the control group and its ancestors allow, in cgroup v2 or v1."""
    quota = math.inf
    for line in _read(root / "proc/self/cgroup").splitlines() or ["0::/"]:
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        for folder in (Path(group), *Path(group).parents):
            limits = root / "sys/fs/cgroup" / controllers / folder.relative_to("/")
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            with suppress(ValueError):  # "max", or no such file
                allowed, period = map(int, " ".join(_read(limits / name) for name in files).split())
                quota = min(quota, allowed / period) if allowed > 0 else quota
    return quota


def _in_order_cores(root: Path) -> frozenset[int]:
    """These want the little kernels even where there are no faster cores."""
    files = root.glob("sys/devices/system/cpu/cpu[0-9]*/regs/identification/midr_el1")
    ids = {int(file.parents[2].name[3:]): int(_read(file) or "0", 16) for file in files}
    return frozenset(
        core for core, id_ in ids.items() if id_ >> 24 == ord("A") and id_ >> 4 & 0xFFF in IN_ORDER_PARTS
    )


def little_cores(root: Path = Path("/")) -> frozenset[int]:
    """The numbers of the efficiency cores, on Arm or Intel."""
    if atoms := _read(root / "sys/devices/cpu_atom/cpus").strip():
        spans = [span.split("-") for span in atoms.split(",")]
        return frozenset(core for span in spans for core in range(int(span[0]), int(span[-1]) + 1))
    files = root.glob("sys/devices/system/cpu/cpu[0-9]*/cpu_capacity")
    capacities = {int(file.parent.name[3:]): int(_read(file) or 0) for file in files}
    return _in_order_cores(root) | {
        core for core, capacity in capacities.items() if capacity < LITTLE_CAPACITY * max(capacities.values())
    }
