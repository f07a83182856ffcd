"""Which workers are there. This lives in SQL, because a busy Celery worker answers no ping."""

from collections.abc import Sequence

from sqlalchemy import Connection, Row, delete, func, select

from dcorlab.service.schemas import Machine, Worker
from dcorlab.service.store import Store
from dcorlab.service.store.database import Now
from dcorlab.service.store.settings import Settings
from dcorlab.service.store.tables import workers

_FORGET_AFTER_SECONDS = 24 * 3600


def announce(
    store: Store, worker_id: str, queues: Sequence[str], machine: Machine, job_id: str | None
) -> None:
    """A worker's heartbeat. `job_id` is any job that it has held since the last one."""
    status = {"machine": machine.model_dump(), "job_id": job_id, "heartbeat_at": Now()}
    first = store.database.insert(workers).values(
        id=worker_id, queues=list(queues), started_at=Now(), idle_since=None if job_id else Now(), **status
    )
    idle_since = None if job_id else func.coalesce(workers.c.idle_since, Now())
    with store.database.write() as connection:
        connection.execute(
            first.on_conflict_do_update(index_elements=["id"], set_={**status, "idle_since": idle_since})
        )


def withdraw(store: Store, worker_id: str) -> None:
    """Remove a worker that is stopping, and any that died long ago."""
    gone = (workers.c.id == worker_id) | (workers.c.heartbeat_at < Now() - _FORGET_AFTER_SECONDS)
    with store.database.write() as connection:
        connection.execute(delete(workers).where(gone))


def living(connection: Connection, settings: Settings) -> Sequence[Row]:
    return connection.execute(
        select(workers).where(workers.c.heartbeat_at > Now() - settings.lease_seconds)
    ).all()


def describe(store: Store) -> list[Worker]:
    """The living workers, then those that went silent within the last day."""
    silence = (Now() - workers.c.heartbeat_at).label("silence")
    with store.database.read() as connection:
        rows = connection.execute(select(workers, silence).where(silence < _FORGET_AFTER_SECONDS)).all()
    found = [
        Worker(
            **row._asdict(),
            **row.machine,
            device=", ".join(gpu["name"] for gpu in row.machine["gpus"]) or "cpu",
            takes=sorted({queue.partition(".")[0] for queue in row.queues}),
            alive=row.silence < store.settings.lease_seconds,
        )
        for row in rows
    ]
    return sorted(found, key=lambda worker: (not worker.alive, worker.id))
