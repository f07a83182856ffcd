"""The dashboard's own page elements. Each takes users' text as text."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from importlib.resources import files
from typing import Any

import streamlit as st

from dcorlab.client import ApiError
from dcorlab.results import markup
from dcorlab.results.charts import Figure

_GALLERY = """<div class="galleries"></div><dialog class="enlarged"><div class="tools">
<label><input type="checkbox"> Overlay</label><button class="save">Save PNG</button>
<button class="close">Close</button></div><div class="view"></div></dialog>"""
_UPLOAD = """<form class="upload">
<label>File <input type="file" name="file" required></label>
<label>Name <input type="text" name="name" required></label>
<label>Architecture <input type="text" name="architecture" placeholder="resnet18"></label>
<details><summary>Reading options</summary><div></div></details>
<button name="send">Upload</button><progress hidden></progress><div role="status"></div></form>"""


def asset(name: str) -> str:
    return files("dcorlab_dashboard").joinpath("assets", name).read_text(encoding="utf-8")


def html(*parts: str) -> None:
    if any(parts):
        st.html("".join(parts))


def notice(text: str, level: str = "info") -> None:
    html(markup.notice(text, level))


def literal(text: str) -> str:
    """A label for a widget. Streamlit reads Markdown, emoji and links in all of a label but its code."""
    if re.fullmatch(r"[^\W\d_]([^\W_]|[ ,])*", text):
        return text
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    # Even in code, Streamlit rewrites the name of an icon, unless a word joiner breaks it.
    words = " ".join(text.split()).replace(":material/", ":\u2060material/")
    return f"{fence} {words} {fence}"


@contextmanager
def tabs(names: Sequence[str], key: str = "tab") -> Iterator[str]:
    """Gives the name of the open tab, in which the block draws. The address holds it under `key`.

    It is not bound to the address, since Streamlit would then drop the tab of the view that a link opens.
    """
    labels = {literal(name): name for name in names}
    if st.session_state.get(key) not in labels:
        wanted = literal(st.query_params.get(key, names[0]))
        st.session_state[key] = wanted if wanted in labels else literal(names[0])
    drawn = st.tabs(list(labels), key=key, on_change="rerun")
    name, tab = next((name, tab) for name, tab in zip(labels.values(), drawn, strict=True) if tab.open)
    if name != st.query_params.get(key, names[0]):
        st.query_params[key] = name
    with tab:
        yield name


@contextmanager
def refusals_shown() -> Iterator[None]:
    """Show what the service refused in place of the rest of the block."""
    try:
        yield
    except ApiError as error:
        notice(str(error), "error")


def page_number(pages: int, key: str, disabled: bool = False) -> int:
    if pages <= 1:
        return 1
    # At the width of its content, the widget shrinks to the current page's number.
    return st.pagination(
        pages, key=key, bind="query-params", max_visible_pages=5, width=320, disabled=disabled
    )


def filter_of(page_key: str) -> dict[str, Any]:
    """Options for a widget that narrows or orders a paged list: a change leads back to the first page."""
    return {"bind": "query-params", "on_change": partial(st.session_state.update, {page_key: 1})}


def chart(figure: Figure, name: str, *, clickable: bool = False) -> list[int] | None:
    """Draw a Plotly figure. Returns the row and column of a cell just clicked."""
    mount = component("chart", '<div class="plot"></div>')
    data = {"figure": figure, "clickable": clickable}
    return mount(key=_key("chart", name), data=data, on_clicked_change=_ignore).clicked


def galleries(content: str, key: str, file_name: str) -> None:
    """Show `markup`'s galleries, whose pictures save under `file_name`.

    A click on a sample that can be picked puts its id into the address, as `KEY.query`.
    """
    data = {"html": content, "name": file_name, "parameter": f"{key}.query"}
    component("gallery", _GALLERY)(key=_key("gallery", key), data=data)


def job_table(table: str, key: str) -> None:
    mount = component("jobs", '<div class="job-table"></div>')
    mount(key=_key("jobs", key), data={"table": table, "ticked": ticked(key)}, on_ticked_change=_ignore)


def ticked(key: str) -> list[str]:
    """The ids of the jobs that are ticked in the table `key`, on any of its pages."""
    return st.session_state.get(_key("jobs", key), {}).get("ticked") or []


def upload(collection: str, options: str) -> str | None:
    """`options` is HTML for further fields. Returns the name of what has just arrived."""
    data = {
        "route": f"/api/v1/{collection}",
        "needs_architecture": collection == "weights",
        "options": options,
    }
    mount = component("upload", _UPLOAD)
    return mount(key=_key("upload", collection), data=data, on_uploaded_change=_ignore).uploaded


@cache
def component(name: str, skeleton: str) -> Callable[..., Any]:
    return st.components.v2.component(name, html=skeleton, js=asset(f"{name}.js"), isolate_styles=False)


def _key(element: str, name: str) -> str:
    # Streamlit reserves "__" in a component's key.
    return f"{element}-{name}".replace("_", "_-")


def _ignore() -> None:
    """Streamlit reports a component's event only if it has a callback."""
