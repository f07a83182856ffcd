"""Writes docs/kinds.md from the specs: `python -m docs.field_reference`. A test keeps the two in step."""

import json
from pathlib import Path
from typing import Any

from dcorlab.specs.base import Spec
from dcorlab.specs.kinds import KINDS, Kind

PAGE = Path(__file__).with_name("kinds.md")

_INTRODUCTION = """# Job kinds and their fields

A spec is a YAML or JSON object with a `kind`. Every field but the inputs has a default, and a `preset`
replaces defaults with its own values. A list in place of a single value runs one job for each.
`python -m docs.field_reference` writes this page from the specs.
"""


def render() -> str:
    shared = [name for name in Spec.model_fields if name != "kind"]
    sections = [_INTRODUCTION, "## Every kind\n", _table(Spec.model_json_schema(), shared)]
    for kind in KINDS.values():
        own = [name for name in kind.spec.model_fields if name not in Spec.model_fields]
        own.sort(key=lambda name, kind=kind: name not in kind.spec.main_fields)
        sections += [_opening(kind), _table(kind.spec.model_json_schema(), own)]
    return "\n".join(sections)


def _opening(kind: Kind) -> str:
    presets = ", ".join(f"`{name}`" for name in getattr(kind.spec, "presets", {}))
    text = f"## `{kind.name}`\n\n{kind.question} {kind.description}\n"
    return f"{text}\nPresets: {presets}.\n" if presets else text


def _table(schema: dict[str, Any], names: list[str]) -> str:
    lines = ["| Field | Default | Values | Meaning |", "|---|---|---|---|"]
    for name in names:
        field = schema["properties"][name]
        default = (
            "required" if name in schema.get("required", []) else f"`{json.dumps(field.get('default', []))}`"
        )
        meaning = field.get("description", "").replace("|", r"\|")
        lines.append(f"| `{name}` | {default} | {_values(field)} | {meaning} |")
    return "\n".join(lines) + "\n"


def _values(field: dict[str, Any]) -> str:
    if "anyOf" in field:
        return " or ".join(_values(form) for form in field["anyOf"] if form.get("type") != "null")
    if "enum" in field:
        return ", ".join(f"`{value}`" for value in field["enum"])
    if field.get("type") == "array":
        return f"a list of: {_values(field['items'])}"
    if field.get("type") in ("integer", "number"):
        low = f"{field['minimum']:,}" if "minimum" in field else f"above {field['exclusiveMinimum']:,}"
        high = f"{field['maximum']:,}" if "maximum" in field else f"below {field['exclusiveMaximum']:,}"
        return f"{low} to {high}"
    return {"string": "text", "boolean": "`true`, `false`"}[field["type"]]


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
