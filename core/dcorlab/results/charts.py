"""Plotly figures as plain dictionaries, built from results. Nothing here needs Streamlit."""

import html
import math
from collections.abc import Iterable, Sequence
from typing import Any

from dcorlab.results.types import Bars, Curves, Matrix, Number, Result, Series, Table

Figure = dict[str, Any]

# Okabe and Ito's palette, which stays distinct under the common colour-vision deficiencies.
_COLORS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#999999", "#B8A800"]
_DASHES = ["solid", "dash", "dot", "dashdot"]
_BLUE_TO_RED = [[0, "#2166AC"], [0.25, "#92C5DE"], [0.5, "#F7F7F7"], [0.75, "#F4A582"], [1, "#B2182B"]]
_MOST_LABELLED_COLUMNS = 20


def figure(result: Result) -> Figure | None:
    """The chart of a result, where it has one."""
    if isinstance(result, Matrix):
        return heatmap(result)
    if isinstance(result, Curves):
        return curves(result)
    if isinstance(result, Table) and result.bars:
        return bars(result, result.bars)
    return None


def heatmap(matrix: Matrix) -> Figure:
    hover = f"%{{y}}<br>%{{x}}<br><b>{_text(matrix.value_title)} %{{z:.4f}}</b>"
    details: list[list[list[Number]]] = []
    if matrix.low and matrix.high:
        details += [matrix.low, matrix.high]
        hover += "<br>95% interval %{customdata[0]:.4f} to %{customdata[1]:.4f}"
    if matrix.p_values:
        hover += f"<br>p = %{{customdata[{len(details)}]:.3g}}"
        details.append(matrix.p_values)

    trace: dict[str, Any] = {
        "type": "heatmap",
        "z": matrix.values,
        "x": _flag_constant(matrix.columns, matrix.constant_columns),
        "y": _flag_constant(matrix.rows, matrix.constant_rows),
        "colorscale": _BLUE_TO_RED if matrix.diverging else "Viridis",
        "colorbar": {"title": {"text": _text(matrix.value_title), "side": "right"}, "thickness": 14},
        "hovertemplate": hover + "<extra></extra>",
    }
    if details:
        trace["customdata"] = [list(zip(*rows, strict=True)) for rows in zip(*details, strict=True)]
    if matrix.value_range:
        trace["zmin"], trace["zmax"] = matrix.value_range
    elif matrix.diverging:
        trace["zmid"] = 0
    if max(len(matrix.rows), len(matrix.columns)) <= _MOST_LABELLED_COLUMNS:
        counts = all(float(value or 0).is_integer() for row in matrix.values for value in row)
        trace.update(texttemplate="%{z:d}" if counts else "%{z:.2f}", xgap=1, ygap=1)

    axis = {"type": "category", "showgrid": False, "constrain": "domain"}
    square = matrix.rows == matrix.columns
    layout = _layout(
        height=min(560, 190 + 40 * len(matrix.rows)),
        xaxis=_axis(matrix.column_title, **axis),
        yaxis=_axis(
            matrix.row_title, autorange="reversed", **axis, **({"scaleanchor": "x"} if square else {})
        ),
    )
    return {"data": [trace], "layout": layout}


def curves(result: Curves) -> Figure:
    panels = _distinct(series.panel for series in result.series) or [""]
    names = _distinct(series.name for series in result.series)
    columns = 2 if len(panels) == 4 else min(3, len(panels))
    rows = math.ceil(len(panels) / columns)
    layout = _layout(
        height=90 + 270 * rows,
        showlegend=len(result.series) > len(panels),
        grid={"rows": rows, "columns": columns, "pattern": "independent", "xgap": 0.18, "ygap": 0.34},
        annotations=[],
    )
    traces: list[dict[str, Any]] = []
    for position, panel in enumerate(panels):
        suffix = str(position + 1) if position else ""
        layout[f"xaxis{suffix}"] = _axis(result.x_title)
        y_title = "" if position % columns else result.y_title
        layout[f"yaxis{suffix}"] = _axis(y_title, type="log" if result.log_y else "linear")
        if panel:
            layout["annotations"].append(_panel_heading(panel, suffix))
            layout["margin"]["t"] = 30
        for series in result.series:
            if series.panel == panel:
                first = all(trace["name"] != _text(series.name) for trace in traces)
                trace = _series(series, names.index(series.name), result.style)
                traces.append({**trace, "xaxis": f"x{suffix}", "yaxis": f"y{suffix}", "showlegend": first})
    return {"data": traces, "layout": layout}


def bars(table: Table, drawn: Bars) -> Figure:
    records = [dict(zip(table.columns, row, strict=True)) for row in table.rows]
    groups = _distinct(str(record[drawn.group]) if drawn.group else "" for record in records)
    traces = []
    for position, group in enumerate(groups):
        rows: list[Any] = [row for row in records if not drawn.group or str(row[drawn.group]) == group]
        values = [row[drawn.value] for row in rows]
        trace: dict[str, Any] = {
            "type": "bar",
            "orientation": "h",
            "name": _text(group),
            "x": values,
            "y": [_text(str(row[drawn.label])) for row in rows],
            "marker": {"color": _COLORS[position % len(_COLORS)], "opacity": 0.75},
            "hovertemplate": "%{y}: %{x:.4g}",
        }
        if drawn.low and drawn.high:
            low, high = ([row[column] for row in rows] for column in (drawn.low, drawn.high))
            _add_intervals(trace, "x", low, high)
        trace["hovertemplate"] += "" if drawn.group else "<extra></extra>"
        traces.append(trace)
    # Tall enough for Plotly to name every bar, up to a hundred.
    for_labels = 18 * min(100, len({record[drawn.label] for record in records}))
    layout = _layout(
        height=110 + max(for_labels, min(510, 24 * len(records))),
        showlegend=len(groups) > 1,
        xaxis=_axis(drawn.value),
        yaxis=_axis("", type="category", autorange="reversed", showgrid=False),
    )
    return {"data": traces, "layout": layout}


def _series(series: Series, position: int, style: str) -> dict[str, Any]:
    color = _COLORS[position % len(_COLORS)]
    lines = "lines+markers" if len(series.x) < 30 else "lines"
    trace = {
        "type": "scatter",
        "name": _text(series.name),
        "legendgroup": str(position),
        "x": series.x,
        "y": series.y,
        "mode": lines if style == "lines" else "markers",
        "line": {"color": color, "width": 2, "dash": _DASHES[position // len(_COLORS) % len(_DASHES)]},
        "marker": {"color": color, "size": 5, "opacity": 1 if style == "lines" else 0.55},
        "hovertemplate": "%{x:.6~g}, %{y:.4~g}",
    }
    if series.low and series.high:
        _add_intervals(trace, "y", series.low, series.high)
    return trace


def _add_intervals(trace: dict[str, Any], axis: str, low: Sequence[Number], high: Sequence[Number]) -> None:
    def gaps(upper: Sequence[Number], lower: Sequence[Number]) -> list[Number]:
        return [None if a is None or b is None else a - b for a, b in zip(upper, lower, strict=True)]

    values = trace[axis]
    trace[f"error_{axis}"] = {"array": gaps(high, values), "arrayminus": gaps(values, low), "thickness": 1.2}
    trace["customdata"] = list(zip(low, high, strict=True))
    trace["hovertemplate"] += "<br>95% interval %{customdata[0]:.4g} to %{customdata[1]:.4g}"


def _layout(**settings: Any) -> dict[str, Any]:
    return {
        "margin": {"l": 10, "r": 10, "t": 10, "b": 10},
        "legend": {"orientation": "h", "yref": "container", "y": 0, "yanchor": "bottom", "x": 0},
        "hoverlabel": {"namelength": -1},
        "uirevision": "kept",  # new data leaves the user's zoom alone
        **settings,
    }


def _axis(title: str, **settings: Any) -> dict[str, Any]:
    grey = "rgba(128,128,128,0.25)"
    return {
        "title": {"text": _text(title)},
        "automargin": True,
        "ticklabelstandoff": 4,
        "gridcolor": grey,
        "zerolinecolor": grey,
        **settings,
    }


def _panel_heading(panel: str, suffix: str) -> dict[str, Any]:
    place = {"xref": f"x{suffix} domain", "yref": f"y{suffix} domain", "x": 0.5, "y": 1, "yanchor": "bottom"}
    return {"text": _text(panel), "showarrow": False, **place}


def _flag_constant(names: list[str], constant: list[str]) -> list[str]:
    return [_text(f"{name} (constant)" if name in constant else name) for name in names]


def _text(text: str) -> str:
    """Plotly reads tags, links, TeX and `%{...}` in any label."""
    return html.escape(text, quote=False).replace("%", "&#37;").replace("$", "&#36;")


def _distinct(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))
