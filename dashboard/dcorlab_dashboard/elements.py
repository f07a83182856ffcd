"""The dashboard's own page elements. Each takes users' text as text."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from typing import Any

import streamlit as st

from dcorlab.client import ApiError
from dcorlab.results import markup
from dcorlab.results.charts import Figure

_CHART = """<div class="plot"></div><div class="chart-tools">
<button data-format="svg">SVG</button><button data-format="png">PNG</button></div>"""
_UPLOAD = """<form class="upload">
<label>File <input type="file" name="file" required></label>
<label>Name <input type="text" name="name" required></label>
<label>Architecture <input type="text" name="architecture" placeholder="resnet18"></label>
<button name="send">Upload</button><progress hidden></progress><div role="status"></div></form>"""


def asset(name: str) -> str:
    return files("dcorlab_dashboard").joinpath("assets", name).read_text(encoding="utf-8")


def html(*parts: str) -> None:
    if any(parts):
        st.html("".join(parts))


def notice(text: str, level: str = "info") -> None:
    html(markup.notice(text, level))


@contextmanager
def refusals_shown() -> Iterator[None]:
    """Show what the service refused in place of the rest of the block."""
    try:
        yield
    except ApiError as error:
        notice(str(error), "error")


def chart(figure: Figure, name: str, *, clickable: bool = False) -> list[int] | None:
    """Draw a Plotly figure, which is saved as `name`. Returns the row and column of a cell just clicked."""
    mount = _component("chart", _CHART)
    data = {"figure": figure, "name": name, "clickable": clickable}
    return mount(key=_key("chart", name), data=data, on_clicked_change=_ignore).clicked


def interactive(content: str, key: str) -> str | None:
    """Show escaped HTML. Returns the `data-pick` of what was just clicked."""
    mount = _component("interactive", '<div class="interactive"></div>')
    callbacks = {"on_picked_change": _ignore, "on_selected_change": _ignore}
    return mount(key=_key("interactive", key), data=content, **callbacks).picked


def selected(key: str) -> list[str]:
    """The `data-select` of each ticked box in the interactive element `key`."""
    return st.session_state.get(_key("interactive", key), {}).get("selected") or []


def upload(collection: str) -> str | None:
    """A form that uploads to one of the API's collections. Returns the name of what has just arrived."""
    data = {"route": f"/api/v1/{collection}", "needs_architecture": collection == "weights"}
    mount = _component("upload", _UPLOAD)
    return mount(key=_key("upload", collection), data=data, on_uploaded_change=_ignore).uploaded


@cache
def _component(name: str, skeleton: str) -> Callable[..., Any]:
    return st.components.v2.component(name, html=skeleton, js=asset(f"{name}.js"), isolate_styles=False)


def _key(element: str, name: str) -> str:
    # Streamlit reserves "__" in a component's key.
    return f"{element}-{name}".replace("_", "_-")


def _ignore() -> None:
    """Streamlit reports a component's event only if it has a callback."""
