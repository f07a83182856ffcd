"""Deleted jobs and uploads, until they are pruned."""

import math

import streamlit as st

from dcorlab.results import markup
from dcorlab.service.schemas import Deleted
from dcorlab_dashboard import actions, api, elements, job_text

_PAGE = 20


def show() -> None:
    about = "Deleted jobs and uploads keep their files here until `dcorlab prune` removes them."
    elements.html(markup.heading("Trash", 1), markup.note(about))
    if not (deleted := api.client().deleted()):
        elements.notice("The trash is empty.")
    page = elements.page_number(math.ceil(len(deleted) / _PAGE), "trash.page")
    for entry in deleted[(page - 1) * _PAGE : page * _PAGE]:
        row = st.container(
            key=f"deleted-{entry.id}", horizontal=True, vertical_alignment="center", border=True
        )
        with row, elements.refusals_shown():
            _entry(entry)


def _entry(entry: Deleted) -> None:
    what = f"{entry.kind} job {entry.id}" if entry.type == "job" else entry.type
    name = entry.title
    elements.html(markup.heading(name, 3), markup.note(f"{what}, deleted {job_text.ago(entry.deleted_at)}"))
    new_name = None
    if entry.type != "job":
        hint = "If its own name is in use again, restore it under another."
        new_name = st.text_input("Restore as", name, key=f"name-{entry.id}", help=hint, width=180).strip()
    actions.restore(entry.id, name=new_name or None)
    with st.popover("Remove", icon=":material/delete_forever:", key=f"remove-{entry.id}"):
        st.text(f"Remove {name} with all its files? This cannot be undone.")
        actions.purge(entry.id)
