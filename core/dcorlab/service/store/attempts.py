"""What workers do to jobs. A claim raises the job's attempt number, which fences every later write."""

import math
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, delete, func, insert, select, update

from dcorlab.service.store import Store, parts
from dcorlab.service.store.artifacts import attempt_folder, model_file
from dcorlab.service.store.database import Now
from dcorlab.service.store.jobs import QUEUED
from dcorlab.service.store.tables import checkpoints, jobs, logs, metrics


class FencedError(Exception):
    """The job is no longer this attempt's: it has ended, or was cancelled, deleted or given to another."""


def claim(store: Store, job_id: str, worker: str) -> "Attempt | None":
    """Start the job if it is ready. Of any number of workers with its message, one succeeds."""
    with store.database.write() as connection:
        row = connection.execute(
            update(jobs)
            .where(jobs.c.id == job_id, parts.READY)
            .values(
                state="running",
                attempt=jobs.c.attempt + 1,
                worker=worker,
                lease_until=Now() + store.settings.lease_seconds,
                started_at=Now(),
                earlier_seconds=func.coalesce(jobs.c.seconds, 0.0),
                message="Starting",
            )
            .returning(jobs.c.attempt, jobs.c.parent)
        ).first()
        if row is None:
            return None
        _log(connection, job_id, [("info", f"Attempt {row.attempt} started on {worker}.")])
    return Attempt(store, job_id, row.attempt, row.parent)


def expire_leases(store: Store) -> list[str]:
    """Take back the jobs whose workers have gone silent, and return their ids."""
    expired = select(jobs.c.id, jobs.c.worker).where(jobs.c.state == "running", jobs.c.lease_until < Now())
    with store.database.read() as connection:
        if connection.execute(expired).first() is None:
            return []
    with store.database.write() as connection:
        rows = connection.execute(expired.with_for_update(skip_locked=True)).all()
        for row in rows:
            _count_crash(store, connection, row.id, f"Worker {row.worker} stopped answering.")
    return [row.id for row in rows]


@dataclass(frozen=True)
class Attempt:
    """Each method that writes raises `FencedError`, and changes nothing, once the job is no longer ours."""

    store: Store
    job_id: str
    number: int
    parent: str | None = None

    @property
    def folder(self) -> str:
        """The attempt's own place in `Files`, so that a stale attempt can overwrite nothing."""
        return attempt_folder(self.job_id, self.number)

    def spec(self) -> dict[str, Any]:
        with self.store.database.read() as connection:
            if spec := connection.scalar(select(jobs.c.spec).where(jobs.c.id == self.job_id)):
                return spec
        raise FencedError

    def renew_lease(self) -> None:
        with self._fenced(lease_until=Now() + self.store.settings.lease_seconds):
            pass

    def report(
        self,
        progress: tuple[float, str, float | None] | None = None,
        points: Mapping[tuple[str, int], float] | None = None,
        lines: Sequence[tuple[str, str]] = (),
    ) -> None:
        """Store `(fraction, message, seconds left)`, values by `(curve, step)` and `(level, text)` lines."""
        values: dict[str, Any] = {}
        if progress:
            fraction, message, seconds_left = progress
            expected_end = None if seconds_left is None else Now() + seconds_left
            values = {"progress": fraction, "message": self._storable(message), "expected_end": expected_end}
        rows = [
            {
                "job_id": self.job_id,
                "name": name,
                "step": step,
                "value": value if math.isfinite(value) else None,
            }
            for (name, step), value in (points or {}).items()
        ]
        with self._fenced(**values) as connection:
            if rows:
                add = self.store.database.insert(metrics)
                key = list(metrics.primary_key)
                connection.execute(
                    add.on_conflict_do_update(index_elements=key, set_={"value": add.excluded.value}), rows
                )
            _log(connection, self.job_id, [(level, self._storable(text)) for level, text in lines])

    def record_provenance(self, provenance: Mapping[str, Any]) -> None:
        with self._fenced(provenance=provenance):
            pass

    def discard_metrics_after(self, step: int) -> None:
        with self._fenced() as connection:
            connection.execute(delete(metrics).where(metrics.c.job_id == self.job_id, metrics.c.step > step))

    def store_checkpoint(self, file: Path) -> str:
        """Take `file`, and return the key to pass to `adopt_checkpoint`."""
        key = f"{self.folder}/checkpoints/{uuid.uuid4().hex}"
        try:
            self.store.files.take(file, key)
            self.store.files.flush(key)
        except OSError:
            with suppress(OSError):  # the first error is the one to act on
                self.store.files.delete(key)
            raise
        return key

    def adopt_checkpoint(self, name: str, key: str) -> None:
        """Make the stored file the job's checkpoint `name`, and only then remove the one before."""
        named = (checkpoints.c.job_id == self.job_id) & (checkpoints.c.name == name)
        with self._fenced() as connection:
            earlier = connection.scalar(delete(checkpoints).where(named).returning(checkpoints.c.key))
            connection.execute(insert(checkpoints).values(job_id=self.job_id, name=name, key=key))
        if earlier not in (None, key):
            self.store.files.delete(earlier)

    def succeed(self, summary: Mapping[str, Any]) -> None:
        """End the job. The files under `folder/artifacts` become its artifacts."""
        outcome = {"summary": summary, "progress": 1.0, "message": ""}
        model = f"{self.folder}/artifacts/{model_file(self.spec()['kind'])}"
        outcome["has_encoder"] = self.store.files.size(model) is not None
        with self._fenced(state="succeeded", finished_at=Now(), **outcome) as connection:
            connection.execute(delete(checkpoints).where(checkpoints.c.job_id == self.job_id))
            _log(connection, self.job_id, [("info", "Succeeded.")])

    def fail(self, error: str) -> None:
        error = self._storable(error)
        with self._fenced(state="failed", finished_at=Now(), error=error) as connection:
            _log(connection, self.job_id, [("error", error)])

    def crash(self, cause: str) -> None:
        """Queue the job again, or fail it if it has used up its attempts."""
        with self._fenced() as connection:
            _count_crash(self.store, connection, self.job_id, cause)

    def release(self) -> None:
        """Queue the job again through no fault of its own."""
        with self._fenced(**QUEUED) as connection:
            _log(connection, self.job_id, [("info", "The worker was stopped. The job is queued again.")])

    @contextmanager
    def _fenced(self, **values: Any) -> Iterator[Connection]:
        """A transaction that holds the job's row, having set `values` in it."""
        ours = update(jobs).where(
            jobs.c.id == self.job_id, jobs.c.attempt == self.number, jobs.c.state == "running"
        )
        # Counted at every write, so that an attempt which dies has counted up to its last heartbeat.
        seconds = jobs.c.earlier_seconds + (Now() - jobs.c.started_at)
        with self.store.database.write() as connection:
            if connection.execute(ours.values(seconds=seconds, **values)).rowcount == 0:
                raise FencedError
            yield connection

    def _storable(self, text: str) -> str:
        # Text may quote a file name that is not UTF-8, and PostgreSQL stores no NUL.
        text = self.store.settings.redact(text)[:10_000].replace("\0", "\\0")
        return text.encode(errors="backslashreplace").decode()


def _count_crash(store: Store, connection: Connection, job_id: str, cause: str) -> None:
    this_job = update(jobs).where(jobs.c.id == job_id)
    counted = this_job.values(crashes=jobs.c.crashes + 1).returning(jobs.c.crashes)
    crashes = connection.execute(counted).scalar_one()
    if crashes < store.settings.max_attempts:
        connection.execute(this_job.values(QUEUED))
        _log(connection, job_id, [("warning", f"{cause} The job is queued again.")])
    else:
        error = f"{cause} Gave up after {crashes} attempts; resume the job to try again."
        connection.execute(this_job.values(state="failed", finished_at=Now(), error=error))
        _log(connection, job_id, [("error", error)])


def _log(connection: Connection, job_id: str, lines: Sequence[tuple[str, str]]) -> None:
    if lines:
        rows = [{"job_id": job_id, "level": level, "text": text} for level, text in lines]
        connection.execute(insert(logs).values(time=Now()), rows)
