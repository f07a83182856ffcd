"""Lines, scatter plots and bars, with their intervals."""

from itertools import product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter
from matplotlib.transforms import Bbox

from dcorlab.results.plots._text import COLUMN, PAGE, SIZE, SMALLEST, Drawing, inches, shorten, wrap
from dcorlab.results.prepared import BarChart, Panels, Trace

_DASHES = ["-", "--", ":", "-."]
_MOST_BARS = 60
_MOST_TICKS = 28
_MOST_NAMES_IN_A_COLUMN = 20
_LEGEND_LINE = 0.125  # inches


def lines(panels: Panels) -> Drawing:
    traces = [trace for of_panel in panels.traces.values() for trace in of_panel]
    named = sum(len(trace.labels or ()) for trace in traces)
    width = PAGE if named > _MOST_NAMES_IN_A_COLUMN else COLUMN
    names = list(dict.fromkeys(trace.name for trace in traces)) if panels.has_legend else []
    step = len(panels.ticks) // _MOST_TICKS + 1
    ticks = {x: shorten(name, 22) for x, name in list(panels.ticks.items())[::step]}

    def draw(axes: list[Axes]) -> None:
        shared = len(axes) < len(panels.traces)
        handles: dict[str, Any] = {}
        for position, (heading, of_panel) in enumerate(panels.traces.items()):
            ax = axes[0 if shared else position]
            for trace in of_panel:
                line = _line(ax, trace, panels.points)
                if shared:
                    line.set_linestyle("none" if panels.points else _DASHES[position % 4])
                handles[f"{heading}: {trace.name}" if shared else trace.name] = line
            if heading and not shared:
                ax.set_title(f"{ax.get_title()}\n{wrap(heading, width)}".strip(), pad=2, parse_math=False)
            ax.set_ylabel(wrap(panels.y_title, 1.6, lines=2), parse_math=False)
            if panels.log_y:
                ax.set_yscale("log")
                ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
                ax.yaxis.set_minor_formatter(NullFormatter())
            ax.margins(0.14 if named else 0.04)
            _tidy(ax)
            if ticks:
                ax.set_xticks(
                    list(ticks), list(ticks.values()), rotation=90, size=SMALLEST + 0.5, parse_math=False
                )
        axes[-1].set_xlabel(wrap(panels.x_title, width - 0.5, lines=2), parse_math=False)
        if names or shared:
            _legend(axes[-1], handles)

    def fit(axes: list[Axes]) -> None:
        for ax, of_panel in zip(axes, panels.traces.values(), strict=False):
            _name_points(ax, of_panel)

    each = 0.8 * width if named else 1.9 if len(panels.traces) == 1 else 1.3
    each += inches(max(map(len, ticks.values()), default=0), SMALLEST + 0.5)
    return Drawing(width, each * len(panels.traces) + _legend_height(names), draw, fit, len(panels.traces))


def bars(chart: BarChart) -> Drawing:
    labels = chart.labels[: max(1, _MOST_BARS // len(chart.traces))]
    texts = [wrap(label, 1.35, SIZE - 0.5, lines=3) for label in labels]
    names = [trace.name for trace in chart.traces] if len(chart.traces) > 1 else []
    crowd = max(sum(label in trace.at for trace in chart.traces) for label in labels)

    def draw(axes: list[Axes]) -> None:
        (ax,) = axes
        thickness, handles = 0.8 / crowd, {}
        for trace in chart.traces:
            rows = [row for row, label in enumerate(trace.at) if label in labels]
            places = [place(trace, trace.at[row]) for row in rows]
            values = np.array(trace.values, dtype=float)[rows]
            handles[trace.name] = ax.barh(places, values, thickness, color=trace.color)
            if trace.intervals:
                ax.hlines(
                    places, *np.array(trace.intervals, dtype=float)[:, rows], color="black", linewidth=0.8
                )
        ax.set_yticks(range(len(labels)), texts, fontsize=SIZE - 0.5, linespacing=1, parse_math=False)
        ax.set_ylim(len(labels) - 0.5, -0.5)
        ax.axvline(0, color="black", linewidth=0.5)
        left_out = f" (the first {len(labels)} of {len(chart.labels)})" * (labels != chart.labels)
        ax.set_xlabel(wrap(chart.value_title + left_out, 1.9), parse_math=False)
        _tidy(ax)
        if names:
            _legend(ax, handles)

    def place(trace: Trace, label: str) -> float:
        beside = [other for other in chart.traces if label in other.at]
        return labels.index(label) + (beside.index(trace) - (len(beside) - 1) / 2) * 0.8 / crowd

    pitch = max(0.07 * crowd + 0.05, 0.1 * max(text.count("\n") + 1 for text in texts) + 0.04, 0.16)
    return Drawing(COLUMN, 0.42 + pitch * len(labels) + _legend_height(names), draw)


def _line(ax: Axes, trace: Trace, points: bool) -> Any:
    x, y = np.array(trace.at, dtype=float), np.array(trace.values, dtype=float)
    if trace.intervals:
        ends = np.array(trace.intervals, dtype=float)
        if points or trace.marked:
            ax.vlines(x, *ends, color=trace.color, linewidth=0.7)
        else:
            ax.fill_between(x, *ends, color=trace.color, alpha=0.2, linewidth=0)
    if points:
        size, alpha = (3.5, 1) if trace.labels or trace.marked else (1.8, 0.55)
        return ax.plot(x, y, "o", color=trace.color, markersize=size, alpha=alpha, markeredgewidth=0)[0]
    marker = "o" if trace.marked else ""
    return ax.plot(
        x, y, color=trace.color, linestyle=_DASHES[trace.dash], linewidth=1, marker=marker, markersize=2
    )[0]


def _name_points(ax: Axes, traces: list[Trace]) -> None:
    """Each name goes in the nearest free place. One that finds none is left out."""
    for earlier in [text for text in ax.texts if text.get_label() == "_point"]:
        earlier.remove()
    named = [
        point for trace in traces for point in zip(trace.labels or (), trace.at, trace.values, strict=False)
    ]
    points = [(shorten(name, 30), (x, y)) for name, x, y in named if y is not None]
    scale = ax.figure.dpi / 72
    taken = [Bbox([ax.transData.transform(at)] * 2).padded(1.7 * scale) for _, at in points]
    size = SMALLEST + 0.5
    for name, at in points:
        width, (x, y) = inches(len(name), size) * 72, ax.transData.transform(at)
        for rise, left in product((0, 7, -7, 14, -14, 21, -21, 28, -28), (3, -3 - width)):
            box = Bbox.from_bounds(
                x + left * scale, y + (rise - size / 2) * scale, width * scale, size * scale
            )
            if ax.bbox.contains(*box.p0) and ax.bbox.contains(*box.p1) and not box.count_overlaps(taken):
                taken.append(box.padded(0.4 * scale))
                side, offset = ("left", 3) if left > 0 else ("right", -3)
                line = {"arrowstyle": "-", "linewidth": 0.3, "shrinkA": 0, "relpos": (left < 0, 0.5)}
                text = ax.annotate(
                    name, at, (offset, rise), textcoords="offset points", arrowprops=line if rise else None
                )
                text.set(
                    ha=side, va="center", fontsize=size, label="_point", parse_math=False, in_layout=False
                )
                break


def _tidy(ax: Axes) -> None:
    ax.spines[["top", "right"]].set_visible(False)
    ax.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
    ax.tick_params(labelsize=SIZE - 0.5)


def _legend_columns(names: list[str]) -> int:
    return max(1, int(COLUMN / (0.4 + inches(max(map(len, names), default=0), SIZE - 0.5))))


def _legend_height(names: list[str]) -> float:
    return -(-len(names) // _legend_columns(names)) * _LEGEND_LINE


def _legend(ax: Axes, handles: dict[str, Any]) -> None:
    names = [shorten(name, 50) for name in handles]
    style: dict[str, Any] = {
        "fontsize": SIZE - 0.5,
        "handlelength": 1.4,
        "labelspacing": 0.25,
        "borderaxespad": 0,
    }
    if ax.figure.get_label() == "dcorlab":  # ours, so the room below it is ours too
        columns = _legend_columns(names)
        ax.figure.legend(handles.values(), names, loc="outside lower center", ncols=columns, **style)
    else:
        ax.legend(handles.values(), names, **style)
