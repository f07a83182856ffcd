"""Moving between pages. A view's whole state is in its address."""

import json
from collections.abc import Mapping
from typing import Any, NoReturn

import streamlit as st

_PAGES = "pages"


def register(pages: Mapping[str, Any]) -> None:
    st.session_state[_PAGES] = pages


def page(name: str) -> Any:
    return st.session_state[_PAGES][name]


def go(name: str, **query: str | list[str]) -> NoReturn:
    # Widgets outlive their page, and the last job's tab or filter must not carry over to the next.
    for key in set(st.session_state) - {_PAGES}:
        del st.session_state[key]
    st.switch_page(page(name), query_params=query)


def edit(spec: Mapping[str, Any]) -> NoReturn:
    """Open the form of a spec's kind, filled in."""
    go(spec["kind"], spec=encode(spec))


def encode(spec: Mapping[str, Any]) -> str:
    fields = {name: value for name, value in spec.items() if name != "kind"}
    return json.dumps(fields, separators=(",", ":"), default=str)
