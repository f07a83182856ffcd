"""One job: its progress while it runs, then its results and where they lead."""

from collections.abc import Sequence
from typing import Any

import streamlit as st
import yaml

from dcorlab.client import ApiError
from dcorlab.client.report import build_report, job_details
from dcorlab.results import Result, export, markup
from dcorlab.results.wording import size
from dcorlab.service.schemas import Artifact, Job
from dcorlab_dashboard import (
    actions,
    api,
    choices,
    elements,
    followups,
    job_text,
    live_curves,
    navigation,
    run_comparison,
    views,
    weights,
)

_LOG_LINES = 500
_MOST_SIBLINGS = 12


def show() -> None:
    if not (job_id := st.query_params.get("id")):
        elements.html(f"<p>Choose one of the {navigation.link('jobs', 'jobs')}.</p>")
        return
    try:
        job = api.client().job(job_id)
    except ApiError as error:
        if error.status != 404 or not _offer_to_restore(job_id):
            raise
        return
    st.set_page_config(page_title=job.title)
    elements.html(markup.heading(job.title, 1), markup.note(api.kinds()[job.kind].question), _siblings(job))
    if job.state == "succeeded":
        elements.html(markup.answer(api.results(job)))
    elif job.done:
        cancelled = "Cancelled. Resume continues from the last checkpoint, if there is one."
        elements.notice(job_text.status(job) or cancelled, "error" if job.state == "failed" else "info")
    _toolbar(job)
    if job.state == "succeeded":
        _tabs(job, markup.details(api.results(job)))
        _next_questions(job)
    elif job.done:
        _tabs(job, {})
    else:
        _live(job.id, job.state)
    elements.html(markup.facts(job_details(job)))


def _offer_to_restore(job_id: str) -> bool:
    for entry in api.client().deleted():
        if entry.id == job_id:
            elements.html(markup.heading(entry.title, 1))
            elements.notice(f"This job went to the trash {job_text.ago(entry.deleted_at)}.")
            actions.restore(job_id)
            return True
    return False


def _siblings(job: Job) -> str:
    """Links to the job's sweep, and to its other runs."""
    if not job.group:
        return ""
    runs = api.client().jobs(group=job.group, limit=100).jobs[::-1]
    labels = run_comparison.labels(runs)
    first = max(0, [run.id for run in runs].index(job.id) - _MOST_SIBLINGS // 2)
    near = slice(first, first + _MOST_SIBLINGS)
    sweep = navigation.link(f"a sweep of {len(runs)}", "runs", group=job.group)
    return f'<p class="facts">Part of {sweep} {job_text.links(runs[near], labels[near])}</p>'


def _toolbar(job: Job) -> None:
    with st.container(horizontal=True):
        if job.state == "succeeded":
            st.download_button(
                "Report",
                lambda: build_report(api.client(), job),
                export.file_name(job.title, "report", ".html"),
                "text/html",
                key=f"report-{job.id}",
                icon=":material/download:",
                on_click="ignore",
                help="Everything here, as one HTML file.",
            )
            _weights(job)
        with st.popover("Name and tags", icon=":material/label:"), st.form(f"edit-{job.id}", border=False):
            name = st.text_input("Name", job.name or "", max_chars=200)
            tags = st.multiselect(
                "Tags", sorted({*api.client().tags(), *job.tags}), job.tags, accept_new_options=True
            )
            if st.form_submit_button("Save"):
                api.client().edit(job, name=name.strip(), tags=tags)
                api.forget_inputs()
                st.rerun()
        actions.buttons([job])


@st.fragment(run_every=1.5)
@elements.refusals_shown()
def _live(job_id: str, state: str) -> None:
    job = api.client().job(job_id)
    if job.state != state:
        api.model_names.clear()
        st.rerun()
    st.progress(job.progress)
    elements.html(markup.note(job_text.status(job) or "Waiting for a worker."))
    _tabs(job, {})


def _tabs(job: Job, sections: dict[str, dict[str, Result]]) -> None:
    # A finished job's curves are among its results.
    live_curves_too = api.fits_a_model(job) and not sections
    names = [*sections, *["Curves"] * live_curves_too, "Log", "Settings and files"]
    # Once results arrive, the first of them opens in place of the tab that showed the progress.
    with elements.tabs(names, "tab" if sections else "watch") as name:
        if name in sections:
            for key, result in sections[name].items():
                views.show(key, result, job.title, job)
        elif name == "Curves":
            _curves(job)
        elif name == "Log":
            _log(job)
        else:
            _settings_and_files(job)


def _curves(job: Job) -> None:
    if curves := live_curves.overlay({"": live_curves.of_job(job, points=500)}):
        views.show_small(curves, job.title)
    else:
        elements.notice(
            "This job drew no curves." if job.done else "Curves appear after the first training steps."
        )


def _log(job: Job) -> None:
    lines = st.session_state.get("log", [])
    while more := api.client().logs(job, after=lines[-1].number if lines else 0):
        lines = [*lines, *more][-_LOG_LINES:]
    st.session_state["log"] = lines
    text = "\n".join(f"{line.time:%H:%M:%S}  {line.text}" for line in lines)
    st.code(text or "Nothing logged yet.", language=None, wrap_lines=True)


def _settings_and_files(job: Job) -> None:
    settings, files = st.columns(2)
    record = {"spec": job.spec, "provenance": job.provenance, "summary": job.summary}
    given = {name: value for name, value in record.items() if value}
    settings.code(yaml.safe_dump(given, sort_keys=False, allow_unicode=True), "yaml", wrap_lines=True)
    links = _file_links(job, api.client().artifacts(job)) if job.state == "succeeded" else ""
    files.html(links or markup.note("Files appear when the job has succeeded."))


def _file_links(job: Job, files: Sequence[Artifact]) -> str:
    items = "".join(
        f"<li>{job_text.download(file.path, job.id, job.title, file.path)} {size(file.size)}</li>"
        for file in files
        if not file.path.endswith((".png", ".jpg"))
    )
    return f"<ul>{items}</ul>" if items else ""


def _weights(job: Job) -> None:
    saved = api.client().artifacts(job) if api.fits_a_model(job) else []
    files = [file for file in saved if file.path.endswith(".safetensors")]
    if not files:
        return
    with st.popover("Weights", icon=":material/download:"):
        name = api.model_names().get(job.id)
        usage = f"Forms list this model as “{name}”. In a spec, it is `{job.id}`."
        elements.html(_file_links(job, files), markup.note(usage) * bool(name))
        # A control's file loads as its twin does.
        for path in [file.path for file in files if "/" not in file.path] or [files[-1].path]:
            elements.html(markup.note(f"To load {path}:"))
            st.code(weights.loading_lines(path, job_text.saved_as(job.title, path)), wrap_lines=True)


def _next_questions(job: Job) -> None:
    kinds = api.kinds()
    is_model = api.fits_a_model(job) and any(model.id == job.id for model in api.client().models().trained)
    specs = {text: spec for text, spec in followups.of_job(job, kinds, is_model).items() if api.accepts(spec)}
    if not specs:
        return
    with st.container(horizontal=True, vertical_alignment="center"):
        st.text("Ask next")
        for text, spec in specs.items():
            _ask(job, text, spec)
    if job.kind == "information" and (classes := choices.classes(job.spec)):
        with st.container(horizontal=True, vertical_alignment="center"):
            st.text(prompt := "Look into one class")
            name = st.selectbox(
                prompt, classes, key="into", bind="query-params", width=220, label_visibility="collapsed"
            )
            if any(spec["kind"] == "gradcam" for spec in specs.values()):
                _ask(job, "Its maps", followups.maps_of_class(job, kinds, name))
            view = {"tab": "Gallery", "class": name}
            _ask(job, "Its neighbours", followups.neighbors_of_any_class(job, kinds), **view)


def _ask(job: Job, text: str, spec: dict[str, Any], **query: str) -> None:
    if st.button(text, f"ask-{job.id}-{text}", icon=":material/arrow_forward:"):
        actions.run(spec, job.id, **query)  # asking again opens the first answer
