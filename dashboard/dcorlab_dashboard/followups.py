"""The questions that a finished job leads to, as specs ready to submit."""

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
}
_NEXT = {
    "compare": ("information", "neighbors", "dependence"),
    "information": ("gradcam", "neighbors", "compare"),
    "gradcam": ("information", "neighbors"),
    "neighbors": ("information", "gradcam"),
    "dependence": ("neighbors",),
}


def of_job(job: Job, kinds: Mapping[str, KindInfo], is_model: bool) -> Specs:
    """Button text to spec. `is_model` says that the job's id names a model that it trained."""
    if not is_model:
        return {_ASKS[kind]: _same_inputs(job, kinds[kind]) for kind in _NEXT.get(job.kind, ())}
    inputs = {"dataset": job.spec["dataset"], "models": [job.id]}
    return {
        "How redundant is it?": {"kind": "dependence", **inputs},
        "Nearest neighbours": {"kind": "neighbors", **inputs},
        "Compare its layers": {"kind": "compare", **inputs},
    }


def maps_of_class(job: Job, kinds: Mapping[str, KindInfo], name: str) -> dict[str, Any]:
    return {**_same_inputs(job, kinds["gradcam"]), "classes": [name]}


def neighbors_of_any_class(job: Job, kinds: Mapping[str, KindInfo]) -> dict[str, Any]:
    """Every sample is a query, since a small class may have none that is held out."""
    return {**_same_inputs(job, kinds["neighbors"]), "queries": "all"}


def _same_inputs(job: Job, kind: KindInfo) -> dict[str, Any]:
    fields = kind.json_schema["properties"]
    spec = {name: job.spec[name] for name in _CARRIED_OVER if name in job.spec and name in fields}
    if kind.name == "gradcam":
        spec["models"] = _richer_first(job)
        spec["samples"] = min(spec["samples"] or _MOST_REFERENCES, _MOST_REFERENCES)
    return {"kind": kind.name, **spec}


def _richer_first(job: Job) -> list[str]:
    """Maps show the first model given the second. The weaker given the stronger leaves only noise."""
    summary, pair = job.summary or {}, job.spec["models"][:2]
    return pair[::-1] if (summary.get("y_given_x") or 0) > (summary.get("x_given_y") or 0) else pair
