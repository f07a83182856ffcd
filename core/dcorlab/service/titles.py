"""What people know jobs and trained models by, in place of their ids."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from dcorlab.results.wording import settings

_MOST_MODELS = 3


def job_title(spec: Mapping[str, Any], variant: Mapping[str, Any], named: Mapping[str, str]) -> str:
    """The job's `subject`, and in a sweep what sets it apart. `named` holds the names of trained models."""
    return " · ".join(filter(None, [subject(spec, variant, named), settings(variant, named)]))


def subject(spec: Mapping[str, Any], variant: Mapping[str, Any], named: Mapping[str, str]) -> str:
    """The user's name for the job, or else the inputs that it shares with the rest of its sweep."""
    if spec["name"]:
        return spec["name"]
    shared = {name: value for name, value in spec.items() if name not in variant}
    if preset := shared.get("preset"):
        return f"{spec['kind']}: {preset}"
    if "preset" in variant:
        return spec["kind"]
    models = [named.get(name, name) for name in shared.get("models") or [shared.get("model") or ""]]
    listed = ", ".join(models) if len(models) <= _MOST_MODELS else f"{len(models)} models"
    return f"{spec['kind']}: {' on '.join(filter(None, [listed, shared.get('dataset')]))}"


def model_title(spec: Mapping[str, Any], variant: Mapping[str, Any], named: Mapping[str, str]) -> str:
    """Such as "convnet4 trained on shapes4 (adversarial, seed 1)"."""
    if spec["name"]:
        return job_title(spec, variant, named)
    start = spec.get("model") or next(iter(spec.get("models") or ()), "model")
    start = named.get(start, start.removesuffix(":random"))
    if spec["kind"] == "components":
        what = f"components of {start}"
    else:
        what = f"{start} {'fine-tuned' if spec['kind'] == 'finetune' else 'trained'} on {spec.get('dataset')}"
    preset = (spec.get("preset") or "").removeprefix(f"{spec.get('dataset')}-")
    varied = {name: variant[name] for name in variant if name not in ("preset", "model", "dataset")}
    how = ", ".join(filter(None, [preset, settings(varied, named)]))
    return f"{what} ({how})" if how else what


def distinct(titles: Mapping[str, str]) -> dict[str, str]:
    """Titles by job id. Those that several share get the start of the id."""
    uses = Counter(titles.values())
    return {job_id: text if uses[text] == 1 else f"{text} ({job_id[:5]})" for job_id, text in titles.items()}
