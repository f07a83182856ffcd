"""How far a long call has come: for its caller, or as a bar where somebody is there to see it."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from itertools import accumulate, pairwise

from tqdm import tqdm

Progress = Callable[[float], None]  # takes the share that is done, from 0 to 1

_listener: ContextVar[Progress | None] = ContextVar("listener", default=None)


def silent(done: float) -> None:
    """A Progress that nobody watches."""


@contextmanager
def reporting_to(progress: Progress) -> Iterator[None]:
    """The long call inside advances `progress`, which never goes back, and ends at 1."""
    reached = 0.0

    def advance(done: float) -> None:
        nonlocal reached
        reached = min(max(reached, done), 1.0)
        progress(reached)

    with _listening(advance):
        yield
    progress(1.0)


def steps(progress: Progress, weights: Sequence[float]) -> list[Progress]:
    """A Progress for each of several steps, whose shares of `progress` are in proportion to `weights`.

    Examples:
        >>> first, second = steps(print, [1, 3])
        >>> second(0.5)
        0.625
    """
    ends = list(accumulate(weights, initial=0.0))
    total = ends[-1] or 1.0

    def step(start: float, end: float) -> Progress:
        return lambda done: progress((start * (1 - done) + end * done) / total)

    return [step(start, end) for start, end in pairwise(ends)]


def without_bars() -> AbstractContextManager[None]:
    """For a caller that shows progress in its own way."""
    return _listening(silent)


@contextmanager
def progress_bar(description: str, report: Progress | None = None) -> Iterator[Progress]:
    """`report`, or the caller's `reporting_to`, or a bar that appears after a second in a terminal.

    Long calls inside are silent, unless they are wrapped in `reporting_to`.
    """
    report = report or _listener.get()
    if report or not ("ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())):
        with without_bars():
            yield report or silent
        return
    layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    with without_bars(), tqdm(total=1.0, desc=description, delay=1, leave=False, bar_format=layout) as bar:

        def advance(done: float) -> None:
            bar.update(min(done, 1.0) - bar.n)

        yield advance


@contextmanager
def _listening(progress: Progress) -> Iterator[None]:
    token = _listener.set(progress)
    try:
        yield
    finally:
        _listener.reset(token)
