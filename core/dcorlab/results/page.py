"""Results as HTML that needs no server and no network: a whole page, or a notebook's cell."""

import base64
import json
import mimetypes
from collections.abc import Callable, Mapping
from html import escape
from importlib.resources import files
from typing import Any

from dcorlab.results import charts, markup, neighbor_rows
from dcorlab.results.parts import NeighborIndex
from dcorlab.results.prepared import prepare
from dcorlab.results.types import NeighborsData, ResultData

# A sample's address by its id; None where it can no longer be had.
SampleSource = Callable[[str], str | None]

_QUERIES = 6
_NOTEBOOK_GALLERY_ROWS = 8
_PAGE_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 70rem; margin: 2rem auto; padding: 0 1rem; }
section { margin: 1.5rem 0; } pre { white-space: pre-wrap; }"""
# A chart is drawn once its section is open, since only then does it have a width.
_DRAW = """function draw() {
  for (const plot of document.querySelectorAll("[data-figure]:empty:not(details:not([open]) *)")) {
    const { data, layout } = JSON.parse(plot.dataset.figure);
    const modeBarButtons = [["toImage", "zoom2d", "pan2d", "resetScale2d"]];
    Plotly.newPlot(plot, data, layout, {
      displaylogo: false, showSendToCloud: false, modeBarButtons, responsive: true,
      toImageButtonOptions: { format: "svg" },
    });
  }
}
draw();
addEventListener("toggle", draw, true);"""


def render_page(
    title: str,
    results: Mapping[str, ResultData],
    *,
    facts: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    sample: SampleSource | None = None,
) -> str:
    """One file with interactive charts. `facts` stand under the title, and `settings` at the end."""
    import yaml

    def chart(result: ResultData) -> str:
        return f'<div data-figure="{escape(json.dumps(charts.figure(result)))}"></div>'

    body = _body(results, chart, sample)
    if '<div data-figure="' in body:
        plotly = files("plotly").joinpath("package_data", "plotly.min.js").read_text(encoding="utf-8")
        scripts = f"<script>{plotly}</script><script>{_DRAW}</script>"
    else:
        scripts = ""
    if settings:
        text = yaml.safe_dump(dict(settings), sort_keys=False, allow_unicode=True)
        body += _folded("Settings", f"<pre>{escape(text)}</pre>")
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{escape(title)}</title>'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<link rel="icon" href="data:,"><style>{markup.style()}{_PAGE_STYLE}</style>'
        f"{markup.heading(title, 1)}{markup.facts(facts or {})}{body}{scripts}</html>"
    )


def for_notebook(results: Mapping[str, ResultData]) -> str:
    """Pictures in place of charts, since a notebook's viewer may run no scripts."""
    from dcorlab.results import plots

    def picture(result: ResultData) -> str:
        address = inline(plots.render(result, "png", dpi=200), "figure.png")
        return f'<img src="{address}" alt="{escape(result.title)}" style="zoom:0.75;max-width:100%">'

    def shortened(result: ResultData) -> ResultData:
        if result.type != "gallery" or len(result.rows) <= _NOTEBOOK_GALLERY_ROWS:
            return result
        caption = f"{result.caption} The first {_NOTEBOOK_GALLERY_ROWS} of {len(result.rows)} rows."
        return result.model_copy(update={"rows": result.rows[:_NOTEBOOK_GALLERY_ROWS], "caption": caption})

    body = _body({name: shortened(result) for name, result in results.items()}, picture, None)
    style = f".dcorlab {{ {markup.style()} section {{ margin-bottom: 1rem; }} }}"
    return f'<div class="dcorlab"><style>{style}</style>{body}</div>'


def inline(content: bytes, name: str) -> str:
    """A file as an address that holds it."""
    return f"data:{mimetypes.guess_type(name)[0]};base64,{base64.b64encode(content).decode()}"


def _body(
    results: Mapping[str, ResultData], draw: Callable[[ResultData], str], sample: SampleSource | None
) -> str:
    """The answer and the main section. Every other section is folded away."""
    html = markup.answer(results)
    for at, (name, held) in enumerate(markup.details(results).items()):
        sections = "".join(_section(result, draw, sample) for result in held.values())
        html += _folded(name, sections) if at else sections
    return html


def _folded(title: str, content: str) -> str:
    return f'<details class="section"><summary>{escape(title)}</summary>{content}</details>'


def _section(result: ResultData, draw: Callable[[ResultData], str], sample: SampleSource | None) -> str:
    headline = markup.headline(result) if result.type == "matrix" else ""
    body = headline or (draw(result) if prepare(result) else "")
    if result.type == "table":
        body += markup.table(result, folded=bool(body))
    elif result.type == "text":
        body += markup.notice(result.text, result.level)
    elif result.type == "gallery":
        read = result.file
        body += markup.gallery(
            result.columns, result.rows, lambda path: inline(read(path), path) if path else None
        )
    elif result.type == "neighbors":
        body += _neighbors(result, sample)
    return f"<section>{markup.heading(result.title, 2)}{markup.explanation(result)}{body}</section>"


def _neighbors(result: NeighborsData, sample: SampleSource | None) -> str:
    def source(name: str) -> str | None:
        return sample(name) if sample and result.dataset else None

    index = NeighborIndex.model_validate_json(result.file(result.index))
    column = next(iter(index.labels), None)
    spread = index.queries[:: max(1, len(index.queries) // _QUERIES)][:_QUERIES]
    return "".join(
        markup.gallery([], neighbor_rows.rows(index, column, query), source, modality=result.modality)
        for query in spread
    )
