"""A job in a few words."""

from collections.abc import Sequence
from datetime import UTC, datetime
from html import escape
from pathlib import PurePosixPath
from urllib.parse import urlencode

from dcorlab.results import export
from dcorlab.results.wording import duration
from dcorlab.service.schemas import Job
from dcorlab_dashboard import api, navigation


def status(job: Job) -> str:
    """What the job is doing, or why it is not."""
    if job.state == "running":
        seconds = job.seconds_left or 0
        left = f"about {duration(seconds)} left" if seconds >= 1 else ""
        return " · ".join(filter(None, [f"{int(100 * job.progress)}%", job.message or "Starting", left]))
    return (job.waiting if job.state == "queued" else job.error) or ""


def table(jobs: Sequence[Job], tickable: bool = False) -> str:
    """Jobs as HTML, with links to their pages."""
    head = "<th></th>" * tickable + '<th>Job</th><th>State</th><th class="submitted">Submitted</th>'
    return f'<table class="jobs"><tr>{head}</tr>{"".join(_row(job, tickable) for job in jobs)}</table>'


def links(jobs: Sequence[Job], labels: Sequence[str]) -> str:
    pairs = zip(jobs, labels, strict=True)
    return "".join(f"<span>{navigation.link(label, 'job', id=job.id)}</span>" for job, label in pairs)


def download(text: str, job_id: str, title: str, path: str) -> str:
    """A link that saves one of a job's files under the job's title."""
    address = f"{api.artifact_url(job_id, path)}?{urlencode({'filename': saved_as(title, path)})}"
    return f'<a href="{escape(address)}" download>{escape(text)}</a>'


def saved_as(title: str, path: str) -> str:
    file = PurePosixPath(path)
    return export.file_name(title, str(file.with_suffix("")), file.suffix)


def ago(moment: datetime) -> str:
    seconds = max(0, (datetime.now(UTC) - moment).total_seconds())
    if seconds < 60:
        return "just now"
    return (
        f"{duration(seconds // 60 * 60).removesuffix(' 0 s')} ago"
        if seconds < 86_400
        else f"{moment:%Y-%m-%d}"
    )


def _row(job: Job, tickable: bool) -> str:
    box = f'<td><input type="checkbox" data-select="{job.id}" aria-label="Select {job.id}"></td>' * tickable
    about = escape(" · ".join([job.kind, job.id, f"seed {job.spec.get('seed')}", *job.tags]))
    sweep = f" · {navigation.link('its sweep', 'runs', group=job.group)}" if job.group else ""
    bar = f' <progress value="{job.progress:.3f}"></progress>' if job.state == "running" else ""
    return (
        f'<tr data-job="{job.id}">{box}<td>{navigation.link(job.title, "job", id=job.id)}'
        f'<p class="note">{about}{sweep}</p></td>'
        f'<td><span class="state {job.state}">{job.state}</span>{bar}'
        f'<p class="note">{escape(status(job)[:120])}</p></td><td class="submitted">'
        f'<time title="{job.created_at:%Y-%m-%d %H:%M:%S %Z}">{ago(job.created_at)}</time></td></tr>'
    )
