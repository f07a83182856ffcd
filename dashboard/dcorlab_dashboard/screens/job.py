"""One job: its progress while it runs, then its results and where they lead."""

import hashlib
import json
from html import escape

import streamlit as st
import yaml

from dcorlab.client import ApiError
from dcorlab.results import Result, markup
from dcorlab.results.wording import size
from dcorlab.service.schemas import Job
from dcorlab_dashboard import (
    actions,
    api,
    elements,
    followups,
    job_text,
    live_curves,
    navigation,
    views,
)
from dcorlab_dashboard.report import build_report

_LOG_LINES = 500


def show() -> None:
    if not (job_id := st.query_params.get("id")):
        navigation.go("jobs")
    job = api.client().job(job_id)
    st.set_page_config(page_title=job_text.title(job))
    elements.html(markup.heading(job_text.title(job), 1), markup.facts(job_text.details(job)))
    _toolbar(job)
    if job.state == "succeeded":
        _finished(job)
    elif job.done:
        cancelled = "Cancelled. Resume continues from the last checkpoint, if there is one."
        elements.notice(job.error or cancelled, "error" if job.state == "failed" else "info")
        _tabs(job, {})
    else:
        _live(job.id, job.state)


def _toolbar(job: Job) -> None:
    with st.container(horizontal=True):
        if job.state == "succeeded":
            st.download_button(
                "Report",
                lambda: build_report(api.client(), job),
                f"dcorlab-{job.id}.html",
                "text/html",
                icon=":material/download:",
                on_click="ignore",
                help="Everything here, as one HTML file.",
            )
        with st.popover("Name and tags", icon=":material/label:"), st.form(f"edit-{job.id}", border=False):
            name = st.text_input("Name", job.name or "", max_chars=200)
            tags = st.multiselect(
                "Tags", sorted({*api.client().tags(), *job.tags}), job.tags, accept_new_options=True
            )
            if st.form_submit_button("Save"):
                api.client().edit(job, name=name.strip(), tags=tags)
                st.rerun()
        actions.buttons([job])
        if job.group and st.button("Its sweep", icon=":material/stacked_line_chart:"):
            navigation.go("runs", group=job.group)


@st.fragment(run_every=1.5)
@elements.refusals_shown()
def _live(job_id: str, state: str) -> None:
    job = api.client().job(job_id)
    if job.state != state:
        st.rerun()
    st.progress(job.progress)
    elements.html(markup.note(job_text.status(job) or "Waiting for a worker."))
    _tabs(job, {})


def _finished(job: Job) -> None:
    _next_questions(job)
    sections: dict[str, dict[str, Result]] = {}
    for name, result in api.results(job.id).items():
        sections.setdefault(result.section or "Results", {})[name] = result
    _tabs(job, sections)


def _tabs(job: Job, sections: dict[str, dict[str, Result]]) -> None:
    # A finished job's curves are among its results.
    live_curves_too = api.kinds()[job.kind].trains and not sections
    names = list(dict.fromkeys([*sections, *["Curves"] * live_curves_too, "Log", "Settings and files"]))
    # Once results arrive, the first of them opens in place of the tab that showed the progress.
    tabs = st.tabs(names, key="tab" if sections else "watch", bind="query-params")
    name, tab = next((name, tab) for name, tab in zip(names, tabs, strict=True) if tab.open)
    with tab:
        if name in sections:
            for key, result in sections[name].items():
                views.show(key.replace("/", "-"), result, job)
        elif name == "Curves":
            _curves(job)
        elif name == "Log":
            _log(job)
        elif name == "Settings and files":
            _settings_and_files(job)


def _curves(job: Job) -> None:
    if curves := live_curves.overlay({"": api.client().metrics(job, points=500)}):
        views.show_small(curves)
    else:
        elements.notice(
            "This job drew no curves." if job.done else "Curves appear after the first training steps."
        )


def _log(job: Job) -> None:
    held_for, lines = st.session_state.get("log", (None, []))
    lines = lines if held_for == job.id else []
    while more := api.client().logs(job, after=lines[-1].number if lines else 0):
        lines = [*lines, *more][-_LOG_LINES:]
    st.session_state["log"] = job.id, lines
    text = "\n".join(f"{line.time:%H:%M:%S}  {line.text}" for line in lines)
    st.code(text or "Nothing logged yet.", language=None, wrap_lines=True)


def _settings_and_files(job: Job) -> None:
    settings, files = st.columns(2)
    record = {"spec": job.spec, "provenance": job.provenance, "summary": job.summary}
    given = {name: value for name, value in record.items() if value}
    settings.code(yaml.safe_dump(given, sort_keys=False, allow_unicode=True), "yaml", wrap_lines=True)
    links = [
        f'<li><a href="{escape(api.artifact_url(job, file.path))}" download>'
        f"{escape(file.path)}</a> {size(file.size)}</li>"
        for file in (api.client().artifacts(job) if job.state == "succeeded" else [])
        if not file.path.endswith((".png", ".jpg"))
    ]
    files.html(
        f"<ul>{''.join(links)}</ul>" if links else markup.note("Files appear when the job has succeeded.")
    )


def _next_questions(job: Job) -> None:
    is_model = api.kinds()[job.kind].trains and any(
        model.id == job.id for model in api.client().models().trained
    )
    if not (specs := _valid(followups.of_job(job, is_model))):
        return
    with st.container(horizontal=True, vertical_alignment="center"):
        st.text("Ask next")
        _ask_buttons(specs)
    if classes := _classes(job):
        with st.container(horizontal=True, vertical_alignment="center"):
            st.text(prompt := "Look into one class")
            name = st.selectbox(
                prompt, classes, key="into", bind="query-params", width=220, label_visibility="collapsed"
            )
            _ask_buttons(_valid(followups.of_class(job, name)), **{"class": name})


def _classes(job: Job) -> list[str]:
    if job.kind != "information" or not job.spec.get("dataset"):
        return []
    labels = api.client().dataset(job.spec["dataset"]).labels
    column = job.spec.get("label") or next(iter(labels), None)
    return list(labels[column].classes) if column in labels else []


def _valid(specs: followups.Specs) -> followups.Specs:
    """Leave out what the service would refuse, such as questions about a dataset that is gone."""
    valid = {}
    for text, spec in specs.items():
        try:
            api.client().validate(spec)
        except ApiError:
            continue
        valid[text] = spec
    return valid


def _ask_buttons(specs: followups.Specs, **query: str) -> None:
    for text, spec in specs.items():
        if st.button(text, icon=":material/arrow_forward:"):
            # A second click opens the job that the first one made.
            key = hashlib.sha256(json.dumps([st.query_params["id"], spec]).encode()).hexdigest()
            navigation.go("job", id=api.client().submit(spec, idempotency_key=key).id, **query)
