"""What a figure shows, prepared once. `plots` draws it with matplotlib, and `charts` with Plotly."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from dcorlab.results import wording
from dcorlab.results.measurement import Measurement
from dcorlab.results.parts import Bars, Number, split
from dcorlab.results.types import CurvesData, MatrixData, ResultData, TableData

# Okabe and Ito's palette, which stays distinct under the common colour-vision deficiencies.
_COLORS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#999999", "#B8A800"]
BLUE_TO_RED = ["#2166AC", "#92C5DE", "#F7F7F7", "#F4A582", "#B2182B"]
_MOST_MARKED_POINTS = 30
_MOST_LABELLED_CELLS = 20  # along a side
_LONGEST_COLUMN_NAME = 10


class Heatmap(MatrixData):
    """A matrix whose constant rows and columns say so in their names."""

    @property
    def limits(self) -> tuple[float, float]:
        known = [value for row in self.values for value in row if value is not None] or [0.0]
        reach = max(map(abs, known)) or 1.0
        return self.value_range or ((-reach, reach) if self.diverging else (min(known), max(known)))

    @cached_property
    def digits(self) -> int:
        return 0 if self.holds_counts else 2

    @property
    def square(self) -> bool:
        return self.rows == self.columns

    @property
    def shows_values(self) -> bool:
        """Whether each cell has its number in it, on a screen and in a file alike."""
        return max(len(self.rows), len(self.columns)) <= _MOST_LABELLED_CELLS


@dataclass(frozen=True)
class Trace:
    """One line, or one group of bars. `at` holds its x values, or its bars' names."""

    name: str
    place: int  # in the palette
    at: list[Any]
    values: list[Number]
    intervals: tuple[list[Number], list[Number]] | None = None
    labels: list[str] | None = None

    @property
    def color(self) -> str:
        return _COLORS[self.place % len(_COLORS)]

    @property
    def dash(self) -> int:
        """Which of four kinds of line, once the colours have run out."""
        return self.place // len(_COLORS) % 4

    @property
    def marked(self) -> bool:
        return len(self.at) < _MOST_MARKED_POINTS


@dataclass(frozen=True)
class Panels:
    traces: dict[str, list[Trace]]  # by the panel's heading
    x_title: str
    y_title: str
    log_y: bool
    points: bool
    ticks: dict[float, str]  # names for places on the x axis, such as layers

    @property
    def has_legend(self) -> bool:
        return len({trace.name for traces in self.traces.values() for trace in traces}) > 1


@dataclass(frozen=True)
class BarChart:
    labels: list[str]
    traces: list[Trace]
    value_title: str


def prepare(result: ResultData) -> Heatmap | Panels | BarChart | None:
    """The figure of a result, where it has one."""
    if result.type == "matrix":
        return _heatmap(result)
    if result.type == "curves":
        return _panels(result)
    if result.type == "table" and result.bars and result.rows:
        return _bars(result, result.bars)
    return None


def numbers_its_columns(rows: list[str], columns: list[str]) -> bool:
    """A zoo's long names are read once, down the side. On paper, its columns then carry the rows' numbers."""
    return rows == columns and len(rows) > 2 and max(map(len, rows)) > _LONGEST_COLUMN_NAME


def _heatmap(matrix: MatrixData) -> Heatmap:
    heatmap = Heatmap.model_construct(**dict(matrix))
    heatmap.rows = _flag_constant(matrix.rows, matrix.constant_rows)
    heatmap.columns = _flag_constant(matrix.columns, matrix.constant_columns)
    return heatmap


def _panels(curves: CurvesData) -> Panels:
    names = _distinct(series.name for series in curves.series)
    traces: dict[str, list[Trace]] = {}
    ticks = _shared_names(curves)
    for series in curves.series:
        place = names.index(series.name) if series.color is None else series.color
        ends = (series.low, series.high) if series.low and series.high else None
        traces.setdefault(series.panel, []).append(
            Trace(series.name, place, series.x, series.y, ends, None if ticks else series.labels)
        )
    return Panels(
        traces or {"": []}, curves.x_title, curves.y_title, curves.log_y, curves.style == "points", ticks
    )


def _shared_names(curves: CurvesData) -> dict[float, str]:
    """Lines whose points have the same names, such as a model's layers, name the axis instead."""
    named = [dict(zip(series.x, series.labels or (), strict=False)) for series in curves.series]
    shared = {x: name for names in named for x, name in names.items()}
    agree = curves.style == "lines" and all(names and names.items() <= shared.items() for names in named)
    return shared if agree else {}


def _bars(table: TableData, bars: Bars) -> BarChart:
    def label(record: dict[str, Any]) -> str:
        name = record[bars.label]
        return f"{bars.label} = {name}" if isinstance(name, int | float) else str(name)

    records = [dict(zip(table.columns, row, strict=True)) for row in table.rows]
    groups: dict[str, list[Any]] = {}
    for record in records:
        groups.setdefault(str(record[bars.group]) if bars.group else "", []).append(record)
    has_intervals = any(isinstance(record[bars.value], Measurement) for record in records)
    traces = []
    for place, (name, rows) in enumerate(groups.items()):
        values, lows, highs = map(list, zip(*(split(row[bars.value]) for row in rows), strict=True))
        traces.append(
            Trace(name, place, list(map(label, rows)), values, (lows, highs) if has_intervals else None)
        )
    title = wording.label(bars.value) + " (95% interval)" * has_intervals
    if len(traces) == 1 and traces[0].name:  # no legend will name it
        title = f"{traces[0].name}: {title}"
    return BarChart(_distinct(map(label, records)), traces, title)


def _flag_constant(names: list[str], constant: list[str]) -> list[str]:
    return [f"{name} (constant)" if name in constant else name for name in names]


def _distinct(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))
