"""Local folders of the attempts and uploads in progress, and clearing away those of dead processes."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from dcorlab.service.store.settings import Settings


@contextmanager
def scratch_folder(settings: Settings, name: str) -> Iterator[Path]:
    folder = settings.scratch_dir / name
    # The system releases the lock however we die, which tells others that the folder is abandoned.
    lock = FileLock(folder / "lock", thread_local=False)
    with FileLock(settings.home / "scratch.lock"):
        folder.mkdir(parents=True)
        lock.acquire()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        lock.release()


def abandoned(settings: Settings, pattern: str) -> list[Path]:
    found = []
    with FileLock(settings.home / "scratch.lock"):
        for folder in settings.scratch_dir.glob(pattern):
            with suppress(Timeout, OSError), FileLock(folder / "lock", blocking=False):
                found.append(folder)
    return found


def remove_abandoned_attempts(settings: Settings) -> None:
    for folder in abandoned(settings, "*.attempt"):
        shutil.rmtree(folder, ignore_errors=True)
