"""Pictures, sentences and sounds, a page at a time."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import streamlit as st

from dcorlab.results import Gallery, NeighborIndex, Neighbors, markup, neighbor_rows
from dcorlab.results.types import attach_files
from dcorlab.service.schemas import Job
from dcorlab_dashboard import api, elements

_Item = TypeVar("_Item")
_PICTURES_A_PAGE = 24
_ANY: dict[str, Any] = {"index": None, "placeholder": "Any", "width": 220}


class GalleryPage(NamedTuple):
    """What is on the screen, which is what Export saves."""

    gallery: Gallery
    number: int
    shown: Sequence[int | str]  # the positions of its rows, or the ids of its queries


def gallery(key: str, result: Gallery, job: Job, file_name: str) -> GalleryPage:
    shown, page = list(range(len(result.rows))), f"{key}.page"
    with st.container(horizontal=True, vertical_alignment="bottom"):
        categories = sorted({row.category for row in result.rows} - {""})
        if len(categories) > 1 and (
            category := st.selectbox(
                "Show", categories, key=f"{key}.class", **_ANY, **elements.filter_of(page)
            )
        ):
            shown = [at for at in shown if result.rows[at].category == category]
        width = max((len(result.rows[at].pictures) for at in shown), default=1)
        number, shown = _page_of(shown, min(12, max(6, _PICTURES_A_PAGE // max(1, width))), page)
    part = result.model_copy(update={"rows": [result.rows[at] for at in shown]})
    content = markup.gallery(part.columns, part.rows, partial(api.artifact_url, job.id))
    elements.galleries(content, key, f"{file_name}-page{number}")
    return GalleryPage(part, number, shown)


def neighbors(key: str, result: Neighbors, job: Job, file_name: str) -> GalleryPage:
    index = api.neighbor_index(job, result.index)
    query_key, page = f"{key}.query", f"{key}.page"
    picked = st.query_params.get(query_key)
    narrows = {**elements.filter_of(page), "disabled": picked in index.ids}
    with st.container(horizontal=True, vertical_alignment="bottom"):
        columns = sorted(index.labels, key=lambda name: name != job.spec.get("label"))
        column = next(iter(columns), None)
        if len(columns) > 1:
            column = st.selectbox("Labels", columns, key="labels", width=160, **elements.filter_of(page))
        name = _class_picker(index, column, narrows) if column else None
        orders = neighbor_rows.ORDERS[: 2 if len(index.models) == 1 else None]
        order = st.segmented_control(
            "Queries", orders, default=orders[0], required=True, key="queries", **narrows
        )
        queries = neighbor_rows.queries(index, column, name, order or orders[0])
        number, queries = _page_of(queries, max(1, 4 // len(index.models)), page, narrows["disabled"])
        if picked is not None and picked in index.ids:
            st.button("Back to all queries", on_click=_forget, args=(query_key,))
            queries = [index.ids.index(picked)]

    def source(sample: str) -> str | None:
        return api.sample_url(job, result.modality, sample) if result.dataset else None

    rows = [neighbor_rows.rows(index, column, query) for query in queries]
    if rows:
        content = "".join(markup.gallery([], each, source, True, result.modality) for each in rows)
        elements.galleries(content, key, f"{file_name}-page{number}")
    else:
        elements.notice("No query matches these filters.")
    part = Gallery(title=result.title, method=result.method, rows=[row for each in rows for row in each])
    if result.dataset and result.modality == "image":
        attach_files({key: part}, partial(api.client().job_thumbnail, job, size=320))
    else:
        for picture in (picture for row in part.rows for picture in row.pictures):
            picture.text = picture.text or picture.path
    return GalleryPage(part, number, [index.ids[query] for query in queries])


def _class_picker(index: NeighborIndex, column: str, options: dict[str, Any]) -> str | None:
    """Classes are shown in words, while a link may name one as its dataset does.

    It is not bound to the address, since Streamlit would then drop a name that is not among the words.
    """
    classes, linked = index.classes[column], st.query_params.get("class")
    if linked and "class" not in st.session_state:
        words = dict(zip(index.class_keys.get(column, classes), classes, strict=True)).get(linked, linked)
        if words in classes:
            st.session_state["class"] = words
        else:
            st.toast(f"No sample of {elements.literal(linked)} is in this gallery.")
    options = {**options, "bind": None}
    name = st.selectbox("Class", classes, key="class", **_ANY, **options)
    if name is None:
        _forget("class")
    elif name != linked:
        st.query_params["class"] = name
    return name


def _forget(parameter: str) -> None:
    st.query_params.pop(parameter, None)


def _page_of(items: Sequence[_Item], size: int, key: str, disabled: bool = False) -> tuple[int, list[_Item]]:
    page = elements.page_number(math.ceil(len(items) / size), key, disabled)
    return page, list(items[(page - 1) * size : page * size])
