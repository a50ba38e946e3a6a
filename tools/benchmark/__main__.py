"""Times pykernels beside its peers, on the same work in the same run. Use an idle machine."""

import argparse
import pkgutil
import re
import sys
from importlib import import_module
from pathlib import Path

from pykernels.native.cpu import host_cpu
from tools.benchmark import cases
from tools.benchmark.case import Case
from tools.benchmark.race import run_case
from tools.benchmark.summary import describe, draw_chart, markdown_table, mean_ratio


def all_cases() -> list[Case]:
    modules = pkgutil.iter_modules(cases.__path__, f"{cases.__name__}.")
    return [case for module in modules for case in import_module(module.name).CASES]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.benchmark", description=__doc__)
    parser.add_argument(
        "patterns", nargs="*", default=["."], help="regular expressions that pick cases by name"
    )
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--quick", action="store_true", help="three short rounds, in place of five")
    parser.add_argument("--table", type=Path, help="write a Markdown table here")
    parser.add_argument("--chart", type=Path, help="write a chart here, as SVG")
    args = parser.parse_args()
    results = []
    for case in all_cases():
        for threads in (
            args.threads if any(re.search(pattern, case.name) for pattern in args.patterns) else ()
        ):
            results.append(run_case(case, threads, *((3, 0.03) if args.quick else (5, 0.08))))
            print(describe(results[-1]), flush=True)
    print(f"{host_cpu().name}: geometric mean {mean_ratio(results):.2f}x over {len(results)} results")
    if args.table:
        args.table.write_text(markdown_table(results))
    if args.chart:
        draw_chart(results, args.chart)
    return any("pykernels" in result.problems for result in results)


if __name__ == "__main__":
    sys.exit(main())
