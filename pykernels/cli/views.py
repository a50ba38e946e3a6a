"""How each record looks in a terminal."""

from collections import Counter
from collections.abc import Sequence
from textwrap import indent

from pykernels.cli.running import OutputSummary
from pykernels.cli.scaffold import Project
from pykernels.cli.terminal import print_table, say, size, state, text
from pykernels.inspection.checking import CheckResult
from pykernels.inspection.inventory import CpuInfo, KernelInfo, PluginInfo
from pykernels.inspection.profiling import FIGURES, Profile
from pykernels.inspection.racing import TuningResult
from pykernels.program import Report

MOST_NAMES = 3


def show_cpu(cpu: CpuInfo) -> None:
    say(f"{cpu.name} ({cpu.arch})", "bold")
    say(f"features  {' '.join(cpu.features) or 'none'}")
    caches = [f"{level.upper()} {size(count)}" for level, count in cpu.cache_bytes.items()]
    say(f"caches    {', '.join(caches)}")
    if cpu.threads:
        say(f"threads   {cpu.threads}")
    say()
    rows = [[lib.name, lib.isa, lib.kernels, state(lib.state), lib.reason or ""] for lib in cpu.libraries]
    print_table(["library", "ISA", ">kernels", "state", "reason"], rows)


def show_plugins(plugins: Sequence[PluginInfo]) -> None:
    rows = []
    for plugin in plugins:
        contents = "; ".join(
            f"{kind}: {', '.join(names) if len(names) <= MOST_NAMES else len(names)}"
            for kind, names in plugin.provides.items()
        )
        rows.append([plugin.name, state(plugin.state), plugin.cause or contents])
    print_table(["plugin", "state", "provides, or why not"], rows)


def show_kernels(kernels: Sequence[KernelInfo]) -> None:
    rows = []
    for kernel in kernels:
        usable = text(f"no: {kernel.obstacle}", "dim") if kernel.obstacle else text("yes", "green")
        traits = " ".join(f"{name}={value}" for name, value in kernel.traits.items())
        rows.append([kernel.name, kernel.contract, kernel.plugin, usable, traits])
    print_table(["kernel", "contract", "plugin", "usable", "traits"], rows)
    say(f"{len(kernels)} kernel(s)")


def show_reasons(report: Report) -> None:
    lines = text(report)
    lines.highlight_regex(r"(?m)^\S.*", "bold")
    lines.highlight_regex(r"(?m)^    not .*", "dim")
    lines.highlight_regex(r"(?m)\[SLOW\]$", "red")
    say(lines)


def show_dispatch(report: Report) -> None:
    rows = []
    for index, node in enumerate(report.nodes):
        if report.stages > 1 and (not index or node.stage != report.nodes[index - 1].stage):
            rows.append(["", text(f"Stage {node.stage}", "bold"), "", "", "", "", ""])
        outputs = "\n".join(node.outputs).replace("float", "f")
        kernels = text("\n".join([kernel.name for kernel in node.kernels] or node.notes[:1]))
        tiles = " ".join(kernel.tile for kernel in node.kernels if kernel.tile)
        if node.slow:
            kernels, tiles = text("NumPy [SLOW]", "red"), ""
        rows.append([index, node.name, node.title, outputs, kernels, tiles, "\n".join(node.rewrites)])
    print_table([">#", "node", "operator", "output", "kernels", "tile", "rewrites"], rows)
    for line in (report.summary, *report.sizes_served):
        say(line)


def show_profile(profile: Profile, top: int) -> None:
    rows = []
    for step in profile.steps[: top or None]:
        details = "\n".join(["", *filter(None, (step.name, step.shapes, *step.kernels))])
        rows.append([*profile.figures(step), text(step.op) + text(details, "dim")])
    print_table([*(f">{title}" for title in FIGURES), "operator, node, shapes and kernels"], rows)
    if rest := profile.steps[len(rows) :]:
        say(f"and {len(rest)} faster step(s), {sum(step.seconds for step in rest) * 1e6:.1f} µs in all")
    say(profile.summary, "bold")
    say(f"Measured limits: {profile.limits}")


def show_checks(results: Sequence[CheckResult]) -> None:
    for result in results:
        if result.is_fault:
            say(f"{result.kernel} ({result.plugin}) {result.state}", "bold red")
            say(indent(result.detail, "  "))
    counts = Counter(result.state for result in results)
    say(", ".join(f"{count} {name}" for name, count in sorted(counts.items())), "bold")


def show_tuning(result: TuningResult) -> None:
    rows = []
    for race in result.races:
        outcome: list[object] = [race.winner, f"{race.speedup:.2f}x"]
        if race.winner == race.default:
            outcome = [text("the default", "dim"), ""]
        rows.append([race.node, race.count, race.candidates, race.default, *outcome])
    print_table(["node", ">count", ">raced", "default", "winner", ">speedup"], rows)
    before, after = result.seconds_before * 1e3, result.seconds_after * 1e3
    say(f"{before:.3f} ms before, {after:.3f} ms after, on {result.threads} thread(s)", "bold")


def show_outputs(outputs: Sequence[OutputSummary]) -> None:
    rows = []
    for y in outputs:
        figures = ["" if x is None else f"{x:.6g}" for x in (y.min, y.mean, y.max)]
        rows.append([y.name, y.dtype, y.shape, *figures, y.not_finite])
    print_table(["output", "type", "shape", ">min", ">mean", ">max", ">not finite"], rows)


def show_project(project: Project) -> None:
    say(f"Wrote {project.folder}", "bold")
    say(indent("\n".join(project.files), "  "))
    say("Next:", "bold")
    say(indent("\n".join(project.commands), "  "))
