"""`dcorlab up`, `serve`, `worker` and `prune`."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from dcorlab.cli.options import Home

DataRoots = Annotated[
    list[Path] | None,
    typer.Option(
        "--data-root",
        metavar="DIR",
        exists=True,
        file_okay=False,
        help="Folders under it may be datasets. Repeatable.",
    ),
]
Address = Annotated[
    str, typer.Option(help="The address to listen on. Any that other machines reach needs DCORLAB_TOKEN.")
]
Port = Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")]
Dashboard = Annotated[bool, typer.Option(help="Serve the dashboard at /ui.")]
JobMemory = Annotated[
    str | None,
    typer.Option(metavar="SIZE", help="The most memory for a job, such as 16GB.", show_default="90% of all"),
]


class Work(StrEnum):
    analysis = "analysis"
    training = "training"


def up(
    port: Port = 8000,
    host: Address = "127.0.0.1",
    home: Home = None,
    data_roots: DataRoots = None,
    analysis_worker: Annotated[
        bool, typer.Option("--analysis-worker", help="Add a CPU worker that analyses and never trains.")
    ] = False,
    dashboard: Dashboard = True,
    job_memory: JobMemory = None,
) -> None:
    """Start the API, the dashboard and a worker for each GPU. Ctrl-C stops them all."""
    from dcorlab.cli.launcher import launch

    _export(home, data_roots, job_memory)
    launch(host, port, dashboard=dashboard, analysis_worker=analysis_worker)


def serve(
    port: Port = 8000,
    host: Address = "127.0.0.1",
    home: Home = None,
    data_roots: DataRoots = None,
    dashboard: Dashboard = True,
) -> None:
    """Start the API and the dashboard alone."""
    _export(home, data_roots)
    _become("dcorlab_server", f"--host={host}", f"--port={port}", *([] if dashboard else ["--no-dashboard"]))


def worker(
    gpus: Annotated[
        str | None, typer.Option(help="Numbers such as 0,1, or all, or none.", show_default="the first GPU")
    ] = None,
    only: Annotated[Work | None, typer.Option(help="Take only jobs of this sort.")] = None,
    home: Home = None,
    job_memory: JobMemory = None,
    check: Annotated[
        bool, typer.Option("--check", help="Start none; exit 0 if a worker on this host is alive.")
    ] = False,
) -> None:
    """Start one worker alone. It runs one job at a time."""
    _export(home, None, job_memory)
    if check:
        _check_worker()
    _become("dcorlab_worker", *([f"--gpus={gpus}"] if gpus else []), *([f"--only={only}"] if only else []))


def prune(
    older_than: Annotated[
        float, typer.Option(metavar="DAYS", min=0, help="Keep what was used or deleted more recently.")
    ] = 7,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say how much would go.")] = False,
    home: Home = None,
) -> None:
    """Free disk space: remove this machine's unused caches, the old trash, and what killed processes left."""
    from dcorlab.cli.display import size
    from dcorlab.service.processes import open_store, read_settings
    from dcorlab.service.store import disk

    _export(home, None)
    store = open_store(read_settings())
    freed = disk.prune(store, older_than, dry_run=dry_run)
    print(f"{'Would free' if dry_run else 'Freed'} {size(freed)} in {store.settings.home}.")
    print(", ".join(f"{name} {size(count)}" for name, count in disk.disk_use(store)))


def _check_worker() -> NoReturn:
    from socket import gethostname

    from dcorlab.base.errors import InputError
    from dcorlab.service.processes import open_store, read_settings
    from dcorlab.service.store import workers

    known = workers.describe(open_store(read_settings()))
    if not (here := [each for each in known if each.alive and each.host == gethostname()]):
        raise InputError("No worker on this host has a recent heartbeat.")
    if not any(each.takes for each in here):
        raise InputError(f"The worker cannot use its GPU. {here[0].gpu_problem}")
    raise typer.Exit


def _export(home: Path | None, data_roots: list[Path] | None, job_memory: str | None = None) -> None:
    """Options travel to the services' processes as the settings they stand for."""
    if home:
        os.environ["DCORLAB_HOME"] = str(home.expanduser().resolve())
    if job_memory:
        os.environ["DCORLAB_JOB_MEMORY"] = job_memory
    if data_roots:
        roots = [os.environ.get("DCORLAB_DATA_ROOTS"), *(str(root.resolve()) for root in data_roots)]
        os.environ["DCORLAB_DATA_ROOTS"] = os.pathsep.join(filter(None, roots))


def _become(module: str, *arguments: str) -> NoReturn:
    from dcorlab.service.processes import module_command

    command = module_command(module, *arguments)
    os.execv(command[0], command)
