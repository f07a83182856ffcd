"""Jobs, trained models and metrics under names that people know them by, in place of ids and keys."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from dcorlab.client import Client
from dcorlab.results import RESULTS, Curves, Result, Series
from dcorlab.results.wording import cell, label
from dcorlab.service.schemas import Job
from dcorlab.specs.kinds import KINDS

_MOST_TRAINED = 500
_MOST_MODELS_IN_A_TITLE = 3
_ARTIFACT_FIELDS = ("path", "plain", "index", "distances")
_METRICS = {
    "reconstruction_error": "Error of the dependence networks",
    "mean_dcor_sq": "Mean R²",
    "mean_abs_pearson": "Mean absolute Pearson correlation",
    "embedding_norm": "Length of the embeddings",
    "task_loss": "Loss of the task",
    "learning_rate": "Learning rate",
}


def metric(name: str) -> str:
    return _METRICS.get(name) or label(name)


def title(job: Job, named: Mapping[str, str]) -> str:
    """The job's `subject`, and in a sweep what sets it apart."""
    return " · ".join(filter(None, [subject(job, named), settings(job.variant, named)]))


def subject(job: Job, named: Mapping[str, str]) -> str:
    """The user's name for the job, or else its inputs. `named` holds the names of trained models."""
    if job.name:
        return job.name
    spec = {name: value for name, value in job.spec.items() if name not in job.variant}
    if preset := spec.get("preset"):
        return f"{job.kind}: {preset}"
    if "preset" in job.variant:
        return job.kind
    models = [named.get(name, name) for name in spec.get("models") or [spec.get("model") or ""]]
    listed = ", ".join(models) if len(models) <= _MOST_MODELS_IN_A_TITLE else f"{len(models)} models"
    return f"{job.kind}: {' on '.join(filter(None, [listed, spec.get('dataset')]))}"


def settings(values: Mapping[str, Any], named: Mapping[str, str]) -> str:
    """Such as "margin 0.4, seed 1"."""
    names = sorted(values, key=lambda name: name == "seed")
    pairs = (f"{name.replace('_', ' ')} {setting(values[name], named)}" for name in names)
    return ", ".join(pair.removeprefix("preset ") for pair in pairs)


def setting(value: Any, named: Mapping[str, str]) -> str:
    if isinstance(value, list):
        return ", ".join(setting(each, named) for each in value)
    return repr(value) if isinstance(value, float) else named.get(cell(value), cell(value))


def of_trained_models(client: Client) -> dict[str, str]:
    """A distinct name for each job whose id names a model, newest first."""
    kinds = [kind.name for kind in KINDS.values() if kind.trains]
    jobs = client.jobs(kind=kinds, state="succeeded", limit=_MOST_TRAINED).jobs
    ids = {model.id for model in client.models().trained} if jobs else set()
    titles = {job.id: title(job, {}) for job in jobs if job.id in ids}
    titles = {
        job_id: text.removeprefix("train: ").removeprefix("train · ") for job_id, text in titles.items()
    }
    uses = Counter(titles.values())
    return {job_id: text if uses[text] == 1 else f"{text} ({job_id[:5]})" for job_id, text in titles.items()}


def used_by(job: Job, named: Mapping[str, str]) -> dict[str, str]:
    spec = json.dumps(job.spec)
    return {job_id: name for job_id, name in named.items() if job_id in spec}


def in_results(results: dict[str, Result], named: Mapping[str, str]) -> dict[str, Result]:
    """`results` with names wherever a reader would see a model's id or a metric's key."""
    results = {key: _in_words(each) if each.type == "curves" else each for key, each in results.items()}
    if not named:
        return results
    pattern = re.compile("|".join(named))

    def renamed(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: each if key in _ARTIFACT_FIELDS else renamed(each) for key, each in value.items()}
        if isinstance(value, list):
            return [renamed(each) for each in value]
        return pattern.sub(lambda found: named[found[0]], value) if isinstance(value, str) else value

    return RESULTS.validate_python({key: renamed(result.model_dump()) for key, result in results.items()})


def in_json(content: bytes, named: Mapping[str, str]) -> bytes:
    """The same for an artifact that refers to no other."""
    for job_id, name in named.items():
        content = content.replace(job_id.encode(), json.dumps(name)[1:-1].encode())
    return content


def _in_words(curves: Curves) -> Curves:
    def spelled(series: Series) -> Series:
        if series.panel not in _METRICS:
            return series
        name = "this run" if series.name == series.panel else series.name
        return series.model_copy(update={"name": name, "panel": _METRICS[series.panel]})

    return curves.model_copy(update={"series": [spelled(series) for series in curves.series]})
