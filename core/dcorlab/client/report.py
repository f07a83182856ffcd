"""A job of the service as one HTML file that needs no server and no network."""

from contextlib import suppress
from functools import cache, partial

from dcorlab.client import ApiError, Client
from dcorlab.results import page
from dcorlab.results.types import attach_files
from dcorlab.service.schemas import Job


def job_title(job: Job) -> str:
    """The user's name for the job, or else its inputs."""
    if job.name:
        return job.name
    if preset := job.spec.get("preset"):
        return f"{job.kind}: {preset}"
    models = ", ".join(job.spec.get("models") or [job.spec.get("model") or ""])
    return f"{job.kind}: {' on '.join(filter(None, [models, job.spec.get('dataset')]))}"


def build_report(client: Client, job: Job | str) -> str:
    """The results and settings of a job that has succeeded."""

    @cache
    def thumbnail(dataset: str, sample: str) -> str | None:
        # The dataset may have been deleted since; the sample's id then stands in for its picture.
        with suppress(ApiError):
            return page.inline(client.thumbnail(dataset, sample), "thumbnail.jpg")
        return None

    job = client.job(job)
    results = client.results(job)
    attach_files(results, partial(client.artifact, job))
    settings = {"spec": job.spec, "provenance": job.provenance}
    return page.render_page(
        job_title(job), results.values(), facts={"id": job.id}, settings=settings, sample=thumbnail
    )
