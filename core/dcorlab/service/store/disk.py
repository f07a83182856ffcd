"""How much disk is in use, and giving some of it back."""

import math
import os
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from sqlalchemy import select

from dcorlab.base.errors import InputError
from dcorlab.service.schemas import DiskUse
from dcorlab.service.store import Store, artifacts, intake, scratch, trash
from dcorlab.service.store.database import Now
from dcorlab.service.store.errors import InUseError, NotFoundError
from dcorlab.service.store.settings import Settings
from dcorlab.service.store.tables import jobs


def disk_use(store: Store) -> DiskUse:
    return DiskUse(
        jobs=sum(store.files.sizes("jobs").values()),
        uploads=sum(store.files.sizes("uploads").values()),
        cache=sum(status.st_size for status in _statuses(store.settings.cache_dir)),
        free=shutil.disk_usage(store.settings.home).free,
    )


class DiskGauge:
    """Measuring walks every file, so each answer is reused for twenty times as long as it took."""

    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, threading.Lock()
        self._latest: DiskUse | None = None
        self._fresh_until = 0.0

    def read(self) -> DiskUse:
        with self._lock:
            if self._latest is None or time.monotonic() > self._fresh_until:
                started = time.monotonic()
                self._latest = disk_use(self._store)
                self._fresh_until = started + 20 * (time.monotonic() - started)
            return self._latest


def prune(store: Store, older_than_days: float, *, dry_run: bool = False) -> int:
    """Purge what was deleted that long ago, and this machine's cache entries and logs unused for as long.

    Returns the bytes freed. An entry goes whole, since half a dataset would pass for a small one.
    What a job needs in order to finish or resume stays in the trash.
    """
    if running := _jobs_running_here(store):
        raise InputError(
            f"Job {running[0]} is using this cache. Wait for it, or cancel it and resume it after."
        )
    cutoff, freed = time.time() - older_than_days * 86400, 0
    for deleted in trash.listing(store, older_than_days * 86400):
        with suppress(NotFoundError, InUseError):  # restored or needed meanwhile
            if trash.is_needed(store, deleted.id):
                continue
            freed += trash.size(store, deleted.id)
            if not dry_run:
                trash.purge(store, deleted.id)
    for folder in intake.partial_uploads(store):
        freed += sum(status.st_size for status in _statuses(folder))
        if not dry_run:
            intake.discard_partial(store, folder)
    # An upload unpacks into the cache, and reads from there until it is answered.
    cutoff = min([cutoff, *intake.upload_start_times(store)])
    for entry in _entries(store.settings):
        if _last_used(entry) < cutoff:
            freed += sum(status.st_size for status in _statuses(entry))
            if not dry_run:
                _delete(entry)
    if not dry_run:
        scratch.remove_abandoned_attempts(store.settings)
        _remove_leftovers(store)
    return freed


def _remove_leftovers(store: Store) -> None:
    stored = {path.partition("/")[0] for path in store.files.sizes("jobs")}
    # Only of jobs that this database knows: under a wrong DCORLAB_DATABASE_URL, every file would look stray.
    with store.database.read() as connection:
        known = set(connection.scalars(select(jobs.c.id)))
    for job_id in stored & known:
        artifacts.remove_leftovers(store, job_id)


def _jobs_running_here(store: Store) -> list[str]:
    leased = select(jobs.c.id).where(jobs.c.state == "running", jobs.c.lease_until > Now())
    with store.database.read() as connection:
        running = connection.scalars(leased).all()
    return [job_id for job_id in running if any(store.settings.scratch_dir.glob(f"{job_id}-*"))]


def _entries(settings: Settings) -> list[Path]:
    cached = [path for path in settings.cache_dir.glob("*/*") if path.parent.name != "downloads"]
    return [*cached, *settings.cache_dir.glob("downloads/*/*"), *settings.logs_dir.glob("*.log")]


def _statuses(entry: Path) -> Iterator[os.stat_result]:
    for path in entry.rglob("*") if entry.is_dir() else [entry]:
        with suppress(FileNotFoundError):
            if not path.is_dir():
                yield path.lstat()


def _last_used(entry: Path) -> float:
    if times := [max(status.st_atime, status.st_mtime) for status in _statuses(entry)]:
        return max(times)
    with suppress(FileNotFoundError):
        return entry.lstat().st_mtime  # a folder that is about to be filled
    return math.inf


def _delete(entry: Path) -> None:
    if entry.is_dir() and not entry.is_symlink():
        # Moved first, so that an interrupted prune leaves no half entry.
        shutil.rmtree(entry.rename(entry.with_name(f"pruned-{time.time_ns()}")))
    else:
        entry.unlink(missing_ok=True)
