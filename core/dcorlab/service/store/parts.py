"""A job's parts: jobs of their own, hidden from users, which must all have ended before it starts."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, Row, case, exists, func, select

from dcorlab.service.store.tables import jobs

UNFINISHED = ("queued", "running")
SHARE = 0.8  # of the parent's progress

_part = jobs.alias("part")
_of_job = _part.c.parent == jobs.c.id

# Derived from the parts' rows each time, so there is no count for a fault to leave wrong.
READY = (jobs.c.state == "queued") & ~exists().where(_of_job, _part.c.state.in_(UNFINISHED))
# To its user, a job is running from the moment that one of its parts has started.
SHOWN_STATE = case(
    ((jobs.c.state == "queued") & exists().where(_of_job, _part.c.started_at >= jobs.c.queued_at), "running"),
    else_=jobs.c.state,
)


@dataclass(frozen=True)
class Tally:
    total: int
    running: int
    ended: int
    failed: int
    progress: float
    seconds: float | None

    @property
    def seconds_left(self) -> float | None:
        """For the whole job, if as many parts go on running at once."""
        if not (self.running and self.seconds and self.progress):
            return None
        return self.seconds / self.running * (1 / (SHARE * self.progress) - 1)

    @property
    def message(self) -> str:
        failed = f", {self.failed} failed" if self.failed else ""
        return f"{self.ended} of {self.total} parts done{failed}, {self.running} running."


def tally(connection: Connection, parents: Sequence[str]) -> dict[str, Tally]:
    """How far the parts have come, for those of `parents` that have any."""
    ended = jobs.c.state.in_(("succeeded", "failed"))
    query = select(
        jobs.c.parent,
        func.count(),
        func.count().filter(jobs.c.state == "running"),
        func.count().filter(ended),
        func.count().filter(jobs.c.state == "failed"),
        func.avg(case((ended, 1.0), else_=jobs.c.progress)),
        func.sum(jobs.c.seconds),
    )
    rows = connection.execute(query.where(jobs.c.parent.in_(parents)).group_by(jobs.c.parent))
    return {parent: Tally(*figures) for parent, *figures in rows}


def of(connection: Connection, parent: str) -> Sequence[Row]:
    """In the order of `Spec.parts`."""
    query = select(jobs.c.id, jobs.c.state, jobs.c.attempt, jobs.c.error).where(jobs.c.parent == parent)
    return connection.execute(query.order_by(jobs.c.number)).all()
