"""A build of the C code, staged beside a copy of the Python package and its tests."""

import os
import shutil
import sys
import sysconfig
from pathlib import Path
from typing import NamedTuple

from pykernels.native.runtime import BUILT_FOLDER
from tools.platforms.system import HOST, ROOT, WORK, foreign_system, run

STAGED = ("pykernels", "tests", "tools", "docs")


class Build(NamedTuple):
    name: str
    arch: str = HOST
    compiler: str | None = "gcc"  # None takes the libraries that are installed
    isas: tuple[str, ...] = ()  # empty means all
    flags: tuple[str, ...] = ()

    @property
    def stage(self) -> Path:
        return WORK / self.name / "stage"

    def make(self) -> None:
        shutil.rmtree(self.stage, ignore_errors=True)
        for folder in STAGED:
            shutil.copytree(ROOT / folder, self.stage / folder, ignore=shutil.ignore_patterns("built"))
        shutil.copy(ROOT / "pyproject.toml", self.stage)
        if self.compiler:
            self._compile()
        else:
            shutil.copytree(BUILT_FOLDER, self.stage / "pykernels/native/built")
        run(sys.executable, "-m", "compileall", "-q", self.stage / "pykernels")  # which is slow when emulated

    def _compile(self) -> None:
        tree, triple = WORK / self.name / "cmake", f"{self.arch}-linux-gnu"
        settings = {
            "CMAKE_SYSTEM_NAME": "Linux",
            "CMAKE_SYSTEM_PROCESSOR": self.arch,
            "CMAKE_C_COMPILER": f"{triple}-gcc" if self.compiler == "gcc" else self.compiler,
            "CMAKE_C_COMPILER_TARGET": triple,
            "CMAKE_C_COMPILER_LAUNCHER": "ccache",
            "Python_EXECUTABLE": sys.executable,
            "PYKERNELS_WERROR": "ON",
            "PYKERNELS_ISAS": ";".join(self.isas),
            "PYKERNELS_FLAGS": ";".join(self.flags),
        }
        run(
            "cmake",
            "-S",
            ROOT,
            "-B",
            tree,
            "-GNinja",
            *(f"-D{key}={value}" for key, value in settings.items()),
        )
        run("cmake", "--build", tree, "--parallel", os.cpu_count(), "--", "--quiet", "-k0")
        run("cmake", "--install", tree, "--prefix", self.stage)

    def python(self, cpu: str | None, *arguments: object, **variables: str) -> str:
        """Runs Python on the staged package: on QEMU's model of `cpu`, or else directly."""
        command: list[object] = [f"qemu-{self.arch}", "-cpu", cpu] if cpu else []
        if self.arch == HOST:
            command, packages = [*command, sys.executable], Path(sysconfig.get_path("purelib"))
        else:
            root = foreign_system(self.arch)
            command, packages = [*command, "-L", root, root / "usr/bin/python3"], root / "site"
        environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
        environment |= {
            "PYTHONPATH": f"{self.stage}:{packages}",
            "OPENBLAS_NUM_THREADS": "1",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            **variables,
        }
        if cpu == "Haswell":  # NumPy's own AVX2 sort crashes under QEMU 7
            environment["NPY_DISABLE_CPU_FEATURES"] = "X86_V3 AVX2"
        # Without -S, an editable install would redirect the imports to the checkout.
        return run(*command, "-S", *arguments, cwd=self.stage, env=environment)
