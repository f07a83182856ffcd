"""Delete jobs and inputs, restore them, and purge them. Only purging touches their files."""

from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy import Connection, Row, delete, insert, select, update

from dcorlab.data.catalogue import BUILT_IN
from dcorlab.service.schemas import Deleted
from dcorlab.service.store import Store, inputs, jobs, parts, tables, uses
from dcorlab.service.store.database import Now
from dcorlab.service.store.errors import ConflictError, NotFoundError
from dcorlab.service.store.inputs import Input, InputType

_jobs, _inputs = tables.jobs, tables.deleted_inputs


def delete_job(store: Store, job_id: str, *, force: bool = False) -> None:
    """A queued job is cancelled as well."""
    with store.database.write() as connection:
        if (row := jobs.lock_row(connection, job_id)).shown_state == "running":
            raise ConflictError(f"Job {job_id} is running. Cancel it first.")
        if not force:
            _refuse_if_needed(connection, row)
        jobs.stop(connection, job_id)
        deleted = update(_jobs).where(jobs.with_parts(job_id))
        connection.execute(deleted.values(deleted_at=Now(), idempotency_key=None))


def delete_input(store: Store, type: InputType, name: str, *, force: bool = False) -> None:
    """The name is free again at once."""
    if type == "dataset" and name in BUILT_IN:
        raise ConflictError(f"{name} is built in, and cannot be deleted.")
    entry = inputs.get(store, type, name)
    with store.database.write() as connection:
        if connection.execute(delete(tables.inputs).filter_by(id=entry.id)).rowcount == 0:
            raise NotFoundError(f"{name!r} is deleted already.")
        if not force:
            uses.refuse_if_needed(connection, entry.id, entry.name)
        connection.execute(insert(_inputs).values(deleted_at=Now(), **vars(entry)))


def listing(store: Store, older_than_seconds: float = 0) -> list[Deleted]:
    """What was deleted that long ago, or is half purged, the latest first."""
    with store.database.read() as connection:
        queries = {_jobs: select(_jobs).where(_jobs.c.parent.is_(None)), _inputs: select(_inputs)}
        rows = [
            row
            for table, query in queries.items()
            for row in connection.execute(
                query.where((table.c.deleted_at <= Now() - older_than_seconds) | table.c.is_purging)
            )
        ]
        return sorted(_describe(connection, rows), key=lambda entry: entry.deleted_at, reverse=True)


def restore(store: Store, deleted_id: str, name: str | None = None) -> Deleted:
    """`name` is for an input whose own has been taken since."""
    with store.database.read() as connection:
        (found,) = _describe(connection, [_find(connection, deleted_id)])
    if found.type != "job":
        found.name = found.title = inputs.normal_name(name or found.title)
        inputs.check_name(store, found.type, found.title)
    with store.database.write() as connection:
        if (row := _find(connection, deleted_id)).is_purging:
            raise ConflictError(f"{found.title!r} was deleted for good, and some of its files may be gone.")
        if found.type == "job":
            connection.execute(update(_jobs).where(jobs.with_parts(deleted_id)).values(deleted_at=None))
        else:
            inputs.insert(store, connection, replace(Input.from_row(row), name=found.title))
            connection.execute(delete(_inputs).where(_inputs.c.id == deleted_id))
    return found


def size(store: Store, deleted_id: str) -> int:
    """The bytes that purging would free in `Files`."""
    with store.database.read() as connection:
        folders = _folders(connection, _find(connection, deleted_id))
    return sum(sum(store.files.sizes(folder).values()) for folder in folders)


def purge(store: Store, deleted_id: str, *, force: bool = False) -> None:
    """Remove something deleted for good. A registered folder's files are never touched.

    `force` cancels the jobs that need it. It stays listed until its files are gone, for another try.
    """
    with store.database.write() as connection:
        row = _find(connection, deleted_id)
        if not force and not row.is_purging:
            _refuse_if_needed(connection, row)
        for job in uses.dependants(connection, deleted_id):
            jobs.stop(connection, job.id)
        folders = _folders(connection, row)
        for table in (_jobs, _inputs):
            connection.execute(update(table).where(table.c.id == deleted_id).values(is_purging=True))
    for folder in folders:
        store.files.delete(folder)
    if not jobs.is_job_id(deleted_id):
        inputs.discard_files(store, Input.from_row(row))
    with store.database.write() as connection:
        connection.execute(delete(_jobs).where(jobs.with_parts(deleted_id)))
        connection.execute(delete(_inputs).where(_inputs.c.id == deleted_id))


def is_needed(store: Store, deleted_id: str) -> bool:
    with store.database.read() as connection:
        return not _find(connection, deleted_id).is_purging and bool(
            uses.dependants(connection, deleted_id, 1)
        )


def _refuse_if_needed(connection: Connection, row: Row) -> None:
    name = uses.model_titles(connection, [row])[row.id] if jobs.is_job_id(row.id) else row.name
    uses.refuse_if_needed(connection, row.id, name)


def _find(connection: Connection, deleted_id: str) -> Row:
    if jobs.is_job_id(deleted_id):
        query = select(_jobs).where(_jobs.c.id == deleted_id, _jobs.c.deleted_at.is_not(None))
        query = query.where(_jobs.c.parent.is_(None))
    else:
        query = select(_inputs).where(_inputs.c.id == deleted_id)
    if row := connection.execute(query.with_for_update()).first():
        return row
    raise NotFoundError(f"Nothing deleted has the id {deleted_id[:50]!r}. It may be restored, or pruned.")


def _folders(connection: Connection, row: Row) -> list[str]:
    if jobs.is_job_id(row.id):
        return [f"jobs/{each.id}" for each in (row, *parts.of(connection, row.id))]
    return [row.key.rpartition("/")[0]] if row.key else []


def _describe(connection: Connection, rows: Sequence[Row]) -> list[Deleted]:
    titled = uses.job_titles(connection, [row for row in rows if jobs.is_job_id(row.id)])
    return [
        Deleted(**row._asdict(), type="job", name=row.spec["name"], title=titled[row.id])
        if row.id in titled
        else Deleted(**row._asdict(), title=row.name)
        for row in rows
    ]
