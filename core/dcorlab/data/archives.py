"""Unpack a zip or tar that someone else made."""

import lzma
import os
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock

from dcorlab.base.errors import InputError
from dcorlab.data._wording import quoted
from dcorlab.data.files import as_text, is_litter
from dcorlab.data.limits import Limits
from dcorlab.data.tables import TABLE_SUFFIXES

_DEEPEST = 40
_LARGEST_HEADER = 2**20
_DAMAGED = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    ValueError,
    RecursionError,
)


def unpack(archive: Path, folder: Path, limits: Limits) -> None:
    """Write the archive's files, and nothing but files, into the new `folder`. A failure removes it.

    A table, known by its suffix, counts as an archive of itself.
    """
    unpack_several({"": archive}, folder, limits)


def unpack_several(archives: Mapping[str, Path], folder: Path, limits: Limits) -> None:
    """As `unpack`, each under its key within `folder`. The limits hold for all of them together."""
    folder.mkdir(parents=True)
    writer = _Writer(folder, limits)
    try:
        for subfolder, archive in archives.items():
            writer.subfolder = subfolder
            _unpack(archive, writer)
    except BaseException:
        shutil.rmtree(folder)
        raise


def unpack_once(fetch: Callable[[Path], Path], folder: Path, limits: Limits) -> Path:
    """`fetch` gets a scratch folder and returns the archive."""
    return made_once(folder, lambda draft: unpack(fetch(draft.parent), draft, limits))


def made_once(folder: Path, make: Callable[[Path], object]) -> Path:
    """`folder`, which appears whole or not at all. `make` creates a draft of it, within a scratch folder."""
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")), TemporaryDirectory(dir=folder.parent) as scratch:
            if not folder.exists():
                make(draft := Path(scratch, "files"))
                draft.rename(folder)
    return folder


class _Writer:
    def __init__(self, folder: Path, limits: Limits) -> None:
        self._folder = folder
        self._limits = limits
        self._made = {""}
        self.subfolder = ""
        self._entries = self._bytes = 0

    def count(self, size: int, entries: int = 1) -> None:
        """Sizes are counted as declared, before anything is written. Neither reader returns more."""
        self._entries += entries
        self._bytes += max(size, 0)
        self._limits.check("files", max(self._entries, len(self._made) - 1), "The archive")
        self._limits.check("unpacked_bytes", self._bytes, "The unpacked archive")

    def target(self, name: str) -> Path | None:
        """Where the entry belongs, with its folders made; None for litter."""
        path = name.replace("\\", "/")
        parts = [part for part in path.split("/") if part not in ("", ".")]
        if ".." in parts or re.match(r"([A-Za-z]:)?/", path):
            raise InputError(f"The archive's entry {quoted(as_text(name))} points outside its folder.")
        if len(parts) > _DEEPEST:
            raise InputError(f"The archive's entry {quoted(as_text(name))} is over {_DEEPEST} folders deep.")
        if not parts or any(map(is_litter, parts)):
            return None
        parts = [*filter(None, self.subfolder.split("/")), *parts]
        for depth in range(1, len(parts)):
            if (parent := "/".join(parts[:depth])) not in self._made:
                self._made.add(parent)
                self.count(0, entries=0)
                (self._folder / parent).mkdir(exist_ok=True)
        return self._folder / "/".join(parts)


class _BoundedHeader(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        # tarfile reads an extended header into memory whole, whatever its size.
        if self.type in (b"x", b"X", b"g", b"L", b"K") and self.size > _LARGEST_HEADER:
            raise InputError("The archive has an entry whose header is over 1 MiB.")
        return super()._proc_member(archive)  # type: ignore[misc]


def _unpack(archive: Path, writer: _Writer) -> None:
    try:
        if archive.suffix.lower() in TABLE_SUFFIXES:
            writer.count(archive.stat().st_size)
            shutil.copyfile(archive, writer.target(archive.name) or os.devnull)
        elif tar := _open_tar(archive):
            with tar:
                _unpack_tar(tar, writer)
        elif zipfile.is_zipfile(archive):
            _unpack_zip(archive, writer)
        else:
            raise InputError(
                "The file is not a zip or tar archive, or it was cut short. A table needs its suffix."
            )
    except InputError:
        raise
    except UnicodeDecodeError as error:
        raise InputError(
            "The zip's file names are not UTF-8. Pack it as a tar, or with 7-Zip's parameter cu=on."
        ) from error
    except _DAMAGED as error:
        raise InputError(f"The archive is damaged or was cut short: {error}.") from error
    except NotImplementedError as error:
        raise InputError(f"Cannot unpack this kind of zip ({error}). Pack it again with Deflate.") from error
    except FileExistsError as error:
        twice = quoted(as_text(Path(error.filename2 or error.filename).name))
        raise InputError(f"The archive holds {twice} twice in one folder.") from error
    except OSError as error:
        raise InputError(f"Cannot unpack the archive: {error.strerror or error}.") from error


def _open_tar(archive: Path) -> tarfile.TarFile | None:
    try:
        return tarfile.open(archive, tarinfo=_BoundedHeader, encoding="utf-8")
    except tarfile.ReadError:
        return None


def _unpack_zip(path: Path, writer: _Writer) -> None:
    # macOS writes UTF-8 names without marking them so.
    with zipfile.ZipFile(path, metadata_encoding="utf-8") as archive:
        entries = archive.infolist()
        writer.count(sum(entry.file_size for entry in entries), len(entries))
        for entry in entries:
            if entry.filename.endswith(("/", "\\")) or not (target := writer.target(entry.filename)):
                continue
            if entry.flag_bits & 1:
                raise InputError("The zip is protected by a password. Pack it again without one.")
            if stat.S_ISLNK(entry.external_attr >> 16):
                raise _not_a_file(entry.filename)
            with archive.open(entry) as source, target.open("xb") as output:
                shutil.copyfileobj(source, output)


def _unpack_tar(archive: tarfile.TarFile, writer: _Writer) -> None:
    while entry := archive.next():
        archive.members.clear()  # type: ignore[attr-defined]  # or tarfile keeps them all
        writer.count(entry.size)
        if entry.isdir() or not (target := writer.target(entry.name)):
            continue
        if entry.isfile() and (source := archive.extractfile(entry)):
            with target.open("xb") as output:
                shutil.copyfileobj(source, output)
        elif entry.islnk() and (original := writer.target(entry.linkname)):
            writer.count(original.stat().st_size, entries=0)
            os.link(original, target)
        else:
            raise _not_a_file(entry.name)
    # tarfile takes a missing or damaged header for the end. Reading on also checks gzip's checksum.
    stream: Any = archive.fileobj
    if stream.tell() < archive.offset + tarfile.BLOCKSIZE or stream.read(2**24).strip(b"\0"):
        raise tarfile.ReadError("it has no proper end")


def _not_a_file(name: str) -> InputError:
    return InputError(
        f"The archive's entry {quoted(as_text(name))} is a link or a device. "
        "Pack the files themselves, as `tar --dereference` does."
    )
