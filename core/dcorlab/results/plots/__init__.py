"""Figures for a paper, drawn with matplotlib from the prepared forms."""

import io
import threading
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from dcorlab.base.errors import InputError
from dcorlab.results import wording
from dcorlab.results.plots import _grids, _heatmap, _traces
from dcorlab.results.plots._text import SIZE, Drawing, wrap
from dcorlab.results.prepared import BarChart, Heatmap, Panels, prepare
from dcorlab.results.types import ResultData

_STYLE: Any = {
    "font.size": SIZE,
    "axes.titlesize": SIZE,
    "axes.linewidth": 0.5,
    "legend.frameon": False,
    **{
        f"{axis}tick.major.{name}": value
        for axis in "xy"
        for name, value in {"width": 0.5, "size": 2, "pad": 2}.items()
    },
    # Users' text stays text: no TeX in it is run, and it can be searched and edited in the file.
    "text.parse_math": False,
    "text.usetex": False,
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "savefig.bbox": "standard",
}
# matplotlib's settings are global, and the dashboard draws in several threads.
_drawing = threading.RLock()


def plot(result: ResultData, ax: Any = None) -> Any:
    with _drawing, matplotlib.rc_context(_STYLE):
        drawing = _drawing_of(result)
        if ax is None:
            from matplotlib import pyplot

            return _fill(pyplot.figure(dpi=150), result, drawing)
        axes = np.ravel(ax).tolist()
        if len(axes) not in (1, drawing.panels):
            raise InputError(
                f"{result.title!r} has {drawing.panels} panels, but `ax` holds {len(axes)} axes."
            )
        width = sum(each.bbox.width for each in axes) / axes[0].figure.dpi
        axes[0].set_title(_heading(result, width))
        drawing.draw(axes)
        drawing.fit(axes)
        return ax


def render(result: ResultData, file_format: str, dpi: int = 400) -> bytes:
    file = io.BytesIO()
    with _drawing, matplotlib.rc_context(_STYLE):
        _fill(figure := Figure(), result, _drawing_of(result))
        figure.savefig(file, format=file_format, dpi=dpi)
    return file.getvalue()


def _drawing_of(result: ResultData) -> Drawing:
    match prepare(result):
        case Heatmap() as heatmap:
            return _heatmap.drawing(heatmap)
        case Panels() as panels:
            return _traces.lines(panels)
        case BarChart() as bars:
            return _traces.bars(bars)
    if result.type == "gallery":
        return _grids.gallery(result)
    if result.type == "table":
        return _grids.table(result)
    if result.type == "text":
        return _grids.paragraph(result.text)
    raise InputError(f"{result.title!r} is for exploring and has no figure. Save it as .html.")


def _fill(figure: Figure, result: ResultData, drawing: Drawing) -> Any:
    heading = _heading(result, drawing.width)
    figure.set_size_inches(drawing.width, drawing.height + (heading.count("\n") + 1) * 1.25 * SIZE / 72)
    figure.set_label("dcorlab")
    figure.set_layout_engine("constrained", h_pad=0.02, w_pad=0.02)
    axes = figure.subplots(drawing.panels, squeeze=False)[:, 0]
    figure.suptitle(heading, fontsize=SIZE)
    drawing.draw(list(axes))
    # Smaller labels leave more room, so the second fit may differ from the first.
    for _ in range(2):
        figure.draw_without_rendering()
        drawing.fit(list(axes))
    return axes if drawing.panels > 1 else axes[0]


def _heading(result: ResultData, width: float) -> str:
    return "\n".join(wrap(line, width) for line in (result.title, wording.provenance(result)) if line)
