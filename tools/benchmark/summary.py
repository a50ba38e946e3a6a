"""Presents results: as lines of text, as Markdown tables, and as a chart."""

import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path

from pykernels.inspection import measure_limits
from pykernels.native.cpu import host_cpu
from tools.benchmark.race import Result


def share_of_limit(result: Result) -> str:
    """Of the arithmetic peak, or for work with no operation count, of the cache or memory that holds it.

    Operations are those of the direct, dense method, so doing less work can pass 100%.
    """
    if "pykernels" not in result.seconds:
        return ""
    limits, seconds = measure_limits(result.threads), result.seconds["pykernels"]
    if result.operations and (peak := limits.operations_per_second.get(result.arithmetic)):
        return f"{result.operations / seconds / peak:.0%} of {result.arithmetic} peak"
    if not result.bytes:
        return ""
    cpu = host_cpu()
    level = "l2" if result.bytes <= cpu.l2 * result.threads else "l3" if result.bytes <= cpu.l3 else "memory"
    return f"{result.bytes / seconds / limits.bytes_per_second[level]:.0%} of {level} reads"


def _ratio(result: Result) -> str:
    return f"{result.ratio:.2f}x" if result.ratio else "none"


def describe(result: Result) -> str:
    times = "  ".join(f"{who} {seconds * 1e3:.4g}" for who, seconds in result.seconds.items())
    problems = "".join(f"  [{who}: {problem}]" for who, problem in result.problems.items())
    title = f"{result.name:38} {result.threads}t {_ratio(result):>7}"
    return f"{title}  {share_of_limit(result):20} {times} ms{problems}"


def mean_ratio(results: Iterable[Result]) -> float:
    return statistics.geometric_mean([result.ratio for result in results if result.ratio] or [float("nan")])


def _by_name(results: Sequence[Result]) -> dict[str, list[Result]]:
    return {
        name: [result for result in results if result.name == name]
        for name in dict.fromkeys(result.name for result in results)
    }


def markdown_table(results: Sequence[Result]) -> str:
    rows = _by_name(results)
    counts = [result.threads for result in next(iter(rows.values()))]
    head = [
        "Case",
        *(title for count in counts for title in (f"ms, {count}t", "Fastest peer", "Ratio")),
        f"Limit, {counts[0]}t",
    ]
    lines = [head, ["---"] * len(head)]
    for name, group in rows.items():
        cells = [
            (f"{r.seconds.get('pykernels', float('nan')) * 1e3:.3g}", r.best_peer or "", _ratio(r))
            for r in group
        ]
        lines.append([name, *(cell for triple in cells for cell in triple), share_of_limit(group[0])])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def draw_chart(results: Sequence[Result], path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    names, counts = list(_by_name(results)), sorted({result.threads for result in results})
    figure = Figure(figsize=(7, 1 + 0.24 * len(names)), layout="constrained")
    axes = figure.subplots()
    for index, count in enumerate(counts):
        shown = [result for result in results if result.threads == count and result.ratio]
        places = [names.index(result.name) + (index + 0.5) * 0.8 / len(counts) - 0.4 for result in shown]
        axes.barh(
            places, [result.ratio or 0 for result in shown], 0.8 / len(counts), label=f"{count} thread(s)"
        )
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="fastest peer's time / pykernels' time", ylim=(len(names) - 0.4, -0.6))
    axes.legend()
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
