"""Prints the oldest version of each requirement that the project declares, as arguments for pip."""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
USER_EXTRAS = ("onnx", "tflite")


def minimums() -> dict[str, str]:
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())
    project = declared["project"]
    requirements = [*declared["build-system"]["requires"], *project["dependencies"]]
    for extra in USER_EXTRAS:
        requirements += project["optional-dependencies"][extra]
    (cmake,) = re.findall(
        r"cmake_minimum_required\(VERSION ([\d.]+)\)", (ROOT / "CMakeLists.txt").read_text()
    )
    return dict(requirement.split(">=") for requirement in requirements) | {"cmake": cmake}


if __name__ == "__main__":
    print(*(f"{name}=={version}" for name, version in minimums().items()))
