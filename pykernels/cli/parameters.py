"""The arguments and options that several commands share."""

from collections.abc import Callable
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, TypeVar

from typer import Argument, Option

from pykernels.registry.cpus import named_cpus

Command = TypeVar("Command", bound=Callable[..., None])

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

PLANNING_OPTIONS: dict[str, tuple[type, str]] = {
    "threads": (int, "How many threads to use."),
    "max_isa": (str, "Use no ISA beyond this one, such as avx2."),
    "precision": (str, "f32 or bf16."),
    "device": (str, "cpu, or a device that a plugin adds."),
    "kernel": (str, "Force a kernel wherever it applies."),
    "algorithm": (str, "Force an algorithm wherever it applies."),
    "tuning": (Path, "Follow a file that `tune` wrote."),
}


def planning_options(*names: str) -> Callable[[Command], Command]:
    """Shows Typer some of PLANNING_OPTIONS, or all, in place of a command's `**options`."""

    def parameter(name: str) -> Parameter:
        kind, text = PLANNING_OPTIONS[name]
        option = Option(help=text, rich_help_panel="Planning, as in pk.load")
        return Parameter(
            name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option]
        )

    def extend(command: Command) -> Command:
        *own, _ = signature(command).parameters.values()
        vars(command)["__signature__"] = Signature([*own, *map(parameter, names or PLANNING_OPTIONS)])
        return command

    return extend
