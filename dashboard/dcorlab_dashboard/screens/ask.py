"""The form that submits a job of one kind."""

import os
from typing import Any
from urllib.parse import urlsplit

import streamlit as st
import yaml

from dcorlab.client import ApiError
from dcorlab.results import markup
from dcorlab.results.wording import label
from dcorlab.service.schemas import KindInfo
from dcorlab_dashboard import api, drafts, elements, forms, navigation


def show(kind: KindInfo) -> None:
    elements.html(markup.heading(kind.question, 1), markup.note(kind.description))
    draft = forms.read_draft(kind)
    form, text, curl, python = st.tabs(["Form", "YAML", "curl", "Python"], key="tab", bind="query-params")
    if form.open:
        with form:
            _fields(kind, draft)
    with text:
        _yaml(kind, draft)
    address = urlsplit(st.context.url or api.client().url)
    origin = f"{address.scheme}://{address.netloc}"
    curl.code(drafts.as_curl(draft, origin, bool(os.environ.get("DCORLAB_TOKEN"))), "bash", wrap_lines=True)
    python.code(drafts.as_python(draft, origin), "python")

    jobs = 0 if st.session_state.get("yaml-error") and text.open else _check(draft)
    with st.container(horizontal=True):
        run = st.button(f"Run {jobs} jobs" if jobs > 1 else "Run", type="primary", disabled=not jobs)
        st.button("Fill in an example", on_click=forms.write_draft, args=(kind, kind.example))
    if run:
        job = api.client().submit(draft)
        if job.group:
            navigation.go("runs", group=job.group)
        navigation.go("job", id=job.id)


def _fields(kind: KindInfo, draft: dict[str, Any]) -> None:
    main = [*kind.main_fields, "name"]
    with st.grid(2):
        for name in main:
            forms.field(kind, name, draft)
    advanced = st.expander("Advanced", key="advanced", bind="query-params")
    if advanced.open:
        advanced.caption("A list in place of a number, such as `[0.1, 0.2]`, runs one job for each value.")
        with advanced.grid(3, vertical_alignment="bottom"):
            for name in kind.json_schema["properties"]:
                if name not in (*main, "kind"):
                    forms.field(kind, name, draft)


def _yaml(kind: KindInfo, draft: dict[str, Any]) -> None:
    def save() -> None:
        try:
            edited = yaml.safe_load(st.session_state["yaml"])
        except (yaml.YAMLError, ValueError) as error:
            st.session_state["yaml-error"] = f"This is not valid YAML: {error}"
            return
        if isinstance(edited, dict) and edited.get("kind", kind.name) == kind.name:
            st.session_state.pop("yaml-error", None)
            forms.write_draft(kind, {str(name): value for name, value in edited.items()})
        else:
            st.session_state["yaml-error"] = (
                f"This page takes lines of 'field: value' with 'kind: {kind.name}'."
            )

    # Text that does not parse stays for the user to mend, until the draft changes in the form.
    if st.session_state.get("yaml-of") != draft or "yaml" not in st.session_state:
        st.session_state.pop("yaml-error", None)
        st.session_state.update(
            {"yaml-of": draft, "yaml": yaml.safe_dump(draft, sort_keys=False, allow_unicode=True)}
        )
    st.text_area("Spec", key="yaml", height=240, on_change=save, help="The file that `dcorlab submit` takes.")
    if error := st.session_state.get("yaml-error"):
        elements.notice(error, "error")


def _check(draft: dict[str, Any]) -> int:
    """Show what is wrong with the draft. Returns how many jobs it would queue."""
    try:
        return len(api.client().validate(draft))
    except ApiError as error:
        missing = [
            label(e.field).lower() for e in error.errors if e.field and e.message.startswith("Field required")
        ]
        if missing and len(missing) == len(error.errors):
            elements.notice(f"Choose the {' and the '.join(missing)} to begin.")
        else:
            elements.notice(str(error), "error")
        return 0
