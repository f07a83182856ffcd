"""Moving between pages. A view's whole state is in its address."""

import json
from collections.abc import Mapping
from html import escape
from typing import Any, NoReturn
from urllib.parse import urlencode

import streamlit as st

from dcorlab_dashboard import elements

_SHOWN = "shown-view"
_LEAVING = "leaving-for"


def address(page: str, **query: str | list[str]) -> str:
    return f"/ui/{page}?{urlencode(query, doseq=True)}".removesuffix("?")


def link(text: str, page: str, **query: str | list[str]) -> str:
    """HTML for a link that opens without loading the dashboard again."""
    return f'<a href="{escape(address(page, **query))}" data-go>{escape(text)}</a>'


def show(page: Any) -> None:
    """Draw the page that the menu or the address chose."""
    view = (page.url_path, st.query_params.get_all("id"), st.query_params.get("group"))
    if st.session_state.get(_SHOWN, view) != view:
        # Widgets outlive their page, and the last view's tab or filter must not carry over to the next.
        st.session_state.clear()
    st.session_state[_SHOWN] = view
    with st.empty():
        if leaving := st.session_state.get(_LEAVING):
            elements.component("go", "")(key="go", data=leaving)
    page.run()  # even when leaving: without its widgets, the address that Back returns to would lose theirs


def go(page: str, **query: str | list[str]) -> NoReturn:
    """The browser makes the move: `st.switch_page` leaves an entry in the history that Back cannot draw."""
    st.session_state[_LEAVING] = address(page, **query)
    st.rerun()


def edit(spec: Mapping[str, Any]) -> NoReturn:
    """Open the form of a spec's kind, filled in."""
    go(spec["kind"], spec=encode(spec))


def encode(spec: Mapping[str, Any]) -> str:
    fields = {name: value for name, value in spec.items() if name != "kind"}
    return json.dumps(fields, separators=(",", ":"), default=str)
