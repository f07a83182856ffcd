"""What users do to jobs: submit, find, edit, cancel, resume and delete."""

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

from dcorlab.service.schemas import STATES, Job, JobEdit, JobPage, State
from dcorlab.service.store import Store, routing, workers
from dcorlab.service.store.database import Now
from dcorlab.service.store.errors import ConflictError, NotFoundError
from dcorlab.service.store.tables import jobs, tags
from dcorlab.specs.base import Spec

# What a job's row holds on entering the queue, for the first time or again.
QUEUED: dict[str, Any] = {
    "state": "queued",
    "published_at": None,
    "publishes": 0,
    "message": "",
    "expected_end": None,
}
_UNSENT_SECONDS = 5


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


def _new_id(prefix: str) -> str:
    # A letter first, so YAML never reads a number; a digit next, so no model or word looks like an id.
    tail = (secrets.choice(string.ascii_lowercase + string.digits) for _ in range(10))
    return f"{prefix}{secrets.choice(string.digits)}{''.join(tail)}"


def submit(store: Store, specs: Sequence[Spec], idempotency_key: str | None = None) -> Job:
    """Queue all of `specs` or none, and return the first. The server's publisher sends the messages."""
    resolved = [spec.model_dump(mode="json") for spec in specs]
    digest = hashlib.sha256(json.dumps(resolved, sort_keys=True).encode()).hexdigest()
    group = _new_id("g") if len(specs) > 1 else None
    ids = [_new_id("j") for _ in specs]
    rows = [
        {
            **QUEUED,
            "id": job_id,
            "kind": spec.kind,
            "spec": fields,
            "search_text": _search_text(job_id, fields),
            "group": group,
            "queue": routing.queue_of(spec),
            "idempotency_key": idempotency_key if job_id == ids[0] else None,
            "request_digest": digest,
        }
        for job_id, spec, fields in zip(ids, specs, resolved, strict=True)
    ]
    try:
        with store.database.write() as connection:
            connection.execute(insert(jobs).values(created_at=Now()), rows)
            for job_id, spec in zip(ids, specs, strict=True):
                _index_tags(connection, job_id, spec.tags)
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


def find_row(connection: Connection, job_id: str, *, lock: bool = False) -> Row:
    query = select(jobs).where(jobs.c.id == job_id)
    if row := connection.execute(query.with_for_update() if lock else query).first():
        return row
    raise NotFoundError(f"There is no job {job_id[:50]!r}.")


def search(store: Store, wanted: JobFilter) -> JobPage:
    conditions: list[ColumnElement[bool]] = [
        jobs.c.search_text.contains(word, autoescape=True) for word in wanted.search.casefold().split()
    ]
    if wanted.state:
        conditions.append(jobs.c.state.in_(wanted.state))
    if wanted.kind:
        conditions.append(jobs.c.kind.in_(wanted.kind))
    if wanted.tag:
        conditions.append(jobs.c.id.in_(select(tags.c.job_id).where(tags.c.tag == wanted.tag)))
    if wanted.group:
        conditions.append(jobs.c.group == wanted.group)
    page = select(jobs).where(*conditions).order_by(jobs.c.number.desc())
    with store.database.read() as connection:
        rows = connection.execute(page.limit(wanted.limit).offset(wanted.offset)).all()
        total = connection.execute(select(func.count()).select_from(jobs).where(*conditions)).scalar_one()
        return JobPage(jobs=_describe(store, connection, rows), total=total)


def count_by_state(store: Store) -> dict[str, int]:
    with store.database.read() as connection:
        rows = connection.execute(select(jobs.c.state, func.count().label("total")).group_by(jobs.c.state))
        return dict.fromkeys(STATES, 0) | {row.state: row.total for row in rows}


def all_tags(store: Store) -> list[str]:
    with store.database.read() as connection:
        return list(connection.scalars(select(tags.c.tag).distinct().order_by(tags.c.tag).limit(1000)))


def edit(store: Store, job_id: str, changes: JobEdit) -> Job:
    with store.database.write() as connection:
        spec = find_row(connection, job_id, lock=True).spec | changes.model_dump(exclude_unset=True)
        _update(connection, job_id, spec=spec, search_text=_search_text(job_id, spec))
        connection.execute(delete(tags).where(tags.c.job_id == job_id))
        _index_tags(connection, job_id, spec["tags"])
    return get(store, job_id)


def cancel(store: Store, job_id: str) -> Job:
    """End the job now. Its worker learns of it at the next heartbeat, and can write nothing meanwhile."""
    with store.database.write() as connection:
        state = find_row(connection, job_id, lock=True).state
        if state in ("queued", "running"):
            _update(connection, job_id, state="cancelled", finished_at=Now())
        elif state != "cancelled":
            raise ConflictError(f"Job {job_id} has already {state}.")
    return get(store, job_id)


def resume(store: Store, job_id: str) -> Job:
    with store.database.write() as connection:
        state = find_row(connection, job_id, lock=True).state
        if state not in ("failed", "cancelled"):
            raise ConflictError(
                f"Only a failed or cancelled job can be resumed; the state of {job_id} is {state}."
            )
        _update(connection, job_id, **QUEUED, crashes=0, error=None, finished_at=None)
    return get(store, job_id)


def remove(store: Store, job_id: str) -> None:
    with store.database.write() as connection:
        if find_row(connection, job_id, lock=True).state == "running":
            raise ConflictError(f"Job {job_id} is running. Cancel it first.")
        connection.execute(delete(jobs).where(jobs.c.id == job_id))
    store.files.delete(f"jobs/{job_id}")


def _update(connection: Connection, job_id: str, **values: Any) -> None:
    connection.execute(update(jobs).where(jobs.c.id == job_id).values(values))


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

    def waiting(row: Row) -> str:
        if row.published_at is None and row.attempt == 0 and now - row.created_at > _UNSENT_SECONDS:
            return "The broker cannot be reached. The job is safe, and starts when the broker is back."
        return routing.why_waiting(row.queue, living)

    return [
        Job(
            **row._asdict(),
            name=row.spec["name"],
            tags=row.spec["tags"],
            waiting=waiting(row) if row.state == "queued" else None,
            seconds_left=max(row.expected_end - now, 0)
            if row.state == "running" and row.expected_end
            else None,
        )
        for row in rows
    ]
