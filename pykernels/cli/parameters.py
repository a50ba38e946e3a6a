"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pykernels.registry.cpus import named_cpus

PLANNING = "Planning (the options of pk.load)"

TargetName = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help="A model file; or an operator such as conv2d or softmax; or MODULE:NAME of a plugin's.",
    ),
]
Words = Annotated[
    list[str] | None,
    Argument(
        metavar="INPUTS",
        help="Shapes (1x224x224x3, 8x64:i8) or .npy and .npz files, in order or as NAME=VALUE. "
        "For an operator, also its parameters: weight=32x3x3x3 stride=2.",
        show_default=False,
    ),
]
Json = Annotated[bool, Option("--json", help="Print the record as JSON.")]
CpuName = Annotated[
    str | None,
    Option("--cpu", metavar="NAME", help=f"Answer for another machine: {', '.join(named_cpus())}."),
]
Pattern = Annotated[
    str,
    Argument(
        help="Part of a kernel's name or contract, such as gemm.f32. Wildcards work.", show_default=False
    ),
]
IsaFilter = Annotated[str | None, Option("--isa", help="Only the kernels of this ISA.")]
PluginFilter = Annotated[str | None, Option("--plugin", help="Only the kernels of this plugin.")]

Threads = Annotated[int | None, Option(help="How many threads to use.", rich_help_panel=PLANNING)]
MaxIsa = Annotated[
    str | None, Option(help="Use no ISA beyond this one, such as avx2.", rich_help_panel=PLANNING)
]
Precision = Annotated[str | None, Option(help="f32 or bf16.", rich_help_panel=PLANNING)]
Device = Annotated[str | None, Option(help="cpu, or a device that a plugin adds.", rich_help_panel=PLANNING)]
ForcedKernel = Annotated[
    str | None, Option(help="Force a kernel wherever it applies.", rich_help_panel=PLANNING)
]
ForcedAlgorithm = Annotated[
    str | None, Option(help="Force an algorithm wherever it applies.", rich_help_panel=PLANNING)
]
TuningFile = Annotated[Path | None, Option(help="A file that `tune` wrote.", rich_help_panel=PLANNING)]
