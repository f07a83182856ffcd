"""One view for each type of result."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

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
    markup,
    neighbor_rows,
)
from dcorlab.results.export import to_csv
from dcorlab.service.schemas import Job
from dcorlab_dashboard import api, elements

_Item = TypeVar("_Item")
_MOST_HTML_ROWS = 200
_PICTURES_A_PAGE = 24
_ANY: dict[str, Any] = {"index": None, "placeholder": "Any", "bind": "query-params", "width": 220}


def show(name: str, result: Result, job: Job | None = None, height: int | None = None) -> None:
    """Draw `result` under its heading. Pictures and other artifacts come from `job`."""
    if isinstance(result, Text):
        elements.html(markup.notice(result.text, result.level), markup.explanation(result))
        return
    with st.container(key=f"result-{name}", border=True):
        with st.container(horizontal=True, wrap=False):
            elements.html(markup.heading(result.title, 3 if height else 2), markup.explanation(result))
            if isinstance(result, Matrix | Table | Curves):
                _csv_button(name, result)
        if figure := charts.figure(result):
            figure["layout"]["height"] = height or figure["layout"]["height"]
            has_distances = isinstance(result, Matrix) and result.distances is not None
            if clicked := elements.chart(figure, name, clickable=has_distances):
                st.query_params[f"{name}.cell"] = "-".join(map(str, clicked))
        if isinstance(result, Table):
            _table(result)
        elif job and isinstance(result, Matrix) and result.distances:
            _cell_distances(name, result, job, result.distances)
        elif job and isinstance(result, Gallery):
            _gallery(name, result, job)
        elif job and isinstance(result, Neighbors):
            _neighbors(name, result, job)


def show_small(results: Mapping[str, Curves]) -> None:
    with st.grid(2, min_column_width=380):
        for name, result in results.items():
            show(f"curve-{name}", result, height=250)


def _csv_button(name: str, result: Result) -> None:
    st.download_button(
        "CSV",
        partial(to_csv, result),
        f"{name}.csv",
        "text/csv",
        key=f"csv-{name}",
        on_click="ignore",
        icon=":material/download:",
        size="small",
    )


def _table(table: Table) -> None:
    if len(table.rows) <= _MOST_HTML_ROWS:
        elements.html(markup.table(table))
    else:
        st.dataframe(table.to_frame(), hide_index=True)


def _cell_distances(name: str, matrix: Matrix, job: Job, path: str) -> None:
    row, _, column = st.query_params.get(f"{name}.cell", "").partition("-")
    try:
        row, column = matrix.rows[int(row)], matrix.columns[int(column)]
    except (ValueError, IndexError):
        st.caption("Click a cell to plot its two layers' distances against each other.")
        return
    distances = api.pair_distances(job.id, path)
    scatter = Curves(
        title=f"Pairwise distances: {row} against {column}",
        caption="Each point is a pair of samples. A narrow rising band means that the layers agree on which "
        "samples are close. The distances are not centred, so their correlation is not the cell's value.",
        method={"pairs shown": len(distances.rows[row])},
        series=[Series(name="pairs", x=distances.columns[column], y=[*distances.rows[row]])],
        x_title=f"{matrix.column_title} {column}",
        y_title=f"{matrix.row_title} {row}",
        style="points",
    )
    show(f"{name}-distances", scatter, height=380)


def _gallery(name: str, gallery: Gallery, job: Job) -> None:
    rows = gallery.rows
    with st.container(horizontal=True, vertical_alignment="bottom"):
        categories = sorted({row.category for row in rows} - {""})
        if len(categories) > 1 and (
            category := st.selectbox("Show", categories, key=f"{name}.class", **_ANY)
        ):
            rows = [row for row in rows if row.category == category]
        width = max((len(row.pictures) for row in rows), default=1)
        rows = _page_of(rows, max(6, _PICTURES_A_PAGE // width), f"{name}.page")
    elements.html(markup.gallery(gallery.columns, rows, partial(api.artifact_url, job)))


def _neighbors(name: str, result: Neighbors, job: Job) -> None:
    index = api.neighbor_index(job.id, result.index)
    query_key = f"{name}.query"
    with st.container(horizontal=True, vertical_alignment="bottom"):
        column = next(iter(index.labels), None)
        if len(index.labels) > 1:
            column = st.selectbox("Labels", list(index.labels), key="labels", bind="query-params", width=160)
        if (picked := st.query_params.get(query_key)) in index.ids:
            st.button("Back to all queries", on_click=_forget, args=(query_key,))
            queries: Sequence[int] = [index.ids.index(picked)]
        else:
            class_name = st.selectbox("Class", index.classes[column], key="class", **_ANY) if column else None
            orders = neighbor_rows.ORDERS[: 2 if len(index.models) == 1 else None]
            order = st.segmented_control(
                "Queries", orders, default=orders[0], required=True, key="queries", bind="query-params"
            )
            queries = neighbor_rows.queries(index, column, class_name, order or orders[0])
            queries = _page_of(queries, max(1, 4 // len(index.models)), f"{name}.page")
    if not queries:
        elements.notice("No query matches these filters.")
        return

    def source(sample: str) -> str | None:
        return api.thumbnail_url(result.dataset, sample) if result.dataset else None

    galleries = (
        markup.gallery([], neighbor_rows.rows(index, column, query), source, True) for query in queries
    )
    if clicked := elements.interactive("".join(galleries), name):
        st.query_params[query_key] = clicked
        st.rerun()


def _forget(parameter: str) -> None:
    st.query_params.pop(parameter, None)


def _page_of(items: Sequence[_Item], size: int, key: str) -> list[_Item]:
    pages = math.ceil(len(items) / size)
    if pages <= 1:
        return list(items)
    # At the width of its content, the widget shrinks to the current page's number.
    page = st.pagination(pages, key=key, bind="query-params", max_visible_pages=5, width=320)
    return list(items[(page - 1) * size : page * size])
