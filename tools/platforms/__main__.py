"""Tests pykernels on what this machine is not: other processors under QEMU, Clang, and sanitizers.

    python -m tools.platforms [--full] [aarch64] [x86_64] [address] [thread] [clang]

It needs Debian, and installs the packages that it lacks. Everything else goes under build/platforms.
"""

import argparse
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from tools.platforms.checks import CHECKS, Job
from tools.platforms.system import DEBIAN_ARCHITECTURES, HOST, cross_packages, install

PACKAGES = ["ccache", "qemu-user", "clang"]


def report(job: Job) -> bool:
    start = time.monotonic()
    try:
        outcome, passed = job.action(), True
    except (RuntimeError, AssertionError) as error:
        outcome, passed = f"FAILED\n{error}", False
    print(f"{job.label} ({time.monotonic() - start:.0f} s): {outcome}", flush=True)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--full", action="store_true", help="every test, in place of a sample")
    parser.add_argument("checks", nargs="*", help=f"any of {', '.join(CHECKS)}; all by default")
    arguments = parser.parse_args()
    if unknown := set(arguments.checks) - set(CHECKS):
        parser.error(f"there is no check named {', '.join(unknown)}")
    install(
        PACKAGES + [name for arch in DEBIAN_ARCHITECTURES if arch != HOST for name in cross_packages(arch)]
    )
    outcomes: list[bool] = []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        pending = []
        for name in arguments.checks or CHECKS:
            for preparation, jobs in CHECKS[name](arguments.full):
                outcomes.append(report(preparation))
                pending += [pool.submit(report, job) for job in jobs if outcomes[-1]]
        outcomes += [job.result() for job in pending]
    print(f"platforms: {outcomes.count(True)} passed, {outcomes.count(False)} failed")
    return not all(outcomes)


if __name__ == "__main__":
    sys.exit(main())
