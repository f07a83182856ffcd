"""A job's files: those of the attempt that succeeded or, until there is one, its checkpoints."""

from pathlib import Path

from sqlalchemy import select

from dcorlab.base.errors import InputError
from dcorlab.service import titles
from dcorlab.service.schemas import Artifact, TrainedModel
from dcorlab.service.store import Store, parts, uses
from dcorlab.service.store.errors import NotFoundError
from dcorlab.service.store.jobs import LISTED, find_row
from dcorlab.service.store.tables import checkpoints, jobs
from dcorlab.specs.base import COMPONENTS, ENCODER


def attempt_folder(job_id: str, attempt: int) -> str:
    return f"jobs/{job_id}/{attempt}"


def checkpoint_keys(store: Store, job_id: str) -> dict[str, str]:
    with store.database.read() as connection:
        rows = connection.execute(select(checkpoints).where(checkpoints.c.job_id == job_id))
        return {row.name: row.key for row in rows}


def list_artifacts(store: Store, job_id: str) -> list[Artifact]:
    if folder := _published_folder(store, job_id):
        return [Artifact(path=path, size=size) for path, size in store.files.sizes(folder).items()]
    sizes = {name: store.files.size(key) for name, key in checkpoint_keys(store, job_id).items()}
    return [
        Artifact(path=f"checkpoints/{name}", size=size) for name, size in sizes.items() if size is not None
    ]


def find_artifact(store: Store, job_id: str, path: str) -> tuple[str, int]:
    """The artifact's key in `Files`, and its size."""
    if folder := _published_folder(store, job_id):
        key: str | None = f"{folder}/{path}"
    else:
        key = {f"checkpoints/{name}": key for name, key in checkpoint_keys(store, job_id).items()}.get(path)
    if key is None or (size := store.files.size(key)) is None:
        raise NotFoundError(f"Job {job_id} has no artifact {path[:200]!r}.")
    return key, size


def model_file(kind: str) -> str:
    return COMPONENTS if kind == "components" else ENCODER


def model_key(store: Store, job_id: str) -> str:
    """Where the model that a job trained is stored."""
    with store.database.read() as connection:
        row = find_row(connection, job_id)
        if not row.has_encoder:
            job = f"Job {job_id} ({uses.job_titles(connection, [row])[job_id]})"
            if row.state != "succeeded":
                raise InputError(f"{job} has no model to use: its state is {row.state}.")
            raise InputError(f"{job} trained no encoder to use as a model.")
    return f"{attempt_folder(job_id, row.attempt)}/artifacts/{model_file(row.kind)}"


def find_model(store: Store, job_id: str) -> Path:
    return store.files.local(model_key(store, job_id))


def find_parts(store: Store, job_id: str) -> list[Path | str]:
    """For each of the job's parts, its artifacts on this machine, or else why it failed."""
    with store.database.read() as connection:
        rows = parts.of(connection, job_id)
    return [
        store.files.local(f"{attempt_folder(row.id, row.attempt)}/artifacts")
        if row.state == "succeeded"
        else row.error or "It was cancelled."
        for row in rows
    ]


def trained_models(store: Store) -> list[TrainedModel]:
    """The newest jobs that left a model."""
    query = select(jobs.c.id, jobs.c.kind, jobs.c.spec, jobs.c.variant).where(jobs.c.has_encoder, LISTED)
    with store.database.read() as connection:
        rows = connection.execute(query.order_by(jobs.c.number.desc()).limit(500)).all()
        titled = titles.distinct(uses.model_titles(connection, rows))
    return [
        TrainedModel(id=row.id, kind=row.kind, name=row.spec["name"], title=titled[row.id]) for row in rows
    ]


def remove_leftovers(store: Store, job_id: str) -> None:
    """Delete the job's files that no row points at and no attempt can still publish or need."""
    # Listed before the rows are read: a file that appears later may belong to a newer attempt.
    keys = [f"jobs/{job_id}/{path}" for path in store.files.sizes(f"jobs/{job_id}")]
    with store.database.read() as connection:
        row = connection.execute(select(jobs.c.state, jobs.c.attempt).where(jobs.c.id == job_id)).first()
        spent = parts.of(connection, job_id) if row and row.state == "succeeded" else []
    if row is None:
        store.files.delete(f"jobs/{job_id}")
        return
    for part in spent:
        store.files.delete(f"jobs/{part.id}")
    latest = attempt_folder(job_id, row.attempt)
    kept_under = {"running": (f"{latest}/",), "succeeded": (f"{latest}/artifacts/",)}.get(row.state, ())
    kept = set(checkpoint_keys(store, job_id).values())
    for key in keys:
        if key not in kept and not key.startswith(kept_under):
            store.files.delete(key)


def _published_folder(store: Store, job_id: str) -> str | None:
    with store.database.read() as connection:
        row = find_row(connection, job_id)
    return f"{attempt_folder(job_id, row.attempt)}/artifacts" if row.state == "succeeded" else None
