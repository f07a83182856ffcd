"""What users do to jobs: submit, find, edit, cancel and resume."""

import hashlib
import json
import re
import secrets
import string
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, Connection, Row, delete, func, insert, select, update
from sqlalchemy.exc import IntegrityError

from dcorlab.service import titles
from dcorlab.service.schemas import STATES, Job, JobEdit, JobPage, State
from dcorlab.service.store import Store, parts, routing, uses, workers
from dcorlab.service.store.database import Now
from dcorlab.service.store.errors import ConflictError, NotFoundError
from dcorlab.service.store.tables import jobs, tags
from dcorlab.specs.base import Spec
from dcorlab.specs.sweep import differences

# What a job's row holds on entering the queue, for the first time or again.
QUEUED: dict[str, Any] = {
    "state": "queued",
    "queued_at": Now(),
    "published_at": None,
    "message": "",
    "expected_end": None,
}
LISTED = jobs.c.deleted_at.is_(None) & jobs.c.parent.is_(None)
_STOPPED = ("failed", "cancelled")
_ROWS = select(jobs, parts.SHOWN_STATE.label("shown_state"))


class JobFilter(BaseModel):
    search: str = Field("", max_length=200, description="Words in the id, kind, name, tags or inputs.")
    state: list[State] = Field([], max_length=20)
    kind: list[str] = Field([], max_length=50)
    tag: str | None = Field(None, max_length=200)
    group: str | None = Field(None, max_length=200)
    limit: int = Field(50, ge=1, le=500)
    offset: int = Field(0, ge=0, le=10**9)


def is_job_id(name: str) -> bool:
    return re.fullmatch(r"j\d[a-z0-9]{10}", name) is not None


def new_id(prefix: str) -> str:
    # A letter first, so YAML never reads a number; a digit next, so no model or word looks like an id.
    tail = (secrets.choice(string.ascii_lowercase + string.digits) for _ in range(10))
    return f"{prefix}{secrets.choice(string.digits)}{''.join(tail)}"


def submit(
    store: Store,
    specs: Sequence[Spec],
    idempotency_key: str | None = None,
    checked: uses.Bindings | None = None,
) -> Job:
    """Queue all of `specs` or none, and return the first. The server's publisher sends the messages.

    `checked` is what their names stood for before they were checked. It must still be so.
    """
    resolved = [spec.model_dump(mode="json") for spec in specs]
    digest = hashlib.sha256(json.dumps(resolved, sort_keys=True).encode()).hexdigest()
    sweep = {"group": new_id("g"), "group_size": len(specs)} if len(specs) > 1 else {}
    ids = [new_id("j") for _ in specs]
    rows: list[dict[str, Any]] = []
    for job_id, spec, variant in zip(ids, specs, differences(resolved), strict=True):
        rows += [_new_row(new_id("j"), part) | {"parent": job_id} for part in spec.parts()]
        key = idempotency_key if job_id == ids[0] else None
        rows.append(_new_row(job_id, spec) | sweep | {"variant": variant, "idempotency_key": key})
    try:
        with store.database.write() as connection:
            connection.execute(insert(jobs).values(**QUEUED, created_at=Now(), request_digest=digest), rows)
            for job_id, spec in zip(ids, specs, strict=True):
                _index_tags(connection, job_id, spec.tags)
            uses.record(connection, dict(zip(ids, specs, strict=True)), checked)
    except IntegrityError:
        if idempotency_key is None:
            raise
        with store.database.read() as connection:
            earlier = connection.execute(select(jobs).where(jobs.c.idempotency_key == idempotency_key)).one()
        if earlier.request_digest != digest:
            raise ConflictError(
                f"This Idempotency-Key was used for another spec, in job {earlier.id}."
            ) from None
        return get(store, earlier.id)
    return get(store, ids[0])


def get(store: Store, job_id: str) -> Job:
    with store.database.read() as connection:
        return _describe(store, connection, [find_row(connection, job_id)])[0]


def find_row(connection: Connection, job_id: str) -> Row:
    row = connection.execute(_ROWS.where(jobs.c.id == job_id)).first()
    if row is None or row.deleted_at is not None:
        hint = " It was deleted, and can be restored." if row else ""
        raise NotFoundError(f"There is no job {job_id[:50]!r}.{hint}")
    return row


def lock_row(connection: Connection, job_id: str) -> Row:
    """The row of a job that its user is about to change."""
    connection.execute(select(jobs.c.id).where(jobs.c.id == job_id).with_for_update())
    if (row := find_row(connection, job_id)).parent:
        raise ConflictError(f"{job_id} is a part of job {row.parent}. Act on that.")
    return row


def with_parts(job_id: str) -> ColumnElement[bool]:
    return (jobs.c.id == job_id) | (jobs.c.parent == job_id)


def search(store: Store, wanted: JobFilter) -> JobPage:
    words = wanted.search.casefold().split()
    conditions = [LISTED, *(jobs.c.search_text.contains(word, autoescape=True) for word in words)]
    if wanted.state:
        # The first condition is the one that an index serves.
        stored = {*wanted.state, "queued"} if "running" in wanted.state else wanted.state
        conditions += [jobs.c.state.in_(stored), parts.SHOWN_STATE.in_(wanted.state)]
    if wanted.kind:
        conditions.append(jobs.c.kind.in_(wanted.kind))
    if wanted.tag:
        conditions.append(jobs.c.id.in_(select(tags.c.job_id).where(tags.c.tag == wanted.tag)))
    if wanted.group:
        conditions.append(jobs.c.group == wanted.group)
    page = _ROWS.where(*conditions).order_by(jobs.c.number.desc())
    with store.database.read() as connection:
        rows = connection.execute(page.limit(wanted.limit).offset(wanted.offset)).all()
        total = connection.execute(select(func.count()).select_from(jobs).where(*conditions)).scalar_one()
        return JobPage(jobs=_describe(store, connection, rows), total=total)


def count_by_state(store: Store) -> dict[str, int]:
    states = select(parts.SHOWN_STATE.label("state")).where(LISTED).subquery()
    with store.database.read() as connection:
        rows = connection.execute(
            select(states.c.state, func.count().label("total")).group_by(states.c.state)
        )
        return dict.fromkeys(STATES, 0) | {row.state: row.total for row in rows}


def all_tags(store: Store) -> list[str]:
    query = select(tags.c.tag).join(jobs).where(LISTED).distinct().order_by(tags.c.tag)
    with store.database.read() as connection:
        return list(connection.scalars(query.limit(1000)))


def edit(store: Store, job_id: str, changes: JobEdit) -> Job:
    with store.database.write() as connection:
        spec = lock_row(connection, job_id).spec | changes.model_dump(exclude_unset=True)
        edited = update(jobs).where(jobs.c.id == job_id)
        connection.execute(edited.values(spec=spec, search_text=_search_text(job_id, spec)))
        connection.execute(delete(tags).where(tags.c.job_id == job_id))
        _index_tags(connection, job_id, spec["tags"])
    return get(store, job_id)


def cancel(store: Store, job_id: str) -> Job:
    """End the job now. Its worker learns of it at the next heartbeat, and can write nothing meanwhile."""
    with store.database.write() as connection:
        if (state := lock_row(connection, job_id).state) in ("succeeded", "failed"):
            raise ConflictError(f"Job {job_id} has already {state}.")
        stop(connection, job_id)
    return get(store, job_id)


def stop(connection: Connection, job_id: str) -> None:
    unfinished = update(jobs).where(with_parts(job_id), jobs.c.state.in_(parts.UNFINISHED))
    connection.execute(unfinished.values(state="cancelled", finished_at=Now()))


def resume(store: Store, job_id: str) -> Job:
    """Parts that have succeeded are kept."""
    with store.database.write() as connection:
        row = lock_row(connection, job_id)
        if row.state not in _STOPPED:
            raise ConflictError(
                f"Only a failed or cancelled job can be resumed; the state of {job_id} is {row.shown_state}."
            )
        uses.refuse_if_deleted(connection, job_id)
        stopped = update(jobs).where(with_parts(job_id), jobs.c.state.in_(_STOPPED))
        connection.execute(stopped.values(**QUEUED, crashes=0, error=None, finished_at=None))
    return get(store, job_id)


def _new_row(job_id: str, spec: Spec) -> dict[str, Any]:
    fields = spec.model_dump(mode="json")
    return dict.fromkeys(("parent", "group", "group_size", "variant", "idempotency_key")) | {
        "id": job_id,
        "kind": spec.kind,
        "spec": fields,
        "search_text": _search_text(job_id, fields),
        "queue": routing.queue_of(spec),
    }


def _index_tags(connection: Connection, job_id: str, names: Sequence[str]) -> None:
    if names:
        connection.execute(insert(tags), [{"job_id": job_id, "tag": name} for name in set(names)])


def _search_text(job_id: str, spec: dict[str, Any]) -> str:
    words = [job_id, *(spec.get(field) for field in ("kind", "name", "preset", "dataset", "model"))]
    return " ".join(filter(None, [*words, *spec["tags"], *(spec.get("models") or [])])).casefold()


def _describe(store: Store, connection: Connection, rows: Sequence[Row]) -> list[Job]:
    now = connection.execute(select(Now())).scalar_one()
    any_queued = any(row.state == "queued" for row in rows)
    living = workers.living(connection, store.settings) if any_queued else []
    tallies = parts.tally(connection, [row.id for row in rows])
    model_names = uses.model_names(connection, [row.id for row in rows])

    def describe(row: Row) -> Job:
        has_estimate = row.state == "running" and row.expected_end and row.expected_end > now
        variant, named, error = row.variant or {}, model_names[row.id], row.error
        for model, name in named.items():
            error = error and error.replace(model, name)
        job = Job(
            **row._asdict() | {"state": row.shown_state, "variant": variant, "error": error},
            name=row.spec["name"],
            title=titles.job_title(row.spec, variant, named),
            model_names=named,
            tags=row.spec["tags"],
            waiting=routing.why_waiting(row.queue, living) if row.state == "queued" else None,
            seconds_left=row.expected_end - now if has_estimate else None,
        )
        if tally := tallies.get(row.id):
            job.progress = parts.SHARE * tally.progress + (1 - parts.SHARE) * row.progress
            if tally.seconds is not None:
                job.seconds = (job.seconds or 0) + tally.seconds
            if row.state != job.state:
                job.message = tally.message if tally.running else f"{tally.message} {job.waiting}"
                job.waiting, job.seconds_left = None, tally.seconds_left
        return job

    return [describe(row) for row in rows]
