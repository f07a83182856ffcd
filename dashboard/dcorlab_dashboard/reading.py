"""What was read of an upload, and the options that say how to read it."""

from collections.abc import Callable, Mapping, Sequence
from html import escape
from typing import Any

import streamlit as st

from dcorlab.results import Table, markup
from dcorlab.results.wording import label
from dcorlab.specs.reading import ReadOptions
from dcorlab_dashboard import api, elements

OPTIONS = {
    "datasets": [name for name in ReadOptions.model_fields if name not in ("values", "numbers")],
    "embeddings": [name for name in ReadOptions.model_fields if name not in ("table", "text")],
}


def upload(collection: str, title: str, formats: str) -> str | None:
    """A form that uploads to one of the API's collections. Returns the name of what has just arrived."""
    elements.html(markup.heading(title, 3), markup.note(formats))
    options = "".join(_html_field(name) for name in OPTIONS.get(collection, ()))
    if added := elements.upload(collection, options):
        api.forget_inputs()
    return added


def what_was_read(facts: Mapping[str, str], warnings: Sequence[str]) -> None:
    for warning in warnings:
        elements.notice(warning, "warning")
    if facts:
        table = Table(
            title="What was read", columns=["fact", "value"], rows=[[*each] for each in facts.items()]
        )
        elements.html(markup.heading(table.title, 3), markup.table(table))


def read_again(collection: str, name: str, options: Mapping[str, Any], reread: Callable[..., Any]) -> None:
    with st.expander("Read it another way"), st.form(f"reread-{collection}-{name}", border=False):
        chosen = fields(collection, options)
        if st.form_submit_button("Read again"):
            with elements.refusals_shown(), st.spinner("Reading"):
                reread(name, chosen)
                api.forget_inputs()
                st.rerun()


def fields(collection: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Widgets for a form. Returns the options that are set."""
    chosen: dict[str, Any] = {}
    grid = st.grid(2)
    for name in sorted(OPTIONS[collection], key=_takes_several):
        held = options.get(name)
        if _takes_several(name):
            lines = grid.text_area(
                label(name), "\n".join(held or []), help=_about(name), height=68
            ).splitlines()
            chosen[name] = [line.strip() for line in lines if line.strip()]
        else:
            chosen[name] = grid.text_input(label(name), held or "", help=_about(name)).strip()
    return {name: value for name, value in chosen.items() if value}


def _html_field(name: str) -> str:
    box = f'<textarea data-option="{name}" rows="{1 + _takes_several(name)}"></textarea>'
    return f"<label>{escape(label(name))} {box}</label>{markup.note(_about(name))}"


def _about(name: str) -> str:
    return f"{ReadOptions.model_fields[name].description}{' One a line.' * _takes_several(name)}"


def _takes_several(name: str) -> bool:
    return ReadOptions.model_fields[name].default == []
