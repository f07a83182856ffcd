"""Decode each image once per version of its file, and remember what came of it."""

import hashlib
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from PIL import Image
from pydantic_core import from_json, to_json

from dcorlab.data.files import as_text
from dcorlab.data.images.decoding import allow_pixels, cause_of, decode, open_image
from dcorlab.data.limits import LimitError, Limits

_THREADS = min(4, os.cpu_count() or 1)
_BATCH = 64
_SAVE_EVERY_SECONDS = 60


class Check(NamedTuple):
    stamp: str  # the file's version, from its metadata
    digest: str = ""  # of its bytes, so that copies of a dataset share a fingerprint
    problem: str = ""

    @property
    def is_pending(self) -> bool:
        return not (self.digest or self.problem)


def check_images(
    folder: Path,
    files: Sequence[str],
    cache_dir: Path | None,
    limits: Limits,
    seconds: float | None = None,
    on_progress: Callable[[float], None] | None = None,
) -> list[Check]:
    """One check per file. Those not reached within `seconds` stay pending for a later call."""
    allow_pixels(limits.pixels)
    record = record_of(folder, cache_dir) if cache_dir else None
    checks = _recall(folder, files, record)
    pending = [position for position, check in enumerate(checks) if check.is_pending]
    if not pending:
        return checks

    def check_some(positions: Sequence[int]) -> None:
        for position in positions:
            checks[position] = _check(folder, files[position], checks[position].stamp, limits)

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
    key = hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:32]
    return cache_dir / "image-checks" / f"{key}-v1.json"


def _check(folder: Path, file: str, stamp: str, limits: Limits) -> Check:
    subject = f"The image {as_text(file)!r}"
    try:
        with (folder / file).open("rb") as stream:
            with open_image(stream) as image:
                limits.check("pixels", image.width * image.height, subject)
                decode(image, at_least=32)
                stream.seek(0)
                digest = hashlib.sha256()
                while block := stream.read(2**20):
                    digest.update(block)
            return Check(stamp, digest.hexdigest()[:24])
    except Image.DecompressionBombError:
        limits.check("pixels", limits.pixels + 1, subject)
        raise
    except (LimitError, MemoryError):
        raise
    except Exception as error:  # decoders raise nearly every type on damaged files
        return Check(stamp, problem=cause_of(error))


def _recall(folder: Path, files: Sequence[str], record: Path | None) -> list[Check]:
    known: dict[str, list[str]] = {}
    if record:
        with suppress(OSError, ValueError):
            known = from_json(record.read_bytes(), cache_strings=False)
    checks = []
    for file in files:
        try:
            status = os.stat(f"{folder}/{file}")  # noqa: PTH116 (a Path costs more than the call)
        except OSError as error:
            checks.append(Check("", problem=cause_of(error)))
            continue
        # The change time catches a rewrite that keeps the size and the modification time.
        stamp = f"{status.st_size:x}-{status.st_mtime_ns:x}-{status.st_ctime_ns:x}"
        earlier = known.get(as_text(file))
        checks.append(Check(stamp, earlier[1]) if earlier and earlier[0] == stamp else Check(stamp))
    return checks


def _remember(record: Path | None, files: Sequence[str], checks: Sequence[Check]) -> None:
    if record is None:
        return
    # Failures are tried again each time, since a network drive's may pass.
    passed = {as_text(file): check[:2] for file, check in zip(files, checks, strict=True) if check.digest}
    record.parent.mkdir(parents=True, exist_ok=True)
    draft = record.with_suffix(f".{uuid4().hex}.part")
    draft.write_bytes(to_json(passed))
    draft.replace(record)
