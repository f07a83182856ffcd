"""A job of the service as one HTML file that needs no server and no network."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from dcorlab.client import ApiError, Client, naming
from dcorlab.results import Result, page
from dcorlab.results.types import attach_files
from dcorlab.results.wording import duration
from dcorlab.service.schemas import Job


def job_title(job: Job) -> str:
    """The user's name for the job, or else its inputs."""
    return naming.title(job, {})


def job_details(job: Job) -> dict[str, Any]:
    given = {
        "state": job.state,
        "id": job.id,
        "dataset": job.spec.get("dataset"),
        "seed": job.spec.get("seed"),
        "device": (job.provenance or {}).get("device"),
        "took": duration(job.seconds) if job.done and job.seconds is not None else None,
        "attempts": job.attempt if job.attempt > 1 else None,
        "tags": job.tags or None,
    }
    return {name: value for name, value in given.items() if value is not None}


def named_results(client: Client, job: Job | str) -> dict[str, Result]:
    """A job's results as the dashboard shows them: models trained here go by their names, not their ids."""
    job = client.job(job)
    return results_with_names(client, job.id, naming.used_by(job, naming.of_trained_models(client)))


def results_with_names(client: Client, job_id: str, named: Mapping[str, str]) -> dict[str, Result]:
    def read(path: str) -> bytes:
        content = client.artifact(job_id, path)
        return naming.in_json(content, named) if path.endswith(".json") else content

    results = naming.in_results(client.results(job_id), named)
    attach_files(results, read)
    return results


def build_report(client: Client, job: Job | str) -> str:
    """The results and settings of a job that has succeeded."""
    job = client.job(job)
    named = naming.used_by(job, naming.of_trained_models(client))
    results = results_with_names(client, job.id, named)
    are_sounds = any(result.type == "neighbors" and result.modality == "sound" for result in results.values())

    @cache
    def sample(dataset: str, name: str) -> str | None:
        # The dataset may have been deleted since; the sample's id then stands in for it.
        with suppress(ApiError):
            if are_sounds:
                return page.inline(client.sample_sound(dataset, name), "sound.wav")
            return page.inline(client.thumbnail(dataset, name), "thumbnail.jpg")
        return None

    settings = {"spec": job.spec, "provenance": job.provenance}
    return page.render_page(
        naming.title(job, named), results, facts=job_details(job), settings=settings, sample=sample
    )
