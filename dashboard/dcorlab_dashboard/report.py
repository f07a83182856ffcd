"""A job as one HTML file that needs no server and no network."""

import base64
import json
import mimetypes
from contextlib import suppress
from functools import cache
from html import escape
from importlib.resources import files

import yaml

from dcorlab.client import ApiError, Client
from dcorlab.results import (
    Gallery,
    NeighborIndex,
    Neighbors,
    Result,
    Table,
    Text,
    charts,
    markup,
    neighbor_rows,
)
from dcorlab.service.schemas import Job
from dcorlab_dashboard import job_text

_QUERIES = 6
_PAGE_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 70rem; margin: 2rem auto; padding: 0 1rem; }
section { margin: 1.5rem 0; } .table { max-height: none; } pre { white-space: pre-wrap; }"""
_DRAW = """for (const plot of document.querySelectorAll("[data-figure]")) {
  const { data, layout } = JSON.parse(plot.dataset.figure);
  const config = { displaylogo: false, responsive: true, toImageButtonOptions: { format: "svg" } };
  Plotly.newPlot(plot, data, layout, config);
}"""


def build_report(client: Client, job: Job | str) -> str:
    """The results and settings of a job that has succeeded."""
    job = client.job(job)
    sections = [_section(client, job, result) for result in client.results(job).values()]
    settings = yaml.safe_dump(
        {"spec": job.spec, "provenance": job.provenance}, sort_keys=False, allow_unicode=True
    )
    plotly = files("plotly").joinpath("package_data", "plotly.min.js").read_text(encoding="utf-8")
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{escape(job_text.title(job))}</title>'
        f'<link rel="icon" href="data:,"><style>{markup.style()}{_PAGE_STYLE}</style>'
        f"{markup.heading(job_text.title(job), 1)}{markup.facts(job_text.details(job))}"
        f"{''.join(sections)}"
        f"<section>{markup.heading('Settings', 2)}<pre>{escape(settings)}</pre></section>"
        f"<script>{plotly}</script><script>{_DRAW}</script></html>"
    )


def _section(client: Client, job: Job, result: Result) -> str:
    body = ""
    if figure := charts.figure(result):
        body += f'<div data-figure="{escape(json.dumps(figure))}"></div>'
    if isinstance(result, Table):
        body += markup.table(result)
    elif isinstance(result, Text):
        body += markup.notice(result.text, result.level)
    elif isinstance(result, Gallery):
        body += markup.gallery(
            result.columns, result.rows, lambda path: _inline(client.artifact(job, path), path)
        )
    elif isinstance(result, Neighbors):
        body += _neighbors(client, job, result)
    return f"<section>{markup.heading(result.title, 2)}{markup.explanation(result)}{body}</section>"


def _neighbors(client: Client, job: Job, result: Neighbors) -> str:
    @cache
    def thumbnail(sample: str) -> str | None:
        # The dataset may have been deleted since; the sample's id then stands in for its picture.
        with suppress(ApiError):
            if result.dataset:
                return _inline(client.thumbnail(result.dataset, sample), "thumbnail.jpg")
        return None

    index = NeighborIndex.model_validate_json(client.artifact(job, result.index))
    column = next(iter(index.labels), None)
    spread = index.queries[:: max(1, len(index.queries) // _QUERIES)][:_QUERIES]
    return "".join(
        markup.gallery([], neighbor_rows.rows(index, column, query), thumbnail) for query in spread
    )


def _inline(content: bytes, name: str) -> str:
    return f"data:{mimetypes.guess_type(name)[0]};base64,{base64.b64encode(content).decode()}"
