"""Interactive figures, as the plain dictionaries that Plotly draws."""

import html
import math
from collections.abc import Sequence
from typing import Any

from dcorlab.results.parts import Number
from dcorlab.results.prepared import BLUE_TO_RED, BarChart, Heatmap, Panels, Trace, prepare
from dcorlab.results.types import ResultData
from dcorlab.results.wording import p_value

Figure = dict[str, Any]

_DASHES = ["solid", "dash", "dot", "dashdot"]
_DIVERGING = [[n / 4, color] for n, color in enumerate(BLUE_TO_RED)]
_MOST_NAMED_POINTS = 60


def figure(result: ResultData) -> Figure | None:
    """The chart of a result, where it has one."""
    match prepare(result):
        case Heatmap() as heatmap:
            return _heatmap(heatmap)
        case Panels() as panels:
            return _panels(panels)
        case BarChart() as bars:
            return _bars(bars)
    return None


def _heatmap(heatmap: Heatmap) -> Figure:
    hover = f"%{{y}}<br>%{{x}}<br><b>{_text(heatmap.value_title)} %{{z:.4f}}</b>"
    details: list[Sequence[Sequence[Any]]] = []
    if heatmap.low and heatmap.high:
        details += [heatmap.low, heatmap.high]
        hover += "<br>95% interval %{customdata[0]:.4f} to %{customdata[1]:.4f}"
    if heatmap.p_values:
        hover += f"<br>%{{customdata[{len(details)}]}}"
        details.append([["" if p is None else _text(p_value(p)) for p in row] for row in heatmap.p_values])

    trace: dict[str, Any] = {
        "type": "heatmap",
        "z": heatmap.values,
        "x": list(map(_text, heatmap.columns)),
        "y": list(map(_text, heatmap.rows)),
        "zmin": heatmap.limits[0],
        "zmax": heatmap.limits[1],
        "colorscale": _DIVERGING if heatmap.diverging else "Viridis",
        "colorbar": {"title": {"text": _text(heatmap.value_title), "side": "right"}, "thickness": 14},
        "hovertemplate": hover + "<extra></extra>",
    }
    if details:
        trace["customdata"] = [list(zip(*rows, strict=True)) for rows in zip(*details, strict=True)]
    if heatmap.shows_values:
        trace.update(texttemplate=f"%{{z:.{heatmap.digits}f}}", xgap=1, ygap=1)

    axis = {"type": "category", "showgrid": False, "constrain": "domain"}
    layout = _layout(
        height=min(max(560, min(1400, 190 + 15 * len(heatmap.rows))), 190 + 40 * len(heatmap.rows)),
        xaxis=_axis(heatmap.column_title, **axis),
        yaxis=_axis(
            heatmap.row_title,
            autorange="reversed",
            **axis,
            **({"scaleanchor": "x"} if heatmap.square else {}),
        ),
    )
    return {"data": [trace], "layout": layout}


def _panels(panels: Panels) -> Figure:
    count = len(panels.traces)
    columns = 2 if count == 4 else min(3, count)
    rows = math.ceil(count / columns)
    named_points = any(trace.labels for traces in panels.traces.values() for trace in traces)
    layout = _layout(
        height=90 + (450 if named_points else 340 if panels.ticks else 270) * rows,
        showlegend=panels.has_legend,
        grid={"rows": rows, "columns": columns, "pattern": "independent", "xgap": 0.18, "ygap": 0.34},
        annotations=[],
    )
    ticks = {
        "tickvals": list(panels.ticks),
        "ticktext": list(map(_text, panels.ticks.values())),
        "tickangle": -45,
    }
    drawn: list[dict[str, Any]] = []
    for position, (heading, traces) in enumerate(panels.traces.items()):
        suffix = str(position + 1) if position else ""
        layout[f"xaxis{suffix}"] = _axis(panels.x_title, **(ticks if panels.ticks else {}))
        y_title = "" if position % columns else panels.y_title
        layout[f"yaxis{suffix}"] = _axis(y_title, type="log" if panels.log_y else "linear")
        if heading:
            layout["annotations"].append(_panel_heading(heading, suffix))
            layout["margin"]["t"] = 30
        for trace in traces:
            first = all(other["name"] != _text(trace.name) for other in drawn)
            place = {"xaxis": f"x{suffix}", "yaxis": f"y{suffix}", "showlegend": first}
            drawn.append(_line(trace, panels.points) | place)
    return {"data": drawn, "layout": layout}


def _bars(chart: BarChart) -> Figure:
    drawn = []
    for trace in chart.traces:
        bars: dict[str, Any] = {
            "type": "bar",
            "orientation": "h",
            "name": _text(trace.name),
            "x": trace.values,
            "y": list(map(_text, trace.at)),
            "marker": {"color": trace.color, "opacity": 0.75},
            "hovertemplate": "%{y}: %{x:.4g}",
        }
        if trace.intervals:
            _add_intervals(bars, "x", *trace.intervals)
        bars["hovertemplate"] += "" if trace.name else "<extra></extra>"
        drawn.append(bars)
    # Tall enough for Plotly to name every bar, up to a hundred.
    for_labels = 18 * min(100, len(chart.labels))
    layout = _layout(
        height=110 + max(for_labels, min(510, 24 * sum(len(trace.at) for trace in chart.traces))),
        showlegend=len(drawn) > 1,
        xaxis=_axis(chart.value_title),
        yaxis=_axis("", type="category", autorange="reversed", showgrid=False),
    )
    layout["legend"] |= {"y": 1, "yanchor": "top"}  # the foot of a tall chart is off the screen
    return {"data": drawn, "layout": layout}


def _line(trace: Trace, points: bool) -> dict[str, Any]:
    line: dict[str, Any] = {
        "type": "scatter",
        "name": _text(trace.name),
        "legendgroup": str(trace.place),
        "x": trace.at,
        "y": trace.values,
        "mode": "markers" if points else "lines+markers" if trace.marked else "lines",
        "line": {"color": trace.color, "width": 2, "dash": _DASHES[trace.dash]},
        "marker": {"color": trace.color, "size": 5, "opacity": 0.55 if points else 1},
        "hovertemplate": "%{x}, %{y:.4~g}",
    }
    if trace.labels:
        line.update(
            text=list(map(_text, trace.labels)),
            textposition="top center",
            cliponaxis=False,
            hovertemplate="%{text}",
        )
        line["marker"].update(size=9, opacity=0.9)
        line["mode"] += "+text" * (len(trace.labels) <= _MOST_NAMED_POINTS)
    if trace.intervals:
        _add_intervals(line, "y", *trace.intervals)
    return line


def _add_intervals(trace: dict[str, Any], axis: str, low: Sequence[Number], high: Sequence[Number]) -> None:
    def gaps(upper: Sequence[Number], lower: Sequence[Number]) -> list[Number]:
        return [None if a is None or b is None else a - b for a, b in zip(upper, lower, strict=True)]

    values = trace[axis]
    trace[f"error_{axis}"] = {"array": gaps(high, values), "arrayminus": gaps(values, low), "thickness": 1.6}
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


def _text(text: str) -> str:
    """Plotly reads tags, links, TeX and `%{...}` in any label."""
    return html.escape(text, quote=False).replace("%", "&#37;").replace("$", "&#36;")
