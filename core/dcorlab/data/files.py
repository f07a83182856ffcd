"""List a dataset's files, without the litter that systems and tools leave."""

import hashlib
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os.path import commonprefix
from pathlib import Path
from typing import TextIO

from dcorlab.base.errors import InputError
from dcorlab.base.folders import result_files
from dcorlab.data.limits import Limits

_LITTER = frozenset({"__macosx", "__pycache__", "@eadir", "thumbs.db", "desktop.ini", "lost+found"})
_DOCUMENT = re.compile(
    r"(readme|licen[cs]e|copying|citation|attributions?|credits|changelog|notice)(([\W_].*)?\.(txt|pdf|docx))?"
    r"|.*\.(md|rst|html|py|ipynb|sh|log|cff|bib)"
    r"|(dataset_infos?|dataset_dict|state)\.json|cache-[0-9a-f]+(_\d+_of_\d+)?\.arrow",
    re.IGNORECASE,
)


def is_document(path: str) -> bool:
    """Whether this is prose, code or a tool's record, and so holds neither samples nor labels."""
    return bool(_DOCUMENT.fullmatch(path.rpartition("/")[2]))


def is_litter(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _LITTER


def as_text(path: str) -> str:
    """One spelling of a file name that is safe in JSON. macOS stores accents apart from their letters."""
    if path.isascii():
        return path
    return unicodedata.normalize("NFC", path.encode("utf-8", "backslashreplace").decode("utf-8"))


def folder_of(path: str) -> str:
    """With its closing slash; empty at the top."""
    return path[: path.rfind("/") + 1]


def wrapping_folder(paths: Sequence[str]) -> str:
    """The folders that all `paths` lie in, with a closing slash."""
    return folder_of(commonprefix([min(paths), max(paths)]))  # noqa: RUF071 (cut back to a whole folder)


def is_within(path: str | Path, roots: Sequence[Path]) -> bool:
    """Whether `path`, with its links followed, is one of `roots` or lies under one."""
    real = Path(os.path.realpath(path))
    return any(real.is_relative_to(os.path.realpath(root)) for root in roots)


def key_of(path: Path) -> str:
    """A name for what the cache keeps of a file or a folder."""
    return hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:32]


def version_of(files: Sequence[Path]) -> str:
    """A name that changes when one of the files is written to or replaced."""
    stamps = [(file.resolve(), file.stat()) for file in files]
    version = "".join(
        ascii((path, each.st_size, each.st_mtime_ns, each.st_ctime_ns)) for path, each in stamps
    )
    return hashlib.sha256(version.encode()).hexdigest()[:32]


def cause_of(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error).rstrip(".") or "damaged"


@contextmanager
def refusing_damage(path: Path, name: str) -> Iterator[None]:
    """The formats' libraries raise nearly every type of error on a damaged file."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"Cannot read {name}: {cause_of(error).replace(str(path), name)[:200]}.") from error


@contextmanager
def open_text(path: Path, name: str) -> Iterator[TextIO]:
    with refusing_damage(path, name), path.open(encoding="utf-8-sig", newline="") as text:
        try:
            yield text
        except UnicodeDecodeError as error:
            raise InputError(f"{name} is not UTF-8 text. Save it as UTF-8 ('CSV UTF-8' in Excel).") from error


def list_files(
    folder: Path, limits: Limits, roots: Sequence[Path] | None = None, passed_over: list[str] | None = None
) -> list[str]:
    """Paths relative to `folder`, in one order on every system. With `roots`, no link may leave them.

    Litter, empty folders and the files of a result that dcorlab saved there are added to `passed_over`.
    """
    passed_over = [] if passed_over is None else passed_over
    files: list[str] = []
    results: set[str] = set()
    seen = 0
    pending: list[tuple[str, tuple[str, ...]]] = [("", (os.path.realpath(folder),))]
    while pending:
        prefix, ancestors = pending.pop()
        earlier = seen
        try:
            with os.scandir(ancestors[-1]) as entries:
                for entry in entries:
                    if is_litter(entry.name):
                        passed_over.append(prefix + entry.name)
                        continue
                    seen += 1
                    limits.check("files", seen, "The dataset")
                    path = prefix + entry.name
                    if roots is not None and entry.is_symlink() and not is_within(entry.path, roots):
                        raise InputError(f"{as_text(path)!r} is a link that leads outside the data roots.")
                    if entry.name in ("results.json", "provenance.json"):
                        results.update(prefix + file for file in result_files(Path(entry.path).parent))
                    if entry.is_dir():
                        if (real := os.path.realpath(entry.path)) not in ancestors:  # links can form a loop
                            pending.append((f"{path}/", (*ancestors, real)))
                    elif entry.is_file() or not Path(entry.path).exists():  # a broken link gets named later
                        files.append(path)
        except OSError as error:
            where = as_text(prefix or folder.name)
            raise InputError(f"Cannot list the folder {where!r}: {error.strerror}.") from error
        if seen == earlier and prefix:
            passed_over.append(prefix)
    passed_over += results
    return sorted((file for file in files if file not in results), key=as_text)
