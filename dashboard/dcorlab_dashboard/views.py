"""One view for each type of result."""

import mimetypes
from collections.abc import Mapping
from functools import partial

import streamlit as st

from dcorlab.results import (
    Curves,
    Gallery,
    Matrix,
    Neighbors,
    Result,
    Series,
    Table,
    Text,
    charts,
    export,
    markup,
    methods,
    snippet,
)
from dcorlab.results.measurement import measured
from dcorlab.service.schemas import Job
from dcorlab_dashboard import api, elements, galleries

_MOST_HTML_ROWS = 200


def show(name: str, result: Result, owner: str, job: Job | None = None, height: int | None = None) -> None:
    """Draw `result` under its heading. Its files are named after `owner`.

    `job` is given if the result is among that job's own, under `name`.
    """
    if isinstance(result, Text):
        elements.html(markup.notice(result.text, result.level), markup.note(result.caption))
        return
    key, page = name.replace("/", "-"), None
    with st.container(key=f"result-{key}", border=True):
        top = st.container(horizontal=True, wrap=False)
        top.html(markup.heading(result.title, 3 if height else 2))
        elements.html(markup.explanation(result))
        if isinstance(result, Matrix) and (headline := markup.headline(result)):
            elements.html(headline)
        elif figure := charts.figure(result):
            figure["layout"]["height"] = height or figure["layout"]["height"]
            has_distances = isinstance(result, Matrix) and result.distances is not None
            if clicked := elements.chart(figure, key, clickable=has_distances):
                st.query_params[f"{key}.cell"] = "-".join(map(str, clicked))
        if isinstance(result, Table):
            _table(result, folded=result.bars is not None)
        elif job and isinstance(result, Matrix) and result.distances:
            _cell_distances(key, result, owner, job, result.distances)
        elif job and isinstance(result, Gallery):
            page = galleries.gallery(key, result, job, export.file_name(owner, name, ""))
        elif job and isinstance(result, Neighbors):
            page = galleries.neighbors(key, result, job, export.file_name(owner, name, ""))
        with top:
            _export(name, result, owner, job, page)


def show_small(results: Mapping[str, Curves], owner: str) -> None:
    with st.grid(2, min_column_width=340):
        for name, result in results.items():
            show(f"curve-{name}", result, owner, height=250)


def _export(
    name: str, result: Result, owner: str, job: Job | None, page: galleries.GalleryPage | None
) -> None:
    saved, part = (page.gallery, f"{name} page {page.number}") if page else (result, name)
    with st.popover("Export", icon=":material/download:", size="small", key=f"export-{name}"):
        with st.container(horizontal=True):
            for suffix in export.formats(saved):
                st.download_button(
                    "LaTeX" if suffix == ".tex" else suffix[1:].upper(),
                    partial(export.render, saved, suffix),
                    export.file_name(owner, part, suffix),
                    mimetypes.types_map.get(suffix, "text/plain"),
                    key=f"save-{name}{suffix}",
                    on_click="ignore",
                )
        if job:
            st.caption("The Python for this result")
            script = snippet.python_for(
                api.public_url(), job.id, name, result, owner, page.shown if page else ()
            )
            st.code(script, wrap_lines=True)
            st.caption("A methods paragraph")
            text = methods.paragraph(result, api.results(job), job.spec, job.provenance)
            st.code(text, language=None, wrap_lines=True)


def _table(table: Table, folded: bool) -> None:
    if len(table.rows) <= _MOST_HTML_ROWS:
        elements.html(markup.table(table, folded))
    else:
        st.dataframe(table.to_frame(), hide_index=True)


def _cell_distances(key: str, matrix: Matrix, owner: str, job: Job, path: str) -> None:
    only_cell = "0-0" if len(matrix.rows) == len(matrix.columns) == 1 else ""
    try:
        i, j = map(int, st.query_params.get(f"{key}.cell", only_cell).split("-"))
        row, column = matrix.rows[i], matrix.columns[j]
        distances = api.pair_distances(job, path)
        series = Series(name="pairs", x=distances.columns[column], y=[*distances.rows[row]])
    except (ValueError, LookupError):
        st.caption("Click a cell for its interval, and its two sides' distances against each other.")
        return
    low, high = (ends[i][j] if ends else None for ends in (matrix.low, matrix.high))
    scatter = Curves(
        title=f"Pairwise distances: {row} against {column}",
        caption="Each point is a pair of samples. A narrow rising band means that the layers agree on which "
        "samples are close. The distances are not centred, so their correlation is not the cell's value.",
        method={matrix.value_title: measured(matrix.values[i][j], low, high), "pairs shown": len(series.x)},
        series=[series],
        x_title=f"{matrix.column_title} {column}",
        y_title=f"{matrix.row_title} {row}",
        style="points",
    )
    show(f"{key}-distances", scatter, owner, height=380)
