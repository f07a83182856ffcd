"""Decode each picture or sound once per version of its file, and remember what came of it."""

import hashlib
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from pydantic_core import from_json, to_json

from dcorlab.base.atomic import replacing
from dcorlab.data.files import as_text, cause_of, key_of
from dcorlab.data.limits import LimitError, Limits

DIGEST_LENGTH = 24
_THREADS = min(4, os.cpu_count() or 1)
_BATCH = 64
_SAVE_EVERY_SECONDS = 60

# Takes a file and what to call it. Raises if it does not decode.
Measure = Callable[[IO[bytes], str, Limits], tuple[float, ...]]


class FileCheck(NamedTuple):
    stamp: str  # the file's version, from its metadata
    digest: str = ""  # of its bytes, so that copies of a dataset share a fingerprint
    measures: tuple[float, ...] = ()
    problem: str = ""

    @property
    def is_pending(self) -> bool:
        return not (self.digest or self.problem)


def check_files(
    folder: Path,
    files: Sequence[str],
    measure: Measure,
    cache_dir: Path | None,
    limits: Limits,
    seconds: float | None = None,
    on_progress: Callable[[float], None] | None = None,
) -> list[FileCheck]:
    """One check per file. Those not reached within `seconds` stay pending for a later call."""
    record = record_of(folder, cache_dir) if cache_dir else None
    checks = _recall(folder, files, record)
    pending = [position for position, check in enumerate(checks) if check.is_pending]
    if not pending:
        return checks

    def check_some(positions: Sequence[int]) -> None:
        for position in positions:
            checks[position] = _check(folder, files[position], checks[position].stamp, measure, limits)

    started = saved = time.monotonic()
    with ThreadPoolExecutor(_THREADS) as threads:
        for start in range(0, len(pending), _BATCH * _THREADS):
            if seconds is not None and time.monotonic() - started >= seconds:
                break
            batch = pending[start : start + _BATCH * _THREADS]
            list(threads.map(check_some, [batch[thread::_THREADS] for thread in range(_THREADS)]))
            if on_progress:
                on_progress((start + len(batch)) / len(pending))
            if time.monotonic() - saved > _SAVE_EVERY_SECONDS:
                _remember(record, files, checks)
                saved = time.monotonic()
    _remember(record, files, checks)
    return checks


def record_of(folder: Path, cache_dir: Path) -> Path:
    return cache_dir / "image-checks" / f"{key_of(folder)}-v3.json"


def _check(folder: Path, file: str, stamp: str, measure: Measure, limits: Limits) -> FileCheck:
    try:
        with (folder / file).open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()[:DIGEST_LENGTH]
            stream.seek(0)
            return FileCheck(stamp, digest, measure(stream, repr(as_text(file)), limits))
    except (LimitError, MemoryError, ImportError):
        raise
    except Exception as error:  # decoders raise nearly every type on damaged files
        return FileCheck(stamp, problem=cause_of(error))


def _recall(folder: Path, files: Sequence[str], record: Path | None) -> list[FileCheck]:
    known: dict[str, list[Any]] = {}
    if record:
        with suppress(OSError, ValueError):
            known = from_json(record.read_bytes(), cache_strings=False)
    checks = []
    for file in files:
        try:
            status = os.stat(f"{folder}/{file}")  # noqa: PTH116 (a Path costs more than the call)
        except OSError as error:
            checks.append(FileCheck("", problem=cause_of(error)))
            continue
        # The change time catches a rewrite that keeps the size and the modification time.
        stamp = f"{status.st_size:x}-{status.st_mtime_ns:x}-{status.st_ctime_ns:x}"
        earlier = known.get(as_text(file))
        checks.append(FileCheck(*earlier) if earlier and earlier[0] == stamp else FileCheck(stamp))
    return checks


def _remember(record: Path | None, files: Sequence[str], checks: Sequence[FileCheck]) -> None:
    if record is None:
        return
    # Failures are tried again each time, since a network drive's may pass.
    passed = {as_text(file): check[:3] for file, check in zip(files, checks, strict=True) if check.digest}
    with replacing(record) as draft:
        draft.write_bytes(to_json(passed))
