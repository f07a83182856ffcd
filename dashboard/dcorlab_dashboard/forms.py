"""A widget for any field of any kind, chosen from its JSON schema."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import streamlit as st
import yaml

from dcorlab.results import glossary
from dcorlab.results.wording import label
from dcorlab.service.schemas import KindInfo
from dcorlab.specs.files import parse_yaml
from dcorlab_dashboard import api, choices, elements, navigation
from dcorlab_dashboard.choices import Choices

_DRAFT = "draft"
_NEVER_SWEPT = ("kind", "name", "device")
_MOST_LAYER_PICKERS = 4
_MOST_PICKED_AT_ONCE = 200


def read_draft(kind: KindInfo) -> dict[str, Any]:
    """The draft starts from the page's address, which then follows it. The address alone would lag."""
    if _DRAFT not in st.session_state:
        try:
            write_draft(kind, dict(json.loads(st.query_params.get("spec", "{}"))))
        except (TypeError, ValueError):
            write_draft(kind, {})
    draft = st.session_state[_DRAFT]
    if (spec := navigation.encode(draft)) != st.query_params.get("spec", "{}"):
        st.query_params["spec"] = spec
    return draft


def write_draft(kind: KindInfo, draft: dict[str, Any]) -> None:
    st.session_state[_DRAFT] = {"kind": kind.name} | draft | {"kind": kind.name}


@dataclass(frozen=True)
class Form:
    kind: KindInfo
    draft: dict[str, Any]
    implied: dict[str, Any]  # for the fields that the draft leaves out

    @property
    def spec(self) -> dict[str, Any]:
        return self.implied | self.draft

    @property
    def swept(self) -> list[str]:
        return [name for name in self._sweepable() if isinstance(self.draft.get(name), list)]

    def sweep_picker(self) -> None:
        def save(picked: list[str]) -> None:
            for name in {*picked} - {*self.swept}:
                value = self.spec.get(name)
                self._set(name, [] if value is None else [value])
            for name in {*self.swept} - {*picked}:
                self._set(name, next(iter(self.draft[name]), None), keep_null=False)

        about = "Each of these fields takes several values, and every combination runs as a job of its own."
        options = {
            "options": self._sweepable(),
            "format_func": label,
            "select_all": False,
            "wrap": True,
            "help": about,
        }
        _widget(st.multiselect, "Sweep over", "sweep", self.swept, save, placeholder="Nothing", **options)

    def field(self, name: str) -> None:
        types, value = self._types(name), self.spec.get(name)
        offered = choices.of_field(self.kind, name, self.spec)
        is_open = offered is not None and name not in ("dataset", "preset", "measure")
        offered = self._enumerated(name) if offered is None else offered
        values = value if isinstance(value, list) else [] if value is None else [value]
        if name == "layers" and self._layer_pickers():
            return
        if offered is not None and all(isinstance(each, str | int) for each in values):
            options = offered | {each: str(each) for each in values if each not in offered}
            many = "array" in types or name in self.swept
            (self._several if many else self._one)(name, values, options, is_open)
        elif types == {"boolean"} and isinstance(value, bool):
            self._draw(st.checkbox, name, value)
        elif types <= {"string", "null"} and isinstance(value, str | None):
            self._draw(st.text_input, name, value or "", lambda text: text or None)
        elif name in self.draft or "null" in types:
            # Numbers are typed as text too, so that `[0.1, 0.2]` can ask for a sweep.
            self._draw(st.text_input, name, _as_text(value), _parse, placeholder=self._if_empty(name))
        else:
            # In grey, so that typing the very same number pins it against a change of preset.
            self._draw(st.text_input, name, "", _parse, placeholder=_as_text(value) or self._if_empty(name))

    def _one(self, name: str, values: list[Any], options: Choices, is_open: bool) -> None:
        clearable = "null" in self._types(name) or not values
        picker = _picker(options, is_open, self._if_empty(name))
        self._draw(st.selectbox, name, next(iter(values), None), index=None if clearable else 0, **picker)

    def _several(self, name: str, values: list[Any], options: Choices, is_open: bool) -> None:
        # A multiselect holds each option once, so every repeat of a model is an option of its own.
        # Only training has a use for one more.
        chips = [_repeat(each, values[:at].count(each)) for at, each in enumerate(values)]
        repeats = {
            _repeat(each, times): f"{options[each]} (copy {times + 1})"
            for each in values
            for times in range(1, values.count(each) + (name == "models" and self.kind.trains))
        }

        def parse(picked: list[Any]) -> Any:
            entered = [each[0] if isinstance(each, tuple) else each for each in picked]
            is_single = len(entered) == 1 and {"string", "array"} <= self._types(name)
            return entered[0] if is_single else entered

        picker = _picker(options | repeats, is_open, self._if_empty(name))
        self._draw(st.multiselect, name, chips, parse, select_all=_MOST_PICKED_AT_ONCE, wrap=True, **picker)

    def _layer_pickers(self) -> bool:
        """One picker for each model. Returns False if the layers must be typed."""
        models = choices.names(self.spec.get("models"))
        several = self._forms("layers")[0].get("items", {}).get("type") == "array"
        unset: Any = [] if several else None
        chosen = self.spec.get("layers") or [unset] * len(models)
        if not (isinstance(chosen, list) and len(chosen) == len(models) <= _MOST_LAYER_PICKERS):
            return False
        for position, (model, held) in enumerate(zip(models, chosen, strict=True)):

            def save(picked: Any, position: int = position) -> None:
                layers = [*chosen[:position], picked, *chosen[position + 1 :]]
                self._set("layers", layers if any(layers) else None, keep_null=False)

            names = choices.names(held if several else [held])
            picker = _picker({layer: layer for layer in [*api.layers(model), *names]}, True, "Automatic")
            text = elements.literal(f"Layer{'s' * several} of {api.model_names().get(model, model)}")
            if several:
                _widget(st.multiselect, text, f"layers-{position}", names, save, wrap=True, **picker)
            else:
                shown = next(iter(names), None)
                _widget(st.selectbox, text, f"layers-{position}", shown, save, index=None, **picker)
        return True

    def _draw(
        self,
        draw: Callable[..., Any],
        name: str,
        shown: Any,
        parse: Callable[[Any], Any] = lambda entered: entered,
        **options: Any,
    ) -> None:
        def save(entered: Any) -> None:
            value = parse(entered)
            self._set(name, None if value == [] and name not in self.swept else value)

        about = self.kind.json_schema["properties"][name].get("description", "")
        about = "\n\n".join([about, *(term.brief for term, _, _ in glossary.find(about))]) or None
        # Streamlit would hand a list to the single box that replaces a sweep's, if they shared a key.
        _widget(draw, label(name), f"{name}-{draw.__name__}", shown, save, help=about, **options)

    def _set(self, name: str, value: Any, keep_null: bool = True) -> None:
        """None is `null` where that has a meaning, and otherwise returns the field to its default."""
        draft = read_draft(self.kind)
        changed = draft | {name: value}
        if value is None and not (keep_null and "null" in self._types(name)):
            del changed[name]
        if name == "models" and isinstance(draft.get("layers"), list):
            # Layers stay with their model.
            of_model = dict(zip(choices.names(self.spec.get("models")), draft["layers"], strict=False))
            unset: Any = [] if any(isinstance(layers, list) for layers in draft["layers"]) else None
            changed["layers"] = [of_model.get(model, unset) for model in value or []]
        write_draft(self.kind, changed)

    def _if_empty(self, name: str) -> str:
        if name not in self.spec:
            return "Varies over the sweep"
        return "All" if name.endswith("samples") or name in ("classes", "attributes") else ""

    def _sweepable(self) -> list[str]:
        fields = self.kind.json_schema["properties"]
        scalars = [name for name in fields if name not in _NEVER_SWEPT and "array" not in self._types(name)]
        return sorted(scalars, key=lambda name: name not in (*self.kind.main_fields, "seed"))

    def _enumerated(self, name: str) -> Choices | None:
        items = [self._resolve(form.get("items", form)) for form in self._forms(name)]
        items = [item for item in items if item.get("type") != "null"]
        if all("enum" in item for item in items):
            return {value: str(value) for item in items for value in item["enum"]}
        return None

    def _types(self, name: str) -> set[str | None]:
        return {form.get("type") for form in self._forms(name)}

    def _forms(self, name: str) -> list[dict[str, Any]]:
        schema = self.kind.json_schema["properties"][name]
        return [self._resolve(form) for form in schema.get("anyOf", [schema])]

    def _resolve(self, schema: dict[str, Any]) -> dict[str, Any]:
        return self.kind.json_schema["$defs"][schema["$ref"].split("/")[-1]] if "$ref" in schema else schema


def _widget(
    draw: Callable[..., Any], text: str, name: str, shown: Any, save: Callable[[Any], None], **options: Any
) -> None:
    key = f"field-{name}"

    def changed() -> None:
        if key in st.session_state:  # a late click may arrive after its page has been left
            save(st.session_state[key])

    st.session_state[key] = shown
    draw(text, key=key, on_change=changed, **options)


def _picker(options: Choices, is_open: bool, if_empty: str) -> dict[str, Any]:
    return {
        "options": list(options),
        "format_func": lambda option: options.get(option, str(option)),
        "accept_new_options": is_open,
        "placeholder": if_empty or None,
    }


def _repeat(value: Any, times: int) -> Any:
    return (value, times) if times else value


def _as_text(value: Any) -> str:
    if isinstance(value, str) and _parse(value) == value:
        return value
    return "" if value is None else json.dumps(value)


def _parse(text: str) -> Any:
    try:
        return parse_yaml(text)
    except (yaml.YAMLError, ValueError):
        return text  # validation then names the field
