"""Build helper: tells CMake what to compile, and tells Python what was compiled.

The manifest comes from the C preprocessor alone, with system headers left empty. So it lists the
kernels of other architectures too, with no cross compiler.
"""

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cffi
import cffi.recompiler

Isa = dict[str, Any]
Preprocess = Callable[[list[str], list[Path]], str]

ISAS: dict[str, Isa] = {
    isa["name"]: isa for isa in json.loads(Path(__file__).with_name("isas.json").read_text())
}
ARCH_ALIASES = {"amd64": "x86_64", "arm64": "aarch64"}
KERNEL_MARK = re.compile(r'@kernel\s+"(\w+)"\s+"(\w+)"\s+"(\w+)"\s+(\d+)([^@]*)@')


def sources_for(isa: Isa, directory: Path) -> list[Path]:
    return sorted((directory / "ukernels" / isa.get("improves", "")).rglob("*.c"))


def lineage(isa: Isa) -> list[Isa]:
    return [*lineage(ISAS[isa["extends"]]), isa] if "extends" in isa else [isa]


def definitions_for(isa: Isa) -> list[str]:
    header = lineage(isa)[0]["header"]
    marks = [f"-DPK_ISA_{ancestor['name'].upper()}=1" for ancestor in lineage(isa)]
    return [f"-DPK_ISA={isa['name']}", f'-DPK_SIMD_HEADER="pykernels/simd/{header}"', *marks]


def print_targets(directory: Path, processor: str) -> None:
    arch = ARCH_ALIASES.get(processor.lower(), processor.lower())
    targets = {}
    for name, isa in ISAS.items():
        if isa["arch"] in ("any", arch) and (sources := sources_for(isa, directory)):
            flags = [flag for ancestor in lineage(isa) for flag in ancestor["flags"]]
            targets[name] = {
                "sources": ";".join(map(str, sources)),
                "flags": ";".join(flags + definitions_for(isa)),
            }
    print(json.dumps(targets))


def preprocess(compiler: str, folders: list[Path], flags: list[str], files: list[Path]) -> str:
    command = [compiler, "-E", "-P", "-nostdinc", *(f"-I{folder}" for folder in folders), *flags]
    return subprocess.check_output([*command, *files], text=True) if files else ""


def stub_system_headers(folders: list[Path], stubs: Path) -> None:
    for source in (file for folder in folders for file in folder.rglob("*.[ch]")):
        for header in re.findall(r"#\s*include <(.+?)>", source.read_text(encoding="utf-8")):
            (stubs / header).parent.mkdir(parents=True, exist_ok=True)
            (stubs / header).touch()


def parse_traits(text: str) -> dict[str, int]:
    """`rows = 6, columns = 4 * 16` as a dict. The values are arithmetic on integer literals."""
    pairs = (" ".join(trait.split()).split("=", 1) for trait in text.split(",") if trait.strip())
    try:
        return {key.strip(): int(eval(value.replace("/", "//"), {})) for key, value in pairs}
    except (NameError, SyntaxError, ValueError) as error:
        sys.exit(f"error: a trait's value takes only numbers and macros ({error}): {text.strip()}")


def list_kernels(run: Preprocess, directory: Path) -> list[list[Any]]:
    kernels = []
    for name, isa in ISAS.items():
        text = run(["-DPK_MANIFEST", *definitions_for(isa)], sources_for(isa, directory))
        for family, flavor, variant, version, traits in KERNEL_MARK.findall(text):
            kernels.append([family, flavor, variant, name, int(version), parse_traits(traits)])
    return kernels


def write_package(
    directory: Path, name: str, compiler: str, include: Path, output: Path, libraries: list[str]
) -> None:
    output.mkdir(parents=True, exist_ok=True)
    headers = [include / "pykernels/runtime.h", *sorted(include.glob("pykernels/contracts/*.h"))]
    headers += sorted(directory.glob("drivers/**/*.h"))
    with tempfile.TemporaryDirectory() as scratch:
        stub_system_headers([directory, include], Path(scratch))
        run = partial(preprocess, compiler, [include, Path(scratch)])
        umbrella = Path(scratch, "declarations.c")
        umbrella.write_text("".join(f'#include "{header}"\n' for header in headers))
        declarations = run(["-DPK_EXPORT="], [umbrella])
        kernels = list_kernels(run, directory)
    ffi = cffi.FFI()
    ffi.cdef(declarations)
    cffi.recompiler.make_py_source(ffi, name, str(output / "__init__.py"))
    abi = re.findall(r"PK_ABI_VERSION = (\d+)", declarations)[0]
    manifest = {"name": name, "abi": int(abi), "libraries": libraries, "kernels": kernels}
    (output / "manifest.json").write_text(json.dumps(manifest))


if __name__ == "__main__":
    action, source_folder, *rest = sys.argv[1:]
    if action == "targets":
        print_targets(Path(source_folder), rest[0])
    else:
        write_package(Path(source_folder), rest[0], rest[1], Path(rest[2]), Path(rest[3]), rest[4:])
