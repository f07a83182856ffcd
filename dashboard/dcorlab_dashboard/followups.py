"""The questions that a finished job leads to, as specs ready to submit."""

from typing import Any

from dcorlab.service.schemas import Job

Specs = dict[str, dict[str, Any]]

_MOST_REFERENCES = 512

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


def of_job(job: Job, is_model: bool) -> Specs:
    """Button text to spec. `is_model` says that the job's id names a model that it trained."""
    if not is_model:
        return {_ASKS[kind]: _same_inputs(job, kind) for kind in _NEXT.get(job.kind, ())}
    inputs = {"dataset": job.spec["dataset"], "models": [job.id]}
    return {
        "How redundant is it?": {"kind": "dependence", **inputs},
        "Nearest neighbours": {"kind": "neighbors", **inputs},
        "Compare its layers": {"kind": "compare", **inputs},
    }


def of_class(job: Job, name: str) -> Specs:
    return {
        "Its maps": {**_same_inputs(job, "gradcam"), "classes": [name]},
        "Its neighbours": _same_inputs(job, "neighbors"),
    }


def _same_inputs(job: Job, kind: str) -> dict[str, Any]:
    """The same models on the same sample, so that their cached features serve again."""
    spec = {name: job.spec[name] for name in ("dataset", "models", "samples", "seed")}
    if kind == "gradcam":
        spec["models"] = spec["models"][:2]
        spec["samples"] = min(spec["samples"] or _MOST_REFERENCES, _MOST_REFERENCES)
    if {kind, job.kind} <= {"gradcam", "information"}:
        spec.update(label=job.spec["label"], targets=job.spec["targets"])
    return {"kind": kind, **spec}
