"""Which queued jobs need a message. Each gets one; should it be lost, an idle worker finds the row."""

from collections.abc import Sequence

from sqlalchemy import Row, select, update

from dcorlab.service.store import Store, parts
from dcorlab.service.store.database import Now
from dcorlab.service.store.tables import jobs

BATCH = 200


def due(store: Store) -> Sequence[Row]:
    query = select(jobs.c.id, jobs.c.queue, jobs.c.queued_at).where(
        parts.READY, jobs.c.published_at.is_(None)
    )
    with store.database.read() as connection:
        return connection.execute(query.order_by(jobs.c.number).limit(BATCH)).all()


def mark_published(store: Store, rows: Sequence[Row]) -> None:
    with store.database.write() as connection:
        for row in rows:
            # A job that has left the queue and come back since then needs a message of its own.
            unchanged = update(jobs).where(jobs.c.id == row.id, jobs.c.queued_at == row.queued_at)
            connection.execute(unchanged.values(published_at=Now()))


def oldest_ready(store: Store, queues: Sequence[str]) -> str | None:
    """The job that a worker of `queues` should run next."""
    query = select(jobs.c.number, jobs.c.id).where(parts.READY).order_by(jobs.c.number).limit(1)
    with store.database.read() as connection:
        # Queue by queue, so that the cost does not grow with the jobs that wait for other workers.
        first = [
            tuple(row) for name in queues for row in connection.execute(query.where(jobs.c.queue == name))
        ]
    return min(first)[1] if first else None
