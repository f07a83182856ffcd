"""Several jobs side by side: a sweep's group, or those ticked in the list."""

import streamlit as st

from dcorlab.results import markup
from dcorlab.service.schemas import Job
from dcorlab_dashboard import (
    actions,
    api,
    elements,
    job_text,
    live_curves,
    navigation,
    run_comparison,
    views,
)

_MOST_RUNS = 100
_MOST_CURVES = 16


def show() -> None:
    elements.html(markup.heading("Compare runs", 1))
    if not (jobs := _jobs()):
        elements.notice("Tick two or more jobs in the job list, or submit a sweep, to compare them here.")
        return
    with st.container(horizontal=True):
        actions.buttons(jobs)
    waiting = not all(job.done for job in jobs)
    st.fragment(_comparison, run_every=3 if waiting else None)(waiting)


def _jobs() -> list[Job]:
    if group := st.query_params.get("group"):
        return api.client().jobs(group=group, limit=_MOST_RUNS).jobs[::-1]
    return [api.client().job(job_id) for job_id in dict.fromkeys(st.query_params.get_all("id")[:_MOST_RUNS])]


@elements.refusals_shown()
def _comparison(waiting: bool) -> None:
    jobs = _jobs()
    if waiting and all(job.done for job in jobs):
        st.rerun()
    states = [job.state for job in jobs]
    elements.html(markup.facts({state: states.count(state) for state in states}))

    names = [
        "Overview",
        *["Curves", "As in the paper"] * any(api.kinds()[job.kind].trains for job in jobs),
        "Jobs",
    ]
    tabs = st.tabs(names, key="tab", bind="query-params")
    name, tab = next((name, tab) for name, tab in zip(names, tabs, strict=True) if tab.open)
    with tab:
        if name == "Curves":
            _curves(jobs)
        elif name == "Jobs":
            if picked := elements.interactive(job_text.table(jobs), "runs"):
                navigation.go("job", id=picked)
        else:
            results = (
                run_comparison.overview(jobs) if name == "Overview" else run_comparison.paper_views(jobs)
            )
            for key, result in results.items():
                views.show(key, result)
            if not results:
                elements.notice("The paper's tables fill in as `train` jobs with a task succeed.")


def _curves(jobs: list[Job]) -> None:
    runs = list(zip(run_comparison.labels(jobs), jobs, strict=True))[:_MOST_CURVES]
    if len(jobs) > _MOST_CURVES:
        elements.notice(
            f"These are the first {_MOST_CURVES} runs. Tick others in the job list to see theirs."
        )
    if curves := live_curves.overlay({name: api.client().metrics(job, points=300) for name, job in runs}):
        views.show_small(curves)
    else:
        elements.notice("Curves appear after the first training steps.")
