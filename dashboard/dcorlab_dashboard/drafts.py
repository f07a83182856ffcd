"""A spec as the user writes it: the fields that they set, whatever a preset or a default says."""

import json
import pprint
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from dcorlab.service.schemas import KindInfo


def implied(
    kind: KindInfo, draft: Mapping[str, Any], resolved: Sequence[Mapping[str, Any]]
) -> dict[str, Any]:
    """What each field is if left out, where all of the draft's jobs agree on it.

    `resolved` holds the specs that would run. A draft that cannot run yet has only its presets to go by.
    """
    presets = draft.get("preset")
    specs = resolved or [
        _defaults(kind, name) for name in (presets if isinstance(presets, list) else [presets])
    ]
    specs = specs or [_defaults(kind, None)]
    return {name: value for name, value in specs[0].items() if all(spec[name] == value for spec in specs)}


def overrides(kind: KindInfo, spec: Mapping[str, Any]) -> dict[str, Any]:
    """A job's resolved spec, cut down to a draft that asks for the same."""
    defaults = _defaults(kind, spec.get("preset"))
    changed = {name: value for name, value in spec.items() if name not in defaults or defaults[name] != value}
    if not spec.get("dataset") and "samples" in spec:
        changed["samples"] = spec["samples"]  # files of embeddings have another default
    return {"kind": kind.name, **changed}


def _defaults(kind: KindInfo, preset: Any) -> dict[str, Any]:
    own = {
        name: field.get("default", [] if field.get("type") == "array" else None)
        for name, field in kind.json_schema["properties"].items()
    }
    return {**own, **kind.presets.get(str(preset), {})}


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
