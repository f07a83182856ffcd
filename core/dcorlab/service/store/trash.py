"""Delete jobs and inputs, restore them, and purge them. Only purging touches their files."""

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
        if jobs.lock_row(connection, job_id).shown_state == "running":
            raise ConflictError(f"Job {job_id} is running. Cancel it first.")
        if not force:
            uses.refuse_if_needed(connection, "job", job_id)
        jobs.stop(connection, job_id)
        deleted = update(_jobs).where(jobs.with_parts(job_id))
        connection.execute(deleted.values(deleted_at=Now(), idempotency_key=None))


def delete_input(store: Store, type: InputType, name: str, *, force: bool = False) -> None:
    """The name is free again at once."""
    if type == "dataset" and name in BUILT_IN:
        raise ConflictError(f"{name} is built in, and cannot be deleted.")
    entry = inputs.get(store, type, name)
    with store.database.write() as connection:
        if connection.execute(delete(tables.inputs).where(*entry.is_row)).rowcount == 0:
            raise NotFoundError(f"{name!r} is deleted already.")
        if not force:
            uses.refuse_if_needed(connection, type, entry.name)
        connection.execute(insert(_inputs).values(id=jobs.new_id("d"), deleted_at=Now(), **vars(entry)))


def listing(store: Store, older_than_seconds: float = 0) -> list[Deleted]:
    """What can be restored, the latest first."""
    with store.database.read() as connection:
        rows = [
            row
            for table, query in (
                (_jobs, select(_jobs).where(_jobs.c.parent.is_(None))),
                (_inputs, select(_inputs)),
            )
            for row in connection.execute(query.where(table.c.deleted_at <= Now() - older_than_seconds))
        ]
    return sorted(map(_describe, rows), key=lambda entry: entry.deleted_at, reverse=True)


def restore(store: Store, deleted_id: str, name: str | None = None) -> Deleted:
    """`name` is for an input whose own has been taken since."""
    with store.database.read() as connection:
        found = _describe(_find(connection, deleted_id))
    if found.type != "job":
        found.name = inputs.normal_name(name or found.name or "")
        inputs.check_name(store, found.type, found.name)
    with store.database.write() as connection:
        row = _find(connection, deleted_id)
        if found.type == "job":
            connection.execute(update(_jobs).where(jobs.with_parts(deleted_id)).values(deleted_at=None))
        else:
            inputs.insert(
                store, connection, Input(row.type, found.name or "", row.details, row.path, row.key)
            )
            connection.execute(delete(_inputs).where(_inputs.c.id == deleted_id))
    return found


def size(store: Store, deleted_id: str) -> int:
    """The bytes that purging would free in `Files`."""
    with store.database.read() as connection:
        folders = _folders(connection, _find(connection, deleted_id))
    return sum(sum(store.files.sizes(folder).values()) for folder in folders)


def purge(store: Store, deleted_id: str) -> None:
    """Remove something deleted for good. A registered folder's files are never touched."""
    with store.database.write() as connection:
        row = _find(connection, deleted_id)
        folders = _folders(connection, row)
        connection.execute(delete(_jobs).where(jobs.with_parts(deleted_id)))
        connection.execute(delete(_inputs).where(_inputs.c.id == deleted_id))
    for folder in folders:
        store.files.delete(folder)
    if not jobs.is_job_id(deleted_id):
        inputs.discard_files(store, Input(row.type, row.name, row.details, row.path, row.key))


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


def _describe(row: Row) -> Deleted:
    if jobs.is_job_id(row.id):
        return Deleted(**row._asdict(), type="job", name=row.spec["name"])
    return Deleted(**row._asdict())
