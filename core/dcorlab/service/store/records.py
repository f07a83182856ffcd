"""Read a job's curves and log."""

from collections.abc import Iterator, Sequence

from sqlalchemy import BigInteger, Connection, literal, select
from sqlalchemy import cast as sql_cast

from dcorlab.service.schemas import Curve, LogLine, Metrics
from dcorlab.service.store import Store
from dcorlab.service.store.jobs import find_row
from dcorlab.service.store.tables import logs, metrics


def read_logs(store: Store, job_id: str, after: int, limit: int) -> list[LogLine]:
    query = select(logs).where(logs.c.job_id == job_id, logs.c.number > after).order_by(logs.c.number)
    with store.database.read() as connection:
        find_row(connection, job_id)
        return [LogLine(**row._asdict()) for row in connection.execute(query.limit(limit))]


def read_metrics(store: Store, job_id: str, names: Sequence[str], after: int, points: int) -> Metrics:
    """The curves `names`, or all. The cost grows with `points`, not with the number of points stored."""
    with store.database.read() as connection:
        attempt = find_row(connection, job_id).attempt
        if not store.database.is_sqlite:
            # The planner takes a job newer than its statistics for tiny, and would sort all of its points.
            connection.exec_driver_sql("SET LOCAL enable_bitmapscan = off")
        chosen = [name for name in _names(connection, job_id) if not names or name in names]
        curves = {name: _curve(connection, job_id, name, after, points) for name in chosen}
    return Metrics(attempt=attempt, curves={name: curve for name, curve in curves.items() if curve.steps})


def _names(connection: Connection, job_id: str) -> Iterator[str]:
    # One seek per name; DISTINCT would read every point.
    first = select(metrics.c.name).where(metrics.c.job_id == job_id).order_by(metrics.c.name).limit(1)
    name = connection.scalar(first)
    while name is not None:
        yield name
        name = connection.scalar(first.where(metrics.c.name > name))


def _curve(connection: Connection, job_id: str, name: str, after: int, points: int) -> Curve:
    in_curve = (metrics.c.job_id == job_id) & (metrics.c.name == name)
    curve = select(metrics.c.step, metrics.c.value).where(in_curve)
    rows = connection.execute(
        curve.where(metrics.c.step > after).order_by(metrics.c.step).limit(points + 1)
    ).all()
    if len(rows) > points:
        first, last = rows[0], connection.execute(curve.order_by(metrics.c.step.desc()).limit(1)).one()
        stride = -((first.step - last.step) // (points - 1))
        # Hop along the primary key: each point is the first that lies a stride or more beyond the one before.
        hops = select(sql_cast(literal(first.step), BigInteger).label("step")).cte("hops", recursive=True)
        following = select(metrics.c.step).where(in_curve, metrics.c.step >= hops.c.step + stride)
        following = following.order_by(metrics.c.step).limit(1)
        hops = hops.union_all(
            select(following.correlate(hops).scalar_subquery()).where(hops.c.step < last.step)
        )
        value = select(metrics.c.value).where(in_curve, metrics.c.step == hops.c.step).scalar_subquery()
        thinned = select(hops.c.step, value).where(hops.c.step < last.step).order_by(hops.c.step)
        rows = [*connection.execute(thinned), last]
    return Curve(steps=[step for step, _ in rows], values=[value for _, value in rows])
