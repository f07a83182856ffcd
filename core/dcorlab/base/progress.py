"""A progress bar for long calls, where somebody is there to see it."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tqdm import tqdm

Progress = Callable[[float], None]  # takes the share that is done, from 0 to 1

_reported_elsewhere = ContextVar("reported_elsewhere", default=False)


@contextmanager
def without_bars() -> Iterator[None]:
    """For a caller that shows progress in its own way."""
    token = _reported_elsewhere.set(True)
    try:
        yield
    finally:
        _reported_elsewhere.reset(token)


@contextmanager
def progress_bar(description: str, report: Progress | None = None) -> Iterator[Progress]:
    """`report`, or else a bar that appears after a second in a terminal or notebook. Bars do not nest."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if report or _reported_elsewhere.get() or not watched:
        with without_bars():
            yield report or (lambda done: None)
        return
    layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    with without_bars(), tqdm(total=1.0, desc=description, delay=1, leave=False, bar_format=layout) as bar:

        def advance(done: float) -> None:
            bar.update(min(done, 1.0) - bar.n)

        yield advance
