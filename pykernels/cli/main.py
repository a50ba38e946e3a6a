"""The commands of dispatch-inspector. Each asks the library for a record, and prints it."""

import sys
import warnings
from typing import Annotated

import typer
from typer import Option

from pykernels import inspection
from pykernels.cli import parameters as p
from pykernels.cli import views
from pykernels.cli.demo import TOLERANCE, Demo, run_demo
from pykernels.cli.targets import open_target
from pykernels.cli.terminal import present, say
from pykernels.errors import Error

app = typer.Typer(
    help="See, race and override every dispatch decision that pykernels makes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.command()
def demo(threads: p.Threads = None, max_isa: p.MaxIsa = None, as_json: p.Json = False) -> None:
    """Run a MobileNetV2 with seeded weights, check it against NumPy, and show its dispatch and time."""

    def show(result: Demo) -> None:
        views.show_dispatch(result.report)
        verdict, style = ("matches", "green") if result.passed else ("DOES NOT match", "red")
        say(
            f"MobileNetV2 {verdict} the float64 reference: error {result.error:.1e}, allowed {TOLERANCE:.0e}",
            style,
        )
        say(f"{result.seconds * 1e3:.2f} ms per 224x224 image on {result.report.threads} thread(s)", "bold")

    present(result := run_demo(threads=threads, max_isa=max_isa), show, as_json)
    raise typer.Exit(0 if result.passed else 1)


@app.command()
def cpu(name: p.CpuName = None, as_json: p.Json = False) -> None:
    """Show the CPU's features, caches and threads, and which ISA libraries load."""
    present(inspection.describe_cpu(inspection.named_cpu(name) if name else None), views.show_cpu, as_json)


@app.command()
def plugins(as_json: p.Json = False) -> None:
    """List the plugins, with what each provides or why it failed.

    To switch some off, list their names in the environment variable `PYKERNELS_DISABLE_PLUGINS`.
    """
    with warnings.catch_warnings(action="ignore"):  # the table gives the same causes
        present(inspection.describe_plugins(), views.show_plugins, as_json)


@app.command()
def kernels(
    pattern: p.Pattern = "",
    isa: p.IsaFilter = None,
    plugin: p.PluginFilter = None,
    usable: Annotated[bool, Option("--usable", help="Only the kernels that the CPU can run.")] = False,
    cpu: p.CpuName = None,
    as_json: p.Json = False,
) -> None:
    """List the registered kernels, with their traits."""
    machine = inspection.named_cpu(cpu) if cpu else None
    found = [
        inspection.describe_kernel(kernel, machine)
        for kernel in inspection.find_kernels(pattern, isa=isa, plugin=plugin)
    ]
    present([kernel for kernel in found if not (usable and kernel.obstacle)], views.show_kernels, as_json)


@app.command()
def explain(
    name: p.TargetName,
    inputs: p.Words = None,
    brief: Annotated[bool, Option("--brief", help="One line per node, without the losers.")] = False,
    cpu: p.CpuName = None,
    as_json: p.Json = False,
    threads: p.Threads = None,
    max_isa: p.MaxIsa = None,
    precision: p.Precision = None,
    device: p.Device = None,
    kernel: p.ForcedKernel = None,
    algorithm: p.ForcedAlgorithm = None,
    tuning: p.TuningFile = None,
) -> None:
    """Show each node's algorithm, kernels and fusions, and why every other candidate lost. Nothing runs.

    `dispatch-inspector explain net.onnx 1x3x224x224 --cpu haswell`

    `dispatch-inspector explain conv2d 1x56x56x64 weight=64x3x3x64 padding=same`
    """
    machine = inspection.named_cpu(cpu) if cpu else None
    program, arrays = open_target(
        name,
        inputs,
        threads=threads,
        max_isa=max_isa,
        precision=precision,
        device=device,
        kernel=kernel,
        algorithm=algorithm,
        tuning=tuning,
    )
    present(
        program.explain(*arrays, cpu=machine), views.show_dispatch if brief else views.show_reasons, as_json
    )


def main() -> None:
    warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}", "yellow", stderr=True)
    try:
        app(prog_name="dispatch-inspector")
    except (Error, OSError) as error:
        say(f"error: {error}", "red", stderr=True)
        sys.exit(1)
