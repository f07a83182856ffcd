"""A job in a few words."""

from datetime import UTC, datetime
from html import escape
from typing import Any

from dcorlab.results.wording import duration
from dcorlab.service.schemas import Job


def title(job: Job) -> str:
    """The user's name for the job, or else its inputs."""
    if job.name:
        return job.name
    if preset := job.spec.get("preset"):
        return f"{job.kind}: {preset}"
    models = ", ".join(job.spec.get("models") or [job.spec.get("model") or ""])
    dataset = job.spec.get("dataset")
    return f"{job.kind}: {' on '.join(filter(None, [models, dataset]))}"


def details(job: Job) -> dict[str, Any]:
    ended = job.finished_at if job.done else None
    given = {
        "state": job.state,
        "id": job.id,
        "dataset": job.spec.get("dataset"),
        "seed": job.spec.get("seed"),
        "device": (job.provenance or {}).get("device"),
        "took": duration((ended - job.started_at).total_seconds()) if ended and job.started_at else None,
        "attempt": job.attempt if job.attempt > 1 else None,
        "tags": job.tags or None,
    }
    return {name: value for name, value in given.items() if value is not None}


def status(job: Job) -> str:
    """What the job is doing, or why it is not."""
    if job.state == "running":
        left = f"about {duration(job.seconds_left)} left" if job.seconds_left else ""
        return " · ".join(filter(None, [f"{job.progress:.0%}", job.message or "Starting", left]))
    return (job.waiting if job.state == "queued" else job.error) or ""


def table(jobs: list[Job], selected: list[str] | None = None) -> str:
    """Jobs as HTML, with links to their pages and, if `selected` is given, a box to tick for each."""
    head = "<th></th>" * (selected is not None) + "<th>Job</th><th>State</th><th>Submitted</th>"
    return f'<table class="jobs"><tr>{head}</tr>{"".join(_row(job, selected) for job in jobs)}</table>'


def ago(moment: datetime) -> str:
    seconds = max(0, (datetime.now(UTC) - moment).total_seconds())
    if seconds < 60:
        return "just now"
    return (
        f"{duration(seconds // 60 * 60).removesuffix(' 0 s')} ago"
        if seconds < 86_400
        else f"{moment:%Y-%m-%d}"
    )


def _row(job: Job, selected: list[str] | None) -> str:
    box = ""
    if selected is not None:
        ticked = " checked" * (job.id in selected)
        box = f'<td><input type="checkbox" data-select="{job.id}" aria-label="Select {job.id}"{ticked}></td>'
    about = " · ".join([job.kind, job.id, f"seed {job.spec.get('seed')}", *job.tags])
    bar = f' <progress value="{job.progress:.3f}"></progress>' if job.state == "running" else ""
    return (
        f'<tr>{box}<td><a href="/ui/job?id={job.id}" data-pick="{job.id}">{escape(title(job))}</a>'
        f'<p class="note">{escape(about)}</p></td>'
        f'<td><span class="state {job.state}">{job.state}</span>{bar}'
        f'<p class="note">{escape(status(job)[:120])}</p></td>'
        f'<td><time title="{job.created_at:%Y-%m-%d %H:%M:%S %Z}">{ago(job.created_at)}</time></td></tr>'
    )
