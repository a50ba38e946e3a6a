"""Times pykernels beside its peers, on the same work in the same run. Use an idle machine."""

import argparse
import json
import pkgutil
import re
import statistics
import sys
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

from tools.benchmark import cases
from tools.benchmark.case import Case
from tools.benchmark.race import Result, run_case


def all_cases() -> list[Case]:
    modules = pkgutil.iter_modules(cases.__path__, f"{cases.__name__}.")
    return [case for module in modules for case in import_module(module.name).CASES]


def describe(result: Result) -> str:
    times = "  ".join(f"{who} {seconds * 1e3:.4g}" for who, seconds in result.seconds.items())
    problems = "".join(f"  [{who}: {problem}]" for who, problem in result.problems.items())
    ratio = f"{result.ratio:.2f}x" if result.ratio else "none"
    return f"{result.name:38} {result.threads}t {ratio:>7}  {times} ms{problems}"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.benchmark", description=__doc__)
    parser.add_argument(
        "patterns", nargs="*", default=["."], help="regular expressions that pick cases by name"
    )
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--quick", action="store_true", help="two short rounds, in place of five")
    parser.add_argument("--json", type=Path, help="also write the results here")
    args = parser.parse_args()
    results = []
    for case in all_cases():
        for threads in (
            args.threads if any(re.search(pattern, case.name) for pattern in args.patterns) else ()
        ):
            results.append(run_case(case, threads, *((2, 0.02) if args.quick else (5, 0.08))))
            print(describe(results[-1]), flush=True)
    if ratios := [result.ratio for result in results if result.ratio]:
        print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x over {len(ratios)} results")
    if args.json:
        args.json.write_text(json.dumps([asdict(result) for result in results]))
    return any("pykernels" in result.problems for result in results)


if __name__ == "__main__":
    sys.exit(main())
