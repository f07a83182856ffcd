"""The questions that a finished job leads to, as specs ready to submit."""

import re
from collections.abc import Mapping
from typing import Any

from dcorlab.service.schemas import Job, KindInfo

Specs = dict[str, dict[str, Any]]

_MOST_REFERENCES = 512
# With these the same, the job reads the same samples and labels, and the cached features serve again.
_CARRIED_OVER = ("dataset", "models", "samples", "seed", "label", "targets", "groups", "precision")

_ASKS = {
    "compare": "Compare their layers",
    "information": "What does each know?",
    "gradcam": "Where do they look?",
    "neighbors": "Nearest neighbours",
    "dependence": "How redundant?",
    "diff": "What changed?",
    "components": "Find independent components",
}
_NEXT = {
    "compare": ("information", "diff", "neighbors", "dependence"),
    "information": ("gradcam", "neighbors", "compare"),
    "gradcam": ("information", "neighbors"),
    "neighbors": ("information", "gradcam"),
    "dependence": ("components", "neighbors"),
    "diff": ("compare", "neighbors"),
}


def of_job(job: Job, kinds: Mapping[str, KindInfo], is_model: bool) -> Specs:
    """Button text to spec. `is_model` says that the job's id names a model that it trained."""
    if not is_model:
        return {
            _ASKS[kind]: _same_inputs(job, kinds[kind]) for kind in _NEXT.get(job.kind, ()) if kind in kinds
        }
    inputs = {"dataset": job.spec.get("dataset"), "models": [job.id]}
    specs = {
        "How redundant is it?": {"kind": "dependence", **inputs},
        "Nearest neighbours": {"kind": "neighbors", **inputs},
    }
    return (
        specs if job.kind == "components" else specs | {"Compare its layers": {"kind": "compare", **inputs}}
    )


def maps_of_class(job: Job, kinds: Mapping[str, KindInfo], name: str) -> dict[str, Any]:
    return {**_same_inputs(job, kinds["gradcam"]), "classes": [name]}


def neighbors_of_any_class(job: Job, kinds: Mapping[str, KindInfo]) -> dict[str, Any]:
    """Every sample is a query, since a small class may have none that is held out."""
    return {**_same_inputs(job, kinds["neighbors"]), "queries": "all"}


def _same_inputs(job: Job, kind: KindInfo) -> dict[str, Any]:
    fields = kind.json_schema["properties"]
    spec = {name: job.spec[name] for name in _CARRIED_OVER if name in job.spec and name in fields}
    if "model" in fields and "models" not in fields:
        spec["model"] = job.spec["models"][0]
    if kind.name == "gradcam":
        spec["models"] = _leading_pair(job)
        spec["samples"] = min(spec["samples"] or _MOST_REFERENCES, _MOST_REFERENCES)
    return {"kind": kind.name, **spec}


def _leading_pair(job: Job) -> list[str]:
    """The two models of the verdict, the one that knows more first.

    Maps show the first model with the second removed, and the other way round would leave only noise.
    """
    models, ranking = job.spec["models"], (job.summary or {}).get("ranking", [])
    # Results call a model by its reference, without options, and number its repeats.
    references = {model.partition("?")[0]: model for model in models} | {model: model for model in models}
    pair = [references.get(name) or references.get(re.sub(r" \(\d+\)$", "", name)) for name in ranking[:2]]
    return [model for model in pair if model] if pair and all(pair) else models[:2]
