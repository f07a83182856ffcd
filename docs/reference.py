"""Writes docs/reference.md from the code: `python -m docs.reference`. A test keeps the two in step."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from typer.main import get_command

from dcorlab.cli import app
from dcorlab.specs.kinds import OFFERED, Kind

PAGE = Path(__file__).with_name("reference.md")

_INTRODUCTION = """# Commands and specs

`python -m docs.reference` writes this page from the code. `dcorlab COMMAND --help` says more, and a
running service lists its routes at `/docs`.
"""
_SPECS = """## Specs

A spec is a YAML or JSON object with a `kind`. A `preset` replaces defaults with its own values. A
list in place of a single value runs one job for each, and so does `seeds: [0, 1, 2]`.
"""

Fields = dict[str, dict[str, Any]]


def render() -> str:
    return "\n".join([_INTRODUCTION, *_commands(), _SPECS, *_kinds()])


def _commands() -> Iterator[str]:
    def walk(name: str, command: Any) -> Iterator[list[str]]:
        for word, each in getattr(command, "commands", {}).items():
            yield from walk(f"{name} {word}".strip(), each)
        if not hasattr(command, "commands"):
            yield [f"`{name}`", _summary(command.help)]

    yield "## Commands\n"
    yield _table(["`dcorlab ...`", "Does"], list(walk("", get_command(app))))


def _kinds() -> Iterator[str]:
    """A field that a whole family of kinds shares stands once; a kind lists only its own default for it."""
    fields = {name: _fields(kind) for name, kind in OFFERED.items()}
    training = [name for name, kind in OFFERED.items() if kind.trains]
    analyses = [name for name in OFFERED if name not in training]
    defaults: dict[str, list[str]] = {name: [] for name in OFFERED}
    for heading, family in (("Every kind", list(OFFERED)), ("Analyses", analyses), ("Training", training)):
        shared = {
            field: first
            for field, first in fields[family[0]].items()
            if all(fields[name].get(field, {}) | {"default": 0} == first | {"default": 0} for name in family)
        }
        for name in family:
            for field, first in shared.items():
                if (default := fields[name].pop(field)["default"]) != first["default"]:
                    defaults[name].append(f"`{field}` {default}")
        yield f"### {heading}\n"
        if len(family) < len(OFFERED):
            yield f"For {', '.join(f'`{name}`' for name in family)}.\n"
        yield _field_table(shared)
    for name, kind in OFFERED.items():
        lines = [f"{kind.question} {kind.description}"]
        if presets := getattr(kind.spec, "presets", {}):
            lines.append(f"Presets: {', '.join(f'`{preset}`' for preset in presets)}.")
        if defaults[name]:
            lines.append(f"Its own defaults: {', '.join(defaults[name])}.")
        yield f"### `{name}`\n\n" + "\n".join(lines) + "\n"
        yield _field_table(fields[name])


def _fields(kind: Kind) -> Fields:
    schema = kind.spec.model_json_schema()
    return {
        name: {
            "default": "required"
            if name in schema.get("required", [])
            else json.dumps(field.get("default", [])),
            "values": _values(field),
            "meaning": field.get("description", ""),
        }
        for name, field in schema["properties"].items()
        if name != "kind"
    }


def _field_table(fields: Fields) -> str:
    rows = [[f"`{name}`", *field.values()] for name, field in fields.items()]
    return _table(["Field", "Default", "Values", "Meaning"], rows)


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(cell.replace('|', '&#124;') for cell in row)} |" for row in [header, *rows]]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]]) + "\n"


def _summary(docstring: str | None) -> str:
    return " ".join((docstring or "").strip().partition("\n\n")[0].split())


def _values(field: dict[str, Any]) -> str:
    if "anyOf" in field:
        forms = [_values(form) for form in field["anyOf"] if form.get("type") != "null"]
        return f"{forms[0]}, or a list" if forms[1:] == [f"list of {forms[0]}"] else " or ".join(forms)
    if "enum" in field:
        return ", ".join(map(str, field["enum"]))
    if field.get("type") == "array":
        return f"list of {_values(field['items'])}"
    if "const" in field:
        return f"`{field['const']}`"
    if field.get("type") in ("integer", "number"):
        low = f"{field['minimum']:,}" if "minimum" in field else f"above {field['exclusiveMinimum']:,}"
        if not {"maximum", "exclusiveMaximum"} & set(field):
            return f"{low} or more"
        high = f"{field['maximum']:,}" if "maximum" in field else f"below {field['exclusiveMaximum']:,}"
        return f"{low} to {high}"
    return {"string": "text", "boolean": "true or false"}[field["type"]]


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
