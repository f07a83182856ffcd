"""Moving between pages. A view's whole state is in its address."""

import json
from collections.abc import Mapping
from typing import Any, NoReturn

import streamlit as st

_PAGES = "pages"
_SHOWN = "shown-page"


def register(pages: Mapping[str, Any]) -> None:
    st.session_state[_PAGES] = pages


def page(name: str) -> Any:
    return st.session_state[_PAGES][name]


def show(chosen: Any) -> None:
    """Draw the page that the menu or the address chose."""
    if st.session_state.get(_SHOWN, chosen.url_path) != chosen.url_path:
        _forget_widgets()
    st.session_state[_SHOWN] = chosen.url_path
    chosen.run()


def go(name: str, **query: str | list[str]) -> NoReturn:
    _forget_widgets()
    st.switch_page(page(name), query_params=query)


def _forget_widgets() -> None:
    """Widgets outlive their page, and the last view's tab or filter must not carry over to the next."""
    for key in set(st.session_state) - {_PAGES}:
        del st.session_state[key]


def edit(spec: Mapping[str, Any]) -> NoReturn:
    """Open the form of a spec's kind, filled in."""
    go(spec["kind"], spec=encode(spec))


def encode(spec: Mapping[str, Any]) -> str:
    fields = {name: value for name, value in spec.items() if name != "kind"}
    return json.dumps(fields, separators=(",", ":"), default=str)
