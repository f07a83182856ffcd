"""Jobs, trained models and metrics under names that people know them by, in place of ids and keys."""

import json
import re
from collections.abc import Mapping
from typing import Any

from dcorlab.client import Client
from dcorlab.results import RESULTS, Curves, Result, Series, wording

_ARTIFACT_FIELDS = ("path", "plain", "index", "distances")


def of_trained_models(client: Client) -> dict[str, str]:
    """A distinct name for each job whose id names a model, newest first."""
    return {model.id: model.title for model in client.models().trained}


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
        if not re.fullmatch(r"[a-z]+(_[a-z]+)+", series.panel):
            return series
        name = "this run" if series.name == series.panel else series.name
        return series.model_copy(update={"name": name, "panel": wording.figure_label([series.panel])})

    return curves.model_copy(update={"series": [spelled(series) for series in curves.series]})
