"""Terminal output. Users' text is never read as markup."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)
from rich.table import Table

console = Console(markup=False, highlight=False, emoji=False)
notes = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

_LOG_LINE_SECONDS = 5


@contextmanager
def progress_bar() -> Iterator[Callable[[float, str], None]]:
    """Yields `update(fraction, message)`. It draws on standard error; off a terminal, as occasional lines."""
    if not notes.is_terminal:
        last_line, last_time = "", float("-inf")

        def print_line(fraction: float, message: str) -> None:
            nonlocal last_line, last_time
            line = f"{fraction:4.0%} {message}"
            if message and line != last_line and time.monotonic() - last_time > _LOG_LINE_SECONDS:
                last_line, last_time = line, time.monotonic()
                notes.print(line)

        yield print_line
        return
    message_column = TextColumn("{task.description}", markup=False)
    columns = (BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), TimeRemainingColumn(), message_column)
    with Progress(*columns, console=notes, transient=True, refresh_per_second=4) as progress:
        task = progress.add_task("Starting", total=1)
        yield lambda fraction, message: progress.update(task, completed=fraction, description=message)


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
