"""`dcorlab submit`, `dcorlab jobs` and `dcorlab status`."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dcorlab.cli.options import AsJson, Force, JobId, SpecFile, Url, connect, exit_with_outcome

if TYPE_CHECKING:
    from dcorlab.client import Client
    from dcorlab.service.schemas import Job

app = typer.Typer(help="List, inspect and control jobs.", no_args_is_help=True)

JobIds = Annotated[list[str], typer.Argument(metavar="ID...")]


def submit(
    spec: SpecFile,
    wait: Annotated[bool, typer.Option(help="Follow the job to its end, or only print its id.")] = True,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Submit a job or a sweep and follow it. Exits 1 if one fails, and 3 for a diff's unmet requirement."""
    from dcorlab.cli.display import notes, print_json
    from dcorlab.specs.files import read_spec

    client = connect(url)
    jobs = client.group(client.submit(read_spec(spec)))
    if wait:
        notes.print(
            f"Submitted {', '.join(job.id for job in jobs)}. Ctrl-C stops the watching, not the work."
        )
        _follow(client, jobs, as_json)
    elif as_json:
        print_json(jobs[0] if len(jobs) == 1 else jobs)
    else:
        print(*(job.id for job in jobs), sep="\n")


@app.command("list")
def list_jobs(
    search: Annotated[str | None, typer.Argument(help="Words in the id, name, tags or inputs.")] = None,
    state: Annotated[
        list[str] | None, typer.Option(help="queued, running, succeeded, failed or cancelled.")
    ] = None,
    kind: Annotated[list[str] | None, typer.Option(help="Such as compare or train. Repeatable.")] = None,
    tag: Annotated[str | None, typer.Option(help="Only jobs with this tag.")] = None,
    group: Annotated[str | None, typer.Option(help="Only the jobs of the sweep with this id.")] = None,
    limit: Annotated[int, typer.Option(help="The most jobs to list.")] = 20,
    offset: Annotated[int, typer.Option(help="Skip this many of the newest.")] = 0,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """List jobs, newest first."""
    from dcorlab.cli.display import notes, print_json, print_table
    from dcorlab.service.titles import subject

    filters: dict[str, Any] = {"search": search, "state": state, "kind": kind, "tag": tag, "group": group}
    page = connect(url).jobs(**filters, limit=limit, offset=offset)
    if as_json:
        print_json(page.jobs)
        return
    rows = [
        (
            job.id,
            job.kind,
            " ".join(
                [
                    subject(job.spec, job.variant, job.model_names).removeprefix(f"{job.kind}: "),
                    *_variant(job),
                ]
            ),
            job.state,
            f"{job.progress:.0%}",
            f"{job.created_at.astimezone():%b %d %H:%M}",
        )
        for job in page.jobs
    ]
    print_table(["id", "kind", "name", "state", "done", "submitted"], rows)
    notes.print(f"{len(rows)} of {page.total} jobs")
    if group and len(rows) == page.total:
        _print_over_seeds(page.jobs)


@app.command()
def show(job_id: JobId, url: Url = None, as_json: AsJson = False) -> None:
    """Show a job's state, spec and summary."""
    from dcorlab.cli.display import print_fields, print_json

    job = connect(url).job(job_id)
    if as_json:
        print_json(job)
    else:
        print_fields(
            {name: value for name, value in job.model_dump().items() if value not in (None, "", [], {})}
        )


@app.command()
def sweep(job_id: JobId, url: Url = None, as_json: AsJson = False) -> None:
    """Show all the jobs of this job's sweep, and their figures as means over the seeds."""
    from dcorlab.cli.display import print_json, print_table
    from dcorlab.results import seeds

    jobs = connect(url).group(job_id)
    if as_json:
        print_json({"jobs": jobs, "seeds": seeds.summarize([job.as_run() for job in jobs])})
    else:
        print_table(["id", "state", "settings"], [(job.id, job.state, _variant(job)) for job in jobs])
        if deleted := (jobs[0].group_size or 1) - len(jobs):
            print(f"Deleted, and left out of the means: {deleted} of {jobs[0].group_size} runs.")
        _print_over_seeds(jobs)


@app.command()
def logs(
    job_id: JobId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the job ends.")] = False,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Print a job's log."""
    client, after = connect(url), 0
    while True:
        done = not follow or client.job(job_id).done  # read first, so that the last lines are not missed
        while lines := client.logs(job_id, after=after):
            after = lines[-1].number
            for line in lines:
                plain = f"{line.time.astimezone():%Y-%m-%d %H:%M:%S} {line.level:7} {line.text}"
                print(line.model_dump_json() if as_json else plain, flush=True)
        if done:
            return
        time.sleep(1)


@app.command("wait")
def wait_for(job_ids: JobIds, url: Url = None, as_json: AsJson = False) -> None:
    """Follow jobs to their end. Exits as `dcorlab submit` does."""
    client = connect(url)
    _follow(client, [client.job(job_id) for job_id in job_ids], as_json)


@app.command()
def cancel(job_ids: JobIds, url: Url = None, as_json: AsJson = False) -> None:
    """Stop jobs. They keep their checkpoints."""
    client = connect(url)
    _print_states([client.cancel(job_id) for job_id in job_ids], as_json)


@app.command()
def resume(job_ids: JobIds, url: Url = None, as_json: AsJson = False) -> None:
    """Queue failed or cancelled jobs again, from their last checkpoints."""
    client = connect(url)
    _print_states([client.resume(job_id) for job_id in job_ids], as_json)


@app.command()
def download(
    job_id: JobId,
    paths: Annotated[list[str] | None, typer.Argument(help="Files to fetch; by default, all.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where they go.", show_default="the job's id")
    ] = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Download a job's results and other files. No file of your own is overwritten."""
    from dcorlab.base.errors import InputError
    from dcorlab.cli.display import print_json, progress_bar

    client, folder = connect(url), out or Path(job_id)
    if not paths and not client.artifacts(job_id):
        raise InputError(f"Job {job_id} has no files: its state is {client.job(job_id).state}.")
    with progress_bar() as update:
        saved = client.download(job_id, folder, paths or (), update)
    if as_json:
        print_json(saved)
    else:
        print(f"Saved {len(saved)} {'file' if len(saved) == 1 else 'files'} in {folder}")


@app.command()
def delete(job_ids: JobIds, force: Force = False, url: Url = None, as_json: AsJson = False) -> None:
    """Move jobs to the trash. `dcorlab deleted restore` brings one back."""
    from dcorlab.cli.display import print_json

    client = connect(url)
    for job_id in job_ids:
        client.delete(job_id, force=force)
        if not as_json:
            print(job_id, "deleted")
    if as_json:
        print_json({"deleted": job_ids})


def status(url: Url = None, as_json: AsJson = False) -> None:
    """Show the workers and the disk in use."""
    from dcorlab.cli.display import console, print_json, print_table, size

    client = connect(url)
    health, workers, disk = client.health(), client.workers(), client.disk_use()
    if as_json:
        print_json({"health": health, "workers": workers, "disk": disk})
        return
    console.print(f"dcorlab {health.version} is ready at {client.url}")
    rows = [
        (
            worker.id,
            worker.device,
            worker.takes,
            f"{size(worker.memory_used)} of {size(worker.memory_total)}",
            (worker.job_id or "idle") if worker.alive else "silent",
        )
        for worker in workers
    ]
    print_table(["worker", "device", "takes", "memory", "job"], rows)
    for worker in workers:
        if worker.alive and worker.gpu_problem:
            console.print(f"Worker {worker.id} cannot use its GPU. {worker.gpu_problem}")
    console.print("Disk: " + ", ".join(f"{name} {size(count)}" for name, count in disk))


def _follow(client: "Client", jobs: Sequence["Job"], as_json: bool) -> None:
    from dcorlab.cli.display import console, notes, print_json, progress_bar
    from dcorlab.client import naming
    from dcorlab.results import plain_text

    ended: list[Job] = []
    with progress_bar() as update:

        def show_progress(job: "Job") -> None:
            place = f"Job {len(ended) + 1} of {len(jobs)}: " if len(jobs) > 1 else ""
            update((len(ended) + job.progress) / len(jobs), place + (job.waiting or job.message))

        for job in jobs:
            ended.append(client.wait(job, on_update=show_progress))
    if as_json:
        print_json(ended[0] if len(ended) == 1 else ended)
    for job in ended:
        if not as_json:
            console.print(job.id, job.state, *_variant(job))
            if job.state == "succeeded":
                results = naming.in_results(client.results(job), job.model_names)
                print(plain_text.answer(results), end="\n\n" if len(ended) > 1 else "\n")
        if job.error:
            notes.print(f"Error: {job.error}")
    if not as_json and ended[0].group and all(job.group == ended[0].group for job in ended):
        _print_over_seeds(ended)
    all_succeeded = all(job.state == "succeeded" for job in ended)
    exit_with_outcome([job.summary or {} for job in ended], all_succeeded=all_succeeded)


def _variant(job: "Job") -> list[str]:
    return [f"{name}={value}" for name, value in job.variant.items()]


def _print_over_seeds(jobs: Sequence["Job"]) -> None:
    from dcorlab.cli.display import print_over_seeds
    from dcorlab.results import seeds

    print_over_seeds(seeds.summarize([job.as_run() for job in jobs]))


def _print_states(jobs: Sequence["Job"], as_json: bool) -> None:
    from dcorlab.cli.display import print_json

    if as_json:
        print_json(jobs[0] if len(jobs) == 1 else jobs)
    else:
        print(*(f"{job.id} {job.state}" for job in jobs), sep="\n")
