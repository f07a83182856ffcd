"""Artifacts, checkpoints and uploads, in a folder or wherever fsspec reaches.

A key is a relative path with `/`. A key is written once and counts only when a row in the database points
at it, so no write has to be atomic and a downloaded copy never goes stale.
"""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from dcorlab.base.atomic import replacing
from dcorlab.base.errors import InputError
from dcorlab.service.store.errors import FilesUnavailableError, NotDeletedError
from dcorlab.service.store.settings import Settings


@contextmanager
def _naming_outages() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if _is_outage(error):
            raise FilesUnavailableError(str(error) or type(error).__name__) from error
        raise


def _is_outage(error: BaseException) -> bool:
    """No answer, half an answer, or a server's error. s3fs is optional, and brings these two packages."""
    if "s3fs" not in sys.modules:
        return False
    from aiohttp import ClientError
    from botocore.exceptions import ConnectionError, HTTPClientError, IncompleteReadError

    answer = getattr(error.__cause__, "response", None) or {}
    is_broken = isinstance(
        error, ConnectionError | HTTPClientError | IncompleteReadError | ClientError | TimeoutError
    )
    return is_broken or answer.get("ResponseMetadata", {}).get("HTTPStatusCode", 0) >= 500


class Files:
    def __init__(self, settings: Settings) -> None:
        self._copies = settings.cache_dir / "downloads"
        if settings.artifacts_url is None:
            self._system, self._root = LocalFileSystem(), (settings.home / "artifacts").as_posix()
            return
        try:
            # Other machines write here too, so listings must not be remembered.
            self._system, root = url_to_fs(
                settings.artifacts_url.get_secret_value(), use_listings_cache=False
            )
        except (ImportError, ValueError) as error:
            raise InputError(
                f"Cannot open DCORLAB_ARTIFACTS_URL: {error}. For S3, run `pip install s3fs`."
            ) from error
        self._root = root.rstrip("/")

    @property
    def is_local(self) -> bool:
        return isinstance(self._system, LocalFileSystem)

    @_naming_outages()
    def take(self, source: Path, key: str) -> None:
        """Move the local file or folder `source` to `key`."""
        if self.is_local:
            target = Path(self._path(key))
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(source, target)
        elif source.is_dir():
            files = [file for file in source.rglob("*") if file.is_file()]
            keys = [f"{key}/{file.relative_to(source).as_posix()}" for file in files]
            if files:
                self._system.put([str(file) for file in files], [self._path(key) for key in keys])
            shutil.rmtree(source)
        else:
            self._system.put_file(str(source), self._path(key))
            source.unlink()

    def flush(self, key: str) -> None:
        """Make the file `key` survive a power cut. An object store has done so before it answers."""
        if self.is_local:
            with Path(self._path(key)).open("rb") as file:
                os.fsync(file.fileno())

    @_naming_outages()
    def open(self, key: str) -> BinaryIO:
        return self._system.open(self._path(key), "rb")

    @_naming_outages()
    def size(self, key: str) -> int | None:
        """The size in bytes of the file `key`; None if there is no such file."""
        try:
            found = self._system.info(self._path(key))
        except (FileNotFoundError, NotADirectoryError):
            return None
        return found["size"] if found["type"] == "file" else None

    @_naming_outages()
    def sizes(self, folder: str) -> dict[str, int]:
        """Every file under `folder`, by its path from there, with its size in bytes."""
        root = f"{self._path(folder)}/"
        found = self._system.find(root, detail=True)
        return {
            path.removeprefix(root): found[path]["size"] for path in sorted(found) if path.startswith(root)
        }

    @_naming_outages()
    def delete(self, key: str) -> None:
        """Remove a file or folder, if it is there."""
        with suppress(FileNotFoundError):
            if self.size(key) is None:
                self._system.rm(self._path(key), recursive=True)
            else:
                self._system.rm_file(self._path(key))  # `rm` would read a name with * or [ as a pattern
        # S3 answers a bulk delete with success, whichever of the files it refused.
        if left := self.sizes(key):
            raise NotDeletedError(
                f"The file store did not delete {key}/{next(iter(left))}. Check its permissions."
            )

    def local(self, key: str) -> Path:
        """The file or folder `key` on this machine: in place, or else as a copy in the cache."""
        if self.is_local:
            return Path(self._path(key))
        copy = self._copies / key
        copy.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{copy}.lock"):
            if not copy.exists():
                with replacing(copy) as part:
                    self.download(key, part)
        return copy

    @_naming_outages()
    def download(self, key: str, target: Path) -> None:
        """Copy the file or folder `key` to the local path `target`."""
        if self.size(key) is not None:
            self._system.get_file(self._path(key), str(target))
            return
        if not (paths := list(self.sizes(key))):
            raise FileNotFoundError(key)
        for path in paths:
            (target / path).parent.mkdir(parents=True, exist_ok=True)
        self._system.get(
            [self._path(f"{key}/{path}") for path in paths], [str(target / path) for path in paths]
        )

    def _path(self, key: str) -> str:
        parts = key.encode(errors="replace").split(b"/")
        too_long = sum(map(len, parts)) > 900 or max(map(len, parts)) > 255
        if too_long or "\0" in key or {b"", b".", b".."} & set(parts):
            raise InputError(f"{key[:200]!r} is not the path of a stored file.")
        return f"{self._root}/{key}"
