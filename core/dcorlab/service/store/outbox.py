"""Which queued jobs need a message. Brokers lose messages, and a duplicate costs only a refused claim."""

from collections.abc import Sequence

from sqlalchemy import Row, case, select, update

from dcorlab.service.store import Store, workers
from dcorlab.service.store.database import Now
from dcorlab.service.store.tables import jobs

BATCH = 200
_DOUBLINGS = 6


def due(store: Store) -> Sequence[Row]:
    """Jobs not yet announced, that a free worker should have had by now, or whose back-off is over."""
    lease = store.settings.lease_seconds
    age = Now() - jobs.c.published_at
    doubling = case(
        {count: 2**count for count in range(_DOUBLINGS)}, value=jobs.c.publishes, else_=2**_DOUBLINGS
    )
    with store.database.read() as connection:
        now = connection.execute(select(Now())).scalar_one()
        starved = {
            queue
            for worker in workers.living(connection, store.settings)
            if worker.idle_since is not None and now - worker.idle_since > lease / 4
            for queue in worker.queues
        }
        needed = jobs.c.published_at.is_(None) | (jobs.c.queue.in_(starved) & (age > lease / 4))
        query = select(jobs.c.id, jobs.c.queue, jobs.c.attempt).where(
            jobs.c.state == "queued", needed | (age > 2 * lease * doubling)
        )
        return connection.execute(query.order_by(jobs.c.number).limit(BATCH)).all()


def mark_published(store: Store, rows: Sequence[Row]) -> None:
    published = update(jobs).values(published_at=Now(), publishes=jobs.c.publishes + 1)
    with store.database.write() as connection:
        # A job that has run and come back since then has a higher attempt, and needs a message of its own.
        for attempt in {row.attempt for row in rows}:
            ids = [row.id for row in rows if row.attempt == attempt]
            connection.execute(published.where(jobs.c.id.in_(ids), jobs.c.attempt == attempt))


def forget_messages(store: Store) -> None:
    """Have every queued job announced again, as after the broker was emptied."""
    with store.database.write() as connection:
        connection.execute(update(jobs).where(jobs.c.state == "queued").values(published_at=None))
