"""The form that submits a job of one kind."""

from typing import Any

import streamlit as st
import yaml

from dcorlab.client import ApiError
from dcorlab.results import markup
from dcorlab.results.wording import label
from dcorlab.service.schemas import KindInfo
from dcorlab.specs.files import parse_yaml
from dcorlab_dashboard import actions, api, drafts, elements, forms, presets


def show(kind: KindInfo) -> None:
    elements.html(markup.heading(kind.question, 1), markup.note(kind.description))
    draft = forms.read_draft(kind)
    resolved, problem = _check(draft)
    origin = api.public_url()
    with elements.tabs(["Form", "YAML", "curl", "Python"]) as tab:
        if tab == "Form":
            _fields(forms.Form(kind, draft, drafts.implied(kind, draft, resolved)))
        elif tab == "YAML":
            if mistake := _yaml(kind, draft):
                resolved, problem = [], markup.notice(mistake, "error")
        elif tab == "curl":
            st.code(drafts.as_curl(draft, origin, api.needs_sign_in()), "bash", wrap_lines=True)
        else:
            st.code(drafts.as_python(draft, origin), "python", wrap_lines=True)

    st.html(problem or "<span></span>")  # always there, so that the buttons keep their place in the page
    with st.container(horizontal=True):
        text = f"Run {len(resolved)} jobs" if len(resolved) > 1 else "Run"
        run = st.button(text, key="run", type="primary", disabled=not resolved)
        st.button("Fill in an example", on_click=forms.write_draft, args=(kind, kind.example))
    if overview := presets.overview(kind.name):
        st.expander("What each preset does", expanded=kind.trains and len(draft) == 1).html(overview)
    if run and resolved:
        actions.run(draft)


def _fields(form: forms.Form) -> None:
    main = list(dict.fromkeys([*form.kind.main_fields, *form.swept, "name"]))
    with st.grid(2):
        for name in main:
            form.field(name)
        form.sweep_picker()
    if isinstance(preset := form.spec.get("preset"), str):
        elements.html(markup.note(presets.about(form.kind.name, preset)))
    advanced = st.expander("Advanced", key="advanced", bind="query-params")
    if advanced.open:
        with advanced.grid(3, vertical_alignment="bottom"):
            for name in form.kind.json_schema["properties"]:
                if name not in (*main, "kind"):
                    form.field(name)


def _yaml(kind: KindInfo, draft: dict[str, Any]) -> str | None:
    """Returns why the text could not be read."""

    def save() -> None:
        if "yaml" not in st.session_state:  # the page has been left
            return
        try:
            edited = parse_yaml(st.session_state["yaml"])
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
    return st.session_state.get("yaml-error")


def _check(draft: dict[str, Any]) -> tuple[list[dict[str, Any]], str]:
    """The specs that the draft would queue, or else a notice of what is wrong with it."""
    try:
        return api.client().validate(draft), ""
    except ApiError as error:
        missing = [
            label(e.field).lower() for e in error.errors if e.field and e.message.startswith("Field required")
        ]
        if missing and len(missing) == len(error.errors):
            return [], markup.notice(f"Choose the {' and the '.join(missing)} to begin.")
        return [], markup.notice(str(error), "error")
