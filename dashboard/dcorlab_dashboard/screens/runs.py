"""Several jobs side by side: a sweep, or those ticked in the list."""

import streamlit as st

from dcorlab.reproduce.tables import paper_tables
from dcorlab.results import Text, markup, wording
from dcorlab.service import titles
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
_MOST_VERDICTS = 6


def show() -> None:
    jobs = _jobs()
    title = _title(jobs)
    st.set_page_config(page_title=title)
    elements.html(markup.heading(title, 1))
    _mention_deleted(jobs)
    if not jobs:
        elements.notice("Tick two or more jobs in the job list, or submit a sweep, to compare them here.")
        return
    with st.container(horizontal=True):
        actions.buttons(jobs)
    waiting = not all(job.done for job in jobs)
    st.fragment(_comparison, run_every=3 if waiting else None)(title, waiting)


def _asked_for() -> list[str]:
    return list(dict.fromkeys(st.query_params.get_all("id")))[:_MOST_RUNS]


def _jobs() -> list[Job]:
    if group := st.query_params.get("group"):
        return api.client().jobs(group=group, limit=_MOST_RUNS).jobs[::-1]
    return api.existing_jobs(_asked_for())


def _title(jobs: list[Job]) -> str:
    if not (jobs and st.query_params.get("group")):
        return "Compare runs"
    varied = ", ".join(jobs[0].variant or run_comparison.differing(jobs)).replace("_", " ")
    subject = titles.subject(jobs[0].spec, jobs[0].variant, jobs[0].model_names)
    return f"{subject} · sweep{f' over {varied}' if varied else ''}"


def _mention_deleted(jobs: list[Job]) -> None:
    group = st.query_params.get("group")
    missing = set(_asked_for()) - {job.id for job in jobs}
    trash = api.client().deleted() if group or missing else []
    deleted = [entry for entry in trash if entry.id in missing or (group and entry.group == group)]
    size = min(jobs[0].group_size or 0, _MOST_RUNS) if group and jobs else 0
    if count := max(size - len(jobs), len(missing | {entry.id for entry in deleted})):
        were = "1 run was" if count == 1 else f"{count} runs were"
        elements.notice(f"{were} deleted, and the figures below are of the other {len(jobs)}.", "warning")
        with st.container(horizontal=True):
            for entry in deleted:
                actions.restore(entry.id, elements.literal(f"Restore {entry.title}"))


@elements.refusals_shown()
def _comparison(title: str, waiting: bool) -> None:
    jobs = _jobs()
    if waiting and all(job.done for job in jobs):
        st.rerun()
    states = [job.state for job in jobs]
    elements.html(markup.facts({state: states.count(state) for state in states}))

    trains = any(map(api.fits_a_model, jobs))
    has_paper = any(job.kind == "train" for job in jobs)
    with elements.tabs(["Overview", *["Curves"] * trains, *["As in the paper"] * has_paper, "Jobs"]) as tab:
        if tab == "Curves":
            _curves(jobs, title)
        elif tab == "Jobs":
            elements.job_table(job_text.table(jobs), "runs")
        elif tab == "Overview":
            _findings(jobs)
            for key, result in run_comparison.overview(jobs).items():
                views.show(key, result, title)
        elif results := run_comparison.with_names(paper_tables(run_comparison.as_runs(jobs)), jobs):
            for key, result in results.items():
                views.show(key, result, title)
        else:
            elements.notice("The paper's tables fill in as `train` jobs with a task succeed.")


def _findings(jobs: list[Job]) -> None:
    """A link to each run, and for a few runs the first sentence of each verdict."""
    labels = run_comparison.labels(jobs)
    if len(jobs) > _MOST_VERDICTS:
        elements.html(f'<p class="facts">{job_text.links(jobs, labels)}</p>')
        return
    lines = []
    for job, label in zip(jobs, labels, strict=True):
        verdict = api.results(job).get("verdict") if job.state == "succeeded" else None
        finding = wording.first_sentence(verdict.text) if isinstance(verdict, Text) else job.state
        lines.append(f"<div>{navigation.link(label, 'job', id=job.id)}{markup.note(finding)}</div>")
    elements.html(*lines)


def _curves(jobs: list[Job], title: str) -> None:
    runs = list(zip(run_comparison.labels(jobs), jobs, strict=True))[:_MOST_CURVES]
    if len(jobs) > _MOST_CURVES:
        elements.notice(
            f"These are the first {_MOST_CURVES} runs. Tick others in the job list to see theirs."
        )
    if curves := live_curves.overlay({name: live_curves.of_job(job, points=300) for name, job in runs}):
        views.show_small(curves, title)
    else:
        elements.notice("Curves appear after the first training steps.")
