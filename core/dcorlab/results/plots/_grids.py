"""Galleries, plain tables and verdicts as figures."""

import io

import numpy as np
from matplotlib.axes import Axes
from PIL import Image

from dcorlab.results import tables
from dcorlab.results.parts import Picture
from dcorlab.results.plots._text import COLUMN, PAGE, SIZE, SMALLEST, Drawing, inches, shorten, wrap
from dcorlab.results.types import GalleryData, TableData

_MOST_GALLERY_ROWS = 12
_MOST_TABLE_ROWS = 40
_LINE = 1.25 * SIZE / 72  # inches


def gallery(result: GalleryData) -> Drawing:
    rows = result.rows[:_MOST_GALLERY_ROWS]
    count = max((len(row.pictures) for row in rows), default=1)
    width = COLUMN if count <= 5 else PAGE
    side = min(1.2, (width - 0.3) / count)
    size = SMALLEST + 0.5
    headings = [wrap(name, side, size, lines=5) for name in result.columns]
    # The unit is one picture's side.
    top = max((text.count("\n") + 1 for text in headings), default=0) * 0.095 / side
    pitch = 1 + 0.19 * any(picture.caption for row in rows for picture in row.pictures) / side
    bottom = pitch * len(rows) + 0.12 / side * (len(rows) < len(result.rows))

    def put(ax: Axes, picture: Picture, x: float, y: float) -> None:
        """Centred on (x, y)."""
        if picture.text is not None or picture.path.endswith((".wav", ".flac")):
            sentence = wrap(picture.text or "(sound)", side, size, lines=6)
            ax.text(x, y, sentence, ha="center", va="center", size=size)
        else:
            with Image.open(io.BytesIO(result.file(picture.path))) as image:
                across, down = 0.485 * np.divide(image.size, max(image.size))
                box = x - across, x + across, y + down, y - down
                ax.imshow(image.convert("RGB"), extent=box, interpolation="none")
        caption = wrap(picture.caption, side, SMALLEST, lines=2)
        ax.text(x, y + 0.5, caption, ha="center", va="top", size=SMALLEST, linespacing=1)

    def draw(axes: list[Axes]) -> None:
        (ax,) = axes
        for column, heading in enumerate(headings):
            ax.text(column + 0.5, -0.02, heading, ha="center", va="bottom", size=size)
        for number, row in enumerate(rows):
            label, y = wrap(row.label, side, size, lines=3), number * pitch + 0.5
            ax.text(-0.03, y, label, ha="right", va="center", ma="center", rotation=90, size=size)
            for column, picture in enumerate(row.pictures):
                put(ax, picture, column + 0.5, y)
        if len(rows) < len(result.rows):
            left_out = f"The first {len(rows)} of {len(result.rows)} rows"
            ax.text(count / 2, bottom, left_out, ha="center", size=size)
        ax.set(xlim=(-0.27 / side, count), ylim=(max(bottom, 1), -top), aspect="equal")
        ax.set_axis_off()

    return Drawing(width, (max(bottom, 1) + top) * side + 0.08, draw)


def table(result: TableData) -> Drawing:
    columns, rows, numeric = tables.shown(result)
    lines = [
        [shorten(" ".join(text.split()), 70) for text in line] for line in [columns, *rows[:_MOST_TABLE_ROWS]]
    ]
    edges = np.cumsum([0, *(max(map(len, column)) + 2 for column in zip(*lines, strict=True))])
    width = COLUMN if inches(edges[-1], SMALLEST + 0.5) <= COLUMN else PAGE
    size = min(SIZE, width / inches(max(1, edges[-1]), 1))
    height = len(lines) + (len(rows) > _MOST_TABLE_ROWS)

    def draw(axes: list[Axes]) -> None:
        (ax,) = axes
        for number, line in enumerate(lines):
            for column, (text, right) in enumerate(zip(line, numeric, strict=True)):
                x = edges[column + 1] - 1 if right else edges[column] + 1
                ax.text(x, number + 0.55, text, ha="right" if right else "left", va="center", size=size)
        if height > len(lines):
            ax.text(1, height - 0.2, f"The first {_MOST_TABLE_ROWS} of {len(rows)} rows", size=size)
        ax.hlines([0, 1, len(lines)], 0, edges[-1], color="black", linewidth=[0.8, 0.4, 0.8], clip_on=False)
        ax.set(xlim=(0, max(1, edges[-1])), ylim=(height, 0))
        ax.set_axis_off()

    return Drawing(width, 1.15 * _LINE * height + 0.1, draw)


def paragraph(text: str) -> Drawing:
    wrapped = "\n".join(wrap(line, COLUMN, lines=60) for line in text.splitlines()[:20])

    def draw(axes: list[Axes]) -> None:
        axes[0].text(0, 1, wrapped, va="top", in_layout=False)
        axes[0].set_axis_off()

    return Drawing(COLUMN, _LINE * (wrapped.count("\n") + 2), draw)
