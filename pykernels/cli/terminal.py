"""Printing. Names come from files and plugins, so nothing printed is ever read as markup."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from functools import partial
from typing import TypeVar

from rich import box
from rich.console import Console
from rich.progress import track
from rich.table import Table
from rich.text import Text

T = TypeVar("T")

UNLIMITED_WIDTH = 10_000
CONTROL_CHARACTER = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
STATE_STYLES = {"loaded": "green", "usable": "green", "passed": "green", "skipped": "dim", "disabled": "dim"}


def text(content: object, style: str = "") -> Text:
    if isinstance(content, Text):
        return content
    return Text(CONTROL_CHARACTER.sub(lambda match: repr(match[0])[1:-1], str(content)), style)


def state(name: str) -> Text:
    return text(name, STATE_STYLES.get(name, "bold red"))


def say(content: object = "", style: str = "", *, stderr: bool = False) -> None:
    Console(stderr=stderr).print(text(content, style), soft_wrap=True)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A header that starts with ">" is of a column of numbers. Empty columns are left out. Only a terminal
    wraps long cells, so that a pipe can be searched."""
    cells = [list(map(text, row)) for row in rows]
    shown = [index for index in range(len(headers)) if any(row[index] for row in cells)]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for header in (headers[index] for index in shown):
        if header.startswith(">"):
            table.add_column(text(header[1:]), justify="right", no_wrap=True)
        else:
            table.add_column(text(header), overflow="fold")
    for row in cells:
        table.add_row(*(row[index] for index in shown))
    Console(width=None if sys.stdout.isatty() else UNLIMITED_WIDTH).print(table)


def present(record: T, render: Callable[[T], None], as_json: bool) -> None:
    if as_json:
        print(json.dumps(record, default=asdict, indent=2))
    else:
        render(record)


def progress_bar(description: str) -> Callable[[Sequence[T]], Iterable[T]]:
    """Redraws only between items: a background thread would disturb timings, and is unsafe across fork."""
    console = Console(stderr=True)
    bar = partial(track, description=description, console=console, auto_refresh=False, transient=True)
    return bar if console.is_terminal else iter


def size(count: float) -> str:
    unit, scale = next(pair for pair in (("MiB", 1 << 20), ("KiB", 1 << 10), ("B", 0)) if count >= pair[1])
    return f"{round(count / max(scale, 1), 1):g} {unit}"
