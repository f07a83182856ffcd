"""A heatmap whose labels do not collide, however many layers it has."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from dcorlab.results.measurement import Measurement
from dcorlab.results.plots._text import COLUMN, PAGE, SIZE, SMALLEST, Drawing, extent, inches, shorten, wrap
from dcorlab.results.prepared import BLUE_TO_RED, Heatmap, numbers_its_columns

_CELL_WITH_VALUE = 0.23  # inches that a number needs in the smallest font
_LONGEST_LABEL = 26
_LINE = 1.12  # the room that a label needs, as a share of its font's size
_MARGINS = 0.72  # inches taken by an axis title and the colour bar


def drawing(heatmap: Heatmap) -> Drawing:
    rows, columns = _labels(heatmap.rows), _labels(heatmap.columns)
    if numbers_its_columns(heatmap.rows, heatmap.columns):
        columns = [str(number) for number in range(1, len(rows) + 1)]
        rows = [f"{name}  {number}" for name, number in zip(_labels(heatmap.rows, 44), columns, strict=True)]
    beside = _MARGINS + inches(max(map(len, rows)), 5.5)
    # Layers can be thinned out and still be read. A zoo's names cannot.
    width = PAGE if heatmap.square and len(columns) * SMALLEST * _LINE / 72 > COLUMN - beside else COLUMN
    if heatmap.shows_values and width - beside < _CELL_WITH_VALUE * len(columns):
        width = min(PAGE, beside + 1.4 * _CELL_WITH_VALUE * len(columns))
    across = width - beside
    cell = across / len(columns)
    tall = across if heatmap.square else min(4.5, len(rows) * min(0.45, max(cell, 0.09)))
    tall = max(0.7, min(tall, 0.7 * len(rows)), 0.11 * len(rows) * heatmap.shows_values)
    longest = max(map(len, columns))
    upright = inches(longest + 1) < cell
    height = tall + 0.12 + (0.14 if upright else inches(longest, 5.5)) + 0.15 * bool(heatmap.column_title)
    values = np.array(heatmap.values, dtype=float)

    def draw(axes: list[Axes]) -> None:
        (ax,) = axes
        colors = LinearSegmentedColormap.from_list("", BLUE_TO_RED) if heatmap.diverging else "viridis"
        low, high = heatmap.limits
        edges = (np.arange(count + 1) - 0.5 for count in values.shape[::-1])
        # Cells stay shapes, which no viewer blurs, until there are too many for a small file.
        mesh = ax.pcolormesh(
            *edges, values, cmap=colors, vmin=low, vmax=high, rasterized=values.size > 10_000
        )
        mesh.set(edgecolor="face", linewidth=0.1)
        ax.set_ylim(len(rows) - 0.5, -0.5)
        ax.set_xlabel(wrap(heatmap.column_title, across + 0.4, lines=2), parse_math=False)
        ax.set_ylabel(wrap(heatmap.row_title, max(1.1, tall + 0.3), lines=3), parse_math=False)
        bar = ax.figure.colorbar(mesh, ax=ax, pad=0.02, fraction=0.05, aspect=max(8, 14 * tall))
        bar.set_label(wrap(heatmap.value_title, max(1, tall), lines=2), labelpad=2, parse_math=False)
        bar.ax.tick_params(labelsize=SIZE - 1)
        _set_ticks(ax, rows, columns, across * 72, tall * 72)

    def fit(axes: list[Axes]) -> None:
        (ax,) = axes
        _set_ticks(ax, rows, columns, *extent(ax))
        _write_values(ax, heatmap, values)

    return Drawing(width, height, draw, fit)


def _labels(names: list[str], longest: int = _LONGEST_LABEL) -> list[str]:
    """Long module paths lose the start that they all share, but for its last part."""
    while max(map(len, names)) > 18 and all(name.count(".") > 1 for name in names):
        starts, rests = zip(*(name.split(".", 1) for name in names), strict=True)
        if len(set(starts)) > 1:
            break
        names = list(rests)
    return [shorten(name, longest) for name in names]


def _set_ticks(ax: Axes, rows: list[str], columns: list[str], width: float, height: float) -> None:
    for axis, labels, room in ((ax.xaxis, columns, width), (ax.yaxis, rows, height)):
        pitch = room / len(labels)
        step = math.ceil(SMALLEST * _LINE / pitch)
        size = min(SIZE - 0.5, step * pitch / _LINE)
        turned = axis is ax.xaxis and inches(max(map(len, labels)) + 1, size) * 72 > step * pitch
        axis.set_ticks(range(0, len(labels), step), labels[::step], parse_math=False)
        axis.set_tick_params(labelsize=size, labelrotation=90 * turned, length=1.5, pad=1)


def _write_values(ax: Axes, heatmap: Heatmap, values: np.ndarray) -> None:
    for earlier in [text for text in ax.texts if text.get_label() == "_value"]:
        earlier.remove()
    width, height = np.divide(extent(ax), values.shape[::-1])
    size = min(SIZE - 0.5, width / 2.9, height / 1.3)
    if size < SMALLEST and not (heatmap.shows_values and ax.figure.get_label() == "dcorlab"):
        return
    mesh = ax.collections[-1]
    has_room = width > 8.2 * size and height > 2.8 * size
    for (row, column), value in np.ndenumerate(values):
        if np.isfinite(value):
            text = f"{value:z.{heatmap.digits}f}"
            if has_room and isinstance(cell := heatmap.cell(row, column), Measurement):
                text += f"\n({cell.low:z.2f} to {cell.high:z.2f})"
            brightness = np.dot(mesh.to_rgba(np.array(value))[:3], (0.3, 0.59, 0.11))
            color = "black" if brightness > 0.5 else "white"
            ax.text(column, row, text, ha="center", va="center", fontsize=size, color=color, label="_value")
