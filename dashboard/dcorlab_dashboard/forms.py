"""A widget for any field of any kind, chosen from its JSON schema. The draft lives in the page's address."""

import json
from collections.abc import Callable
from typing import Any

import streamlit as st
import yaml

from dcorlab.results.wording import label
from dcorlab.service.schemas import KindInfo
from dcorlab_dashboard import api, drafts, navigation


def read_draft(kind: KindInfo) -> dict[str, Any]:
    try:
        fields = dict(json.loads(st.query_params.get("spec", "{}")))
    except (TypeError, ValueError):
        fields = {}
    return {"kind": kind.name, **{name: value for name, value in fields.items() if name != "kind"}}


def write_draft(kind: KindInfo, draft: dict[str, Any]) -> None:
    st.query_params["spec"] = navigation.encode(drafts.overrides(kind, draft))


def field(kind: KindInfo, name: str, draft: dict[str, Any]) -> None:
    schema = kind.json_schema["properties"][name]
    forms = [_resolve(kind, form) for form in schema.get("anyOf", [schema])]
    types = {form.get("type") for form in forms}
    value = draft.get(name, drafts.defaults(kind, draft.get("preset"))[name])

    def widget(
        draw: Callable[..., Any], shown: Any, parse: Callable[[Any], Any] = _same, **options: Any
    ) -> None:
        key = f"field-{kind.name}-{name}"

        def save() -> None:
            entered = parse(st.session_state[key])
            changed = {**read_draft(kind), name: entered}
            if entered == [] or (entered is None and "null" not in types):
                del changed[name]
            write_draft(kind, changed)

        st.session_state[key] = shown
        draw(label(name), key=key, help=schema.get("description"), on_change=save, **options)

    choices = _choices(kind, name, forms)
    picker: dict[str, Any] = {
        "format_func": lambda choice: (choices or {}).get(choice, str(choice)),
        "accept_new_options": name in ("model", "models"),
    }
    if choices is not None and "array" in types and _is_names(value or []):
        widget(st.multiselect, value or [], options=_with(choices, value or []), select_all=False, **picker)
    elif choices is not None and "array" not in types and isinstance(value, str | int | None):
        index = None if "null" in types or value is None else 0
        widget(st.selectbox, value, options=_with(choices, [value] if value else []), index=index, **picker)
    elif types == {"boolean"} and isinstance(value, bool):
        widget(st.checkbox, value)
    elif types <= {"string", "null"} and isinstance(value, str | None):
        widget(st.text_input, value or "", lambda text: text or None)
    elif name == "tags" and _is_names(value):
        widget(st.multiselect, value, options=_with(api.client().tags(), value), accept_new_options=True)
    else:
        # Numbers are typed as text too, so that `[0.1, 0.2]` can ask for a sweep.
        widget(st.text_input, "" if value is None else json.dumps(value), _parse_value)


def _choices(kind: KindInfo, name: str, forms: list[dict[str, Any]]) -> dict[str, str] | None:
    """The values to pick from, with their labels; None where the field is typed."""
    if name in ("model", "models"):
        return api.model_choices()
    if name == "dataset":
        values = [dataset.name for dataset in api.client().datasets()]
    elif name == "preset":
        values = list(kind.presets)
    else:
        items = [_resolve(kind, form.get("items", form)) for form in forms if form.get("type") != "null"]
        if not all("enum" in item for item in items):
            return None
        values = [value for item in items for value in item["enum"]]
    return {value: str(value) for value in values}


def _resolve(kind: KindInfo, schema: dict[str, Any]) -> dict[str, Any]:
    return kind.json_schema["$defs"][schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema


def _parse_value(text: str) -> Any:
    try:
        return yaml.safe_load(text)
    except (yaml.YAMLError, ValueError):
        return text  # validation then names the field


def _with(choices: Any, current: list[Any]) -> list[Any]:
    return list(dict.fromkeys([*choices, *current]))


def _is_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _same(value: Any) -> Any:
    return value
