"""The commands of dispatch-inspector. Each asks the library for a record, and prints it."""

import sys
import warnings
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from pykernels import inspection
from pykernels.cli import parameters as p
from pykernels.cli import views
from pykernels.cli.demo import TOLERANCE, Demo, run_demo
from pykernels.cli.running import run_model
from pykernels.cli.scaffold import write_project
from pykernels.cli.targets import open_target
from pykernels.cli.terminal import present, progress_bar, say
from pykernels.errors import ArgumentError, Error

app = typer.Typer(
    help="See, race and override every dispatch decision that pykernels makes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.command()
@p.planning_options("threads", "max_isa")
def demo(as_json: p.Json = False, **options: Any) -> None:
    """Run a MobileNetV2 with seeded weights, check it against NumPy, and show its dispatch and time."""

    def show(result: Demo) -> None:
        views.show_dispatch(result.report)
        verdict, style = ("matches", "green") if result.passed else ("DOES NOT match", "red")
        figures = f"error {result.error:.1e}, allowed {TOLERANCE:.0e}"
        say(f"MobileNetV2 {verdict} the float64 reference: {figures}", style)
        say(f"{result.seconds * 1e3:.2f} ms per 224x224 image on {result.report.threads} thread(s)", "bold")

    present(result := run_demo(**options), show, as_json)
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
    matches = inspection.find_kernels(pattern, isa=isa, plugin=plugin)
    found = [inspection.describe_kernel(kernel, machine) for kernel in matches]
    present([kernel for kernel in found if not (usable and kernel.obstacle)], views.show_kernels, as_json)


@app.command()
@p.planning_options()
def explain(
    name: p.TargetName,
    inputs: p.Words = None,
    brief: Annotated[bool, Option("--brief", help="One line per node, without the losers.")] = False,
    cpu: p.CpuName = None,
    as_json: p.Json = False,
    **options: Any,
) -> None:
    """Show each node's algorithm, kernels and fusions, and why every other candidate lost. Nothing runs.

    `dispatch-inspector explain net.onnx 1x3x224x224 --cpu haswell`

    `dispatch-inspector explain conv2d 1x56x56x64 weight=64x3x3x64 padding=same`
    """
    machine = inspection.named_cpu(cpu) if cpu else None
    program, arrays = open_target(name, inputs, **options)
    report = program.explain(*arrays, cpu=machine)
    present(report, views.show_dispatch if brief else views.show_reasons, as_json)


@app.command()
@p.planning_options()
def profile(
    name: p.TargetName,
    inputs: p.Words = None,
    top: Annotated[int, Option(min=0, help="How many steps to list; 0 lists all.")] = 20,
    seconds: Annotated[float, Option(min=0, max=600, help="How long to keep running.")] = 1.0,
    html: p.PageFile = None,
    trace: Annotated[Path | None, Option(help="Also write a Chrome trace, for ui.perfetto.dev.")] = None,
    as_json: p.Json = False,
    **options: Any,
) -> None:
    """Time each step, slowest first, against the limits measured on this machine."""
    program, arrays = open_target(name, inputs, **options)
    result = inspection.profile(program, *arrays, seconds=seconds)
    if html:
        html.write_text(inspection.html_page(result, Path(name).name))
    if trace:
        trace.write_text(inspection.chrome_trace(result))
    present(result, partial(views.show_profile, top=top), as_json)


@app.command()
@p.planning_options("threads", "max_isa", "precision", "device")
def tune(
    name: p.TargetName,
    inputs: p.Words = None,
    output: p.TuningFile = Path("tuning.json"),
    as_json: p.Json = False,
    **options: Any,
) -> None:
    """Race the algorithms and kernels of each node, and write the winners for `pk.load(..., tuning=FILE)`."""
    if not output.parent.is_dir():
        raise ArgumentError(f"cannot write {str(output)!r}: there is no such folder")
    program, arrays = open_target(name, inputs, **options)
    result = inspection.tune(program, *arrays, output=output, progress=progress_bar("Racing"))
    present(result, views.show_tuning, as_json)
    say(f"Wrote {output}", stderr=True)


@app.command()
def check(
    pattern: p.Pattern = "", isa: p.IsaFilter = None, plugin: p.PluginFilter = None, as_json: p.Json = False
) -> None:
    """Run each kernel's contract checker, in a process of its own. Exits with 1 if any kernel is at fault.

    Kernels that this machine cannot run are skipped.
    """
    if not (found := inspection.find_kernels(pattern, isa=isa, plugin=plugin)):
        raise ArgumentError("no kernel matches; `kernels` and `plugins` list what there is")
    results = [inspection.check(kernel) for kernel in progress_bar("Checking")(found)]
    present(results, views.show_checks, as_json)
    raise typer.Exit(1 if any(result.is_fault for result in results) else 0)


@app.command()
@p.planning_options()
def run(
    model: Annotated[Path, Argument(help="A model file.")],
    inputs: p.InputFiles = None,
    output: p.OutputFile = None,
    as_json: p.Json = False,
    **options: Any,
) -> None:
    """Run a model on arrays from files, and summarize or save its outputs."""
    present(run_model(model, inputs or [], output, options), views.show_outputs, as_json)


@app.command()
def new_plugin(
    name: Annotated[str, Argument(help="Letters, digits, hyphens and underscores, such as my-kernel.")],
    directory: Annotated[Path, Option(file_okay=False, help="Where to put the project's folder.")] = Path(),
    as_json: p.Json = False,
) -> None:
    """Write a working plugin project, with a kernel and its test, into the folder pykernels-NAME."""
    present(write_project(name, directory), views.show_project, as_json)


def main() -> None:
    warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}", "yellow", stderr=True)
    try:
        app(p.spell_out_targets(sys.argv[1:]), prog_name="dispatch-inspector")
    except (Error, OSError) as error:
        say(f"error: {error}", "red", stderr=True)
        sys.exit(1)
