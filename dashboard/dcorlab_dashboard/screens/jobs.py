"""The job list."""

import math
from typing import Any

import streamlit as st

from dcorlab.results import markup
from dcorlab.service.schemas import STATES
from dcorlab_dashboard import actions, api, elements, job_text, navigation

_PAGE = 25


def show() -> None:
    elements.html(markup.heading("Jobs", 1))
    search, state, kind, tag = st.columns([2, 1, 1, 1])
    narrows = elements.filter_of("page")
    choice: dict[str, Any] = {"index": None, "placeholder": "Any", **narrows}
    filters = {
        "search": search.text_input(
            "Search",
            key="search",
            placeholder="Name, id, model or dataset",
            max_chars=200,
            **narrows,
        )
        or None,
        "state": state.selectbox("State", STATES, key="state", **choice),
        "kind": kind.selectbox("Kind", list(api.kinds()), key="kind", **choice),
        "tag": tag.selectbox("Tag", api.client().tags(), key="tag", **choice),
    }
    _list(filters)


@st.fragment(run_every=2)
@elements.refusals_shown()
def _list(filters: dict[str, Any]) -> None:
    total = api.client().jobs(**filters, limit=1).total
    if not total:
        filtered = any(filters.values())
        elements.notice(
            "No job matches these filters." if filtered else "No jobs yet. Pick a question to ask one."
        )
        return

    toolbar, listing = st.container(horizontal=True, vertical_alignment="center"), st.container()
    page = elements.page_number(math.ceil(total / _PAGE), "page")
    jobs = api.client().jobs(**filters, limit=_PAGE, offset=(page - 1) * _PAGE).jobs
    ticked = set(elements.ticked("jobs"))
    visible = [job for job in jobs if job.id in ticked]
    hidden = api.existing_jobs(ticked - {job.id for job in visible})  # on other pages, or filtered out
    chosen = sorted(visible + hidden, key=lambda job: (job.created_at, job.id))
    with toolbar:
        if st.button("Compare runs", icon=":material/stacked_line_chart:", disabled=len(chosen) < 2):
            navigation.go("runs", id=[job.id for job in chosen])
        actions.buttons(visible)
        selected = (
            f"{len(chosen)} selected"
            + f". Only Compare runs uses the {len(hidden)} out of sight." * bool(hidden)
        )
        st.caption(selected if chosen else f"{total:,} in all. Tick jobs to act on them.")
    with listing:
        elements.job_table(job_text.table(jobs, tickable=True), "jobs")
