"""A job of the service as one HTML file that needs no server and no network."""

from contextlib import suppress
from functools import cache
from typing import Any

from dcorlab.client import ApiError, Client, naming
from dcorlab.results import Result, page
from dcorlab.results.types import attach_files
from dcorlab.results.wording import duration
from dcorlab.service.schemas import Job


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

    def read(path: str) -> bytes:
        content = client.artifact(job, path)
        return naming.in_json(content, job.model_names) if path.endswith(".json") else content

    results = naming.in_results(client.results(job), job.model_names)
    attach_files(results, read)
    return results


def build_report(client: Client, job: Job | str) -> str:
    """The results and settings of a job that has succeeded."""
    job = client.job(job)
    results = named_results(client, job)
    are_sounds = any(result.type == "neighbors" and result.modality == "sound" for result in results.values())

    @cache
    def sample(name: str) -> str | None:
        # The dataset may have been deleted for good; the sample's id then stands in for it.
        with suppress(ApiError):
            if are_sounds:
                return page.inline(client.job_sound(job, name), "sound.wav")
            return page.inline(client.job_thumbnail(job, name), "thumbnail.jpg")
        return None

    settings = {"spec": job.spec, "provenance": job.provenance}
    return page.render_page(job.title, results, facts=job_details(job), settings=settings, sample=sample)
