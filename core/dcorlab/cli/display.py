"""Terminal output. Users' text is never read as markup."""

import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    ProgressColumn,
    Task,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
)
from rich.table import Table
from rich.text import Text

from dcorlab.service.pace import Pace

if TYPE_CHECKING:
    from dcorlab.results import Result

console = Console(markup=False, highlight=False, emoji=False)
notes = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

_LOG_LINE_SECONDS = 5


class _TimeLeft(ProgressColumn):
    def __init__(self) -> None:
        super().__init__()
        self.pace = Pace()

    def render(self, task: Task | None = None) -> Text:
        seconds = self.pace.seconds_left(time.monotonic())
        return Text("" if seconds is None else f"{timedelta(seconds=math.ceil(seconds))} left")


@contextmanager
def progress_bar() -> Iterator[Callable[[float, str], None]]:
    """Yields `update(fraction, message)`. It draws on standard error; off a terminal, as occasional lines."""
    left, message_column = _TimeLeft(), TextColumn("{task.description}", markup=False)
    columns = (BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), left, message_column)
    bar = Progress(*columns, console=notes, transient=True, refresh_per_second=4)
    task = bar.add_task("Starting", total=1)
    last_line, last_time = "", float("-inf")

    def update(fraction: float, message: str) -> None:
        nonlocal last_line, last_time
        left.pace.advance(now := time.monotonic(), fraction)
        line = f"{fraction:4.0%} {message}"
        if notes.is_terminal:
            bar.update(task, completed=fraction, description=message)
        elif message and line != last_line and now - last_time > _LOG_LINE_SECONDS:
            last_line, last_time = line, now
            notes.print(", ".join(filter(None, [line, left.render().plain])))

    with bar if notes.is_terminal else nullcontext():
        yield update


def print_json(value: Any) -> None:
    from pydantic_core import to_json

    sys.stdout.buffer.write(to_json(value, indent=2) + b"\n")


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, show_header=any(columns))
    for position, column in enumerate(columns):
        table.add_column(column, overflow="fold", no_wrap=position == 0)
    for row in rows:
        table.add_row(*map(_cell, row))
    console.print(table)


def print_fields(fields: Mapping[str, Any]) -> None:
    print_table(["", ""], _flatten(fields))


def print_over_seeds(table: "Result | None") -> None:
    from dcorlab.results import tables

    if table is not None and table.type == "table":
        console.print(f"\n{table.title}, with 95% intervals")
        print_table(*tables.shown(table)[:2])


def size(count: float) -> str:
    from rich.filesize import decimal

    return decimal(int(count))


def _flatten(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_cell, value))
    if isinstance(value, datetime):
        return f"{value.astimezone():%Y-%m-%d %H:%M:%S}"
    return "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)
