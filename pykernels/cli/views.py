"""How each record looks in a terminal."""

from collections import Counter
from collections.abc import Sequence
from textwrap import indent

from pykernels.cli.running import OutputSummary
from pykernels.cli.scaffold import Project
from pykernels.cli.terminal import print_table, say, size, state, text
from pykernels.inspection.checking import CheckResult
from pykernels.inspection.inventory import CpuInfo, KernelInfo, PluginInfo
from pykernels.inspection.profiling import Profile
from pykernels.inspection.racing import TuningResult
from pykernels.program import Report

MOST_NAMES = 3


def show_cpu(cpu: CpuInfo) -> None:
    say(f"{cpu.name} ({cpu.arch})", "bold")
    say(f"features  {' '.join(cpu.features) or 'none'}")
    say(
        f"caches    {', '.join(f'{level.upper()} {size(count)}' for level, count in cpu.cache_bytes.items())}"
    )
    if cpu.threads:
        say(f"threads   {cpu.threads}")
    say()
    print_table(
        ["library", "ISA", ">kernels", "state", "reason"],
        [[item.name, item.isa, item.kernels, state(item.state), item.reason or ""] for item in cpu.libraries],
    )


def show_plugins(plugins: Sequence[PluginInfo]) -> None:
    def contents(plugin: PluginInfo) -> str:
        return "; ".join(
            f"{kind}: {', '.join(names) if len(names) <= MOST_NAMES else len(names)}"
            for kind, names in plugin.provides.items()
        )

    print_table(
        ["plugin", "state", "provides, or why not"],
        [[plugin.name, state(plugin.state), plugin.cause or contents(plugin)] for plugin in plugins],
    )


def show_kernels(kernels: Sequence[KernelInfo]) -> None:
    print_table(
        ["kernel", "contract", "plugin", "usable", "traits"],
        [
            [
                kernel.name,
                kernel.contract,
                kernel.plugin,
                text(f"no: {kernel.obstacle}", "dim") if kernel.obstacle else text("yes", "green"),
                " ".join(f"{name}={value}" for name, value in kernel.traits.items()),
            ]
            for kernel in kernels
        ],
    )
    say(f"{len(kernels)} kernel(s)")


def show_reasons(report: Report) -> None:
    lines = text(report)
    lines.highlight_regex(r"(?m)^\S.*", "bold")
    lines.highlight_regex(r"(?m)^    not .*", "dim")
    lines.highlight_regex(r"(?m)\[SLOW\]$", "red")
    say(lines)


def show_dispatch(report: Report) -> None:
    print_table(
        [">#", "node", "operator", "output", "kernels", "tile", "rewrites"],
        [
            [
                index,
                node.name,
                node.title,
                "\n".join(node.outputs).replace("float", "f"),
                text("NumPy [SLOW]", "red")
                if node.slow
                else "\n".join([kernel.name for kernel in node.kernels] or node.notes[:1]),
                " ".join(kernel.tile for kernel in node.kernels if kernel.tile and not node.slow),
                "\n".join(node.rewrites),
            ]
            for index, node in enumerate(report.nodes)
        ],
    )
    say(report.summary)


def show_profile(profile: Profile, top: int) -> None:
    print_table(
        [
            ">step",
            ">µs",
            ">time",
            ">GFLOP/s",
            ">GB/s",
            "operator, node, shapes and kernels",
        ],
        [
            [
                step.index,
                f"{step.seconds * 1e6:.1f}",
                f"{step.seconds / profile.seconds:.1%}",
                step.compute_text,
                step.bandwidth_text,
                text(step.op)
                + text("\n".join(["", *filter(None, (step.name, step.shapes, *step.kernels))]), "dim"),
            ]
            for step in profile.steps[: top or None]
        ],
    )
    if rest := profile.steps[top or len(profile.steps) :]:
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
    print_table(
        ["node", ">count", ">raced", "default", "winner", ">speedup"],
        [
            [race.node, race.count, race.candidates, race.default]
            + (
                [race.winner, f"{race.speedup:.2f}x"]
                if race.winner != race.default
                else [text("the default", "dim"), ""]
            )
            for race in result.races
        ],
    )
    say(
        f"{result.seconds_before * 1e3:.3f} ms before, {result.seconds_after * 1e3:.3f} ms after, "
        f"on {result.threads} thread(s)",
        "bold",
    )


def show_outputs(outputs: Sequence[OutputSummary]) -> None:
    print_table(
        ["output", "type", "shape", ">min", ">mean", ">max", ">not finite"],
        [
            [
                y.name,
                y.dtype,
                y.shape,
                *("" if x is None else f"{x:.6g}" for x in (y.min, y.mean, y.max)),
                y.not_finite,
            ]
            for y in outputs
        ],
    )


def show_project(project: Project) -> None:
    say(f"Wrote {project.folder}", "bold")
    say(indent("\n".join(project.files), "  "))
    say("Next:", "bold")
    say(indent("\n".join(project.commands), "  "))
