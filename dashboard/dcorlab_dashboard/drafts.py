"""A spec as the user writes it: only the fields that differ from its preset and the defaults."""

import json
import pprint
import shlex
from collections.abc import Mapping
from typing import Any

from dcorlab.service.schemas import KindInfo


def defaults(kind: KindInfo, preset: Any) -> dict[str, Any]:
    """What each field would be if left out."""
    properties = kind.json_schema["properties"]
    own = {
        name: field.get("default", [] if field.get("type") == "array" else None)
        for name, field in properties.items()
    }
    return {**own, **kind.presets.get(str(preset), {})}


def overrides(kind: KindInfo, spec: Mapping[str, Any]) -> dict[str, Any]:
    implied = defaults(kind, spec.get("preset"))
    changed = {name: value for name, value in spec.items() if name not in implied or implied[name] != value}
    return {"kind": kind.name, **changed}


def as_curl(spec: Mapping[str, Any], origin: str, needs_token: bool) -> str:
    lines = [f"curl {shlex.quote(f'{origin}/api/v1/jobs')}", "-H 'Content-Type: application/json'"]
    if needs_token:
        lines.append('-H "Authorization: Bearer $DCORLAB_TOKEN"')
    lines.append(f"-d {shlex.quote(json.dumps(spec, ensure_ascii=False))}")
    return " \\\n  ".join(lines)


def as_python(spec: Mapping[str, Any], origin: str) -> str:
    return (
        "import dcorlab\n\n"
        f"client = dcorlab.Client({origin!r})\n"
        f"spec = {pprint.pformat(dict(spec), sort_dicts=False, width=100)}\n"
        "job = client.wait(client.submit(spec))\n"
        "print(job.summary or job.error)"
    )
