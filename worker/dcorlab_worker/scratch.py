"""A job's local files while it runs."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from dcorlab.service.store.attempts import Attempt
from dcorlab.service.store.settings import Settings

_SUFFIX = ".attempt"


def log_file(settings: Settings, job_id: str) -> Path:
    settings.logs_dir.mkdir(parents=True, exist_ok=True)
    return settings.logs_dir / f"{job_id}.log"


@contextmanager
def scratch_folder(settings: Settings, attempt: Attempt) -> Iterator[Path]:
    remove_abandoned(settings)
    folder = settings.scratch_dir / f"{attempt.job_id}-{attempt.number}{_SUFFIX}"
    # The system releases the lock however we die, which tells other workers that the folder is abandoned.
    lock = FileLock(folder / "lock")
    with FileLock(settings.scratch_dir / "lock"):
        folder.mkdir(parents=True)
        lock.acquire()
    try:
        # Should the disk fill up, removing this leaves the embedded database room to record the failure.
        (folder / "reserve").write_bytes(bytes(2**20))
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        lock.release()


def remove_abandoned(settings: Settings) -> None:
    with FileLock(settings.scratch_dir / "lock"):
        for folder in settings.scratch_dir.glob(f"*{_SUFFIX}"):
            with suppress(Timeout, OSError), FileLock(folder / "lock", blocking=False):
                shutil.rmtree(folder)
