"""Sizes, and text that fits them."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass

from matplotlib.axes import Axes

from dcorlab.results.wording import printable

COLUMN = 3.25  # inches: one column of a two-column paper
PAGE = 6.75
SIZE = 7.0  # points
SMALLEST = 5.0
_CHARACTER = 0.6  # a character's width on the high side, as a share of the font's size


@dataclass(frozen=True)
class Drawing:
    width: float
    height: float  # without the heading
    draw: Callable[[list[Axes]], None]
    fit: Callable[[list[Axes]], None] = lambda axes: None  # once the axes have their size
    panels: int = 1


def inches(characters: float, size: float = SIZE) -> float:
    return characters * _CHARACTER * size / 72


def wrap(text: str, width: float, size: float = SIZE, lines: int = 4) -> str:
    columns = max(6, int(width / inches(1, size)))
    unbroken = printable(text).replace(" = ", "\0=\0")  # keeps "n = 200" on one line
    return textwrap.fill(unbroken, columns, max_lines=lines, placeholder="…").replace("\0", " ")


def shorten(text: str, most: int) -> str:
    """Names differ at their ends more often than in the middle."""
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"


def extent(ax: Axes) -> tuple[float, float]:
    """Width and height in points."""
    ax.apply_aspect()
    return ax.bbox.width * 72 / ax.figure.dpi, ax.bbox.height * 72 / ax.figure.dpi
