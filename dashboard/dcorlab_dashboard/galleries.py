"""Pictures, sentences and sounds, a page at a time."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeVar

import streamlit as st

from dcorlab.results import Gallery, Neighbors, markup, neighbor_rows
from dcorlab.service.schemas import Job
from dcorlab_dashboard import api, elements

_Item = TypeVar("_Item")
_PICTURES_A_PAGE = 24
_ANY: dict[str, Any] = {"index": None, "placeholder": "Any", "width": 220}


def gallery(key: str, result: Gallery, job: Job, file_name: str) -> None:
    rows, page = result.rows, f"{key}.page"
    with st.container(horizontal=True, vertical_alignment="bottom"):
        categories = sorted({row.category for row in rows} - {""})
        if len(categories) > 1 and (
            category := st.selectbox(
                "Show", categories, key=f"{key}.class", **_ANY, **elements.filter_of(page)
            )
        ):
            rows = [row for row in rows if row.category == category]
        width = max((len(row.pictures) for row in rows), default=1)
        rows = _page_of(rows, max(6, _PICTURES_A_PAGE // width), page)
    content = markup.gallery(result.columns, rows, partial(api.artifact_url, job.id))
    elements.galleries(content, key, _numbered(file_name, page))


def neighbors(key: str, result: Neighbors, job: Job, file_name: str) -> None:
    index = api.neighbor_index(job, result.index)
    query_key, page = f"{key}.query", f"{key}.page"
    picked = st.query_params.get(query_key)
    narrows = {**elements.filter_of(page), "disabled": picked in index.ids}
    with st.container(horizontal=True, vertical_alignment="bottom"):
        columns = sorted(index.labels, key=lambda name: name != job.spec.get("label"))
        column = next(iter(columns), None)
        if len(columns) > 1:
            column = st.selectbox("Labels", columns, key="labels", width=160, **elements.filter_of(page))
        name = (
            st.selectbox("Class", index.classes[column], key="class", **_ANY, **narrows) if column else None
        )
        orders = neighbor_rows.ORDERS[: 2 if len(index.models) == 1 else None]
        order = st.segmented_control(
            "Queries", orders, default=orders[0], required=True, key="queries", **narrows
        )
        queries = neighbor_rows.queries(index, column, name, order or orders[0])
        queries = _page_of(queries, max(1, 4 // len(index.models)), page, disabled=narrows["disabled"])
        if picked is not None and picked in index.ids:
            st.button("Back to all queries", on_click=_forget, args=(query_key,))
            queries = [index.ids.index(picked)]
    if not queries:
        elements.notice("No query matches these filters.")
        return

    def source(sample: str) -> str | None:
        return api.sample_url(result.dataset, result.modality, sample) if result.dataset else None

    content = "".join(
        markup.gallery([], neighbor_rows.rows(index, column, query), source, True, result.modality)
        for query in queries
    )
    elements.galleries(content, key, _numbered(file_name, page))


def _forget(parameter: str) -> None:
    st.query_params.pop(parameter, None)


def _page_of(items: Sequence[_Item], size: int, key: str, disabled: bool = False) -> list[_Item]:
    page = elements.page_number(math.ceil(len(items) / size), key, disabled)
    return list(items[(page - 1) * size : page * size])


def _numbered(file_name: str, page_key: str) -> str:
    return f"{file_name}-page{st.session_state.get(page_key, 1)}"
