"""Output folders. Each lists the files that dcorlab wrote there, and no others are overwritten or removed."""

import hashlib
import json
import re
import shutil
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from dcorlab.base.atomic import replacing
from dcorlab.base.errors import InputError

BOOKKEEPING = ".dcorlab-output"
CHECKPOINTS = "checkpoints"
_LISTING = f"{BOOKKEEPING}/files.json"

# What 0.1.0 wrote, which kept no list. `results.json` names its pictures and sounds.
_UNLISTED = r"(results|summary|spec|provenance|sweep|neighbors|pair_distances)\.json|metrics\.jsonl|maps\.npz"
_UNLISTED_BY_KIND = {
    "train": r"checkpoints/[^/]+\.pt|(control/)?encoder\.safetensors",
    "finetune": r"checkpoints/[^/]+\.pt|(control/)?(encoder|classifier)\.safetensors",
    "robustness": r"checkpoints/[^/]+\.pt|(encoder|models/[^/]+)\.safetensors",
    "disentangle": r"checkpoints/[^/]+\.pt|disentangler\.safetensors",
}


class OutputFolder:
    """Write files into `draft`, then move them in with `add` or `replace_result`. See `output_folder`.

    A folder holds at most one result, which is replaced whole, and any number of added files.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.draft = path / BOOKKEEPING / "draft"
        # The result's files and a sweep's subfolders; and each added file with its digest.
        self._result, self._added = _listing(path)

    def add(self) -> list[Path]:
        """Move the drafted files in, beside whatever is there. Returns their paths."""
        drafted = self._drafted()
        self._added |= {name: _digest(self.draft / name) for name in drafted if name not in self._result}
        return self._move_in(drafted)

    def adopt_if_all_exist(self) -> None:
        """0.1.0 listed no table's files. They are known by standing there in every drafted format."""
        names = set(_files_under(self.draft)) - set(self._added)
        if len(names) > 1 and all((self.path / name).is_file() for name in _files_under(self.draft)):
            self._added |= {name: _digest(self.path / name) for name in names}

    def replace_result(self, keep: Collection[str] = ()) -> list[Path]:
        """Move the drafted files in, and remove the rest of the earlier result but for the entries `keep`."""
        drafted = self._drafted()
        self._refuse_removing_checkpoints([*keep, *drafted])
        self._result |= set(drafted)
        moved = self._move_in(drafted)
        self.remove_result([*keep, *drafted])
        return moved

    def remove_result(self, keep: Collection[str] = ()) -> None:
        self._refuse_removing_checkpoints(keep)
        for name in self._result - set(keep):
            if (entry := self.path / name).is_dir():
                with output_folder(entry) as run:
                    run.remove_result()
            else:
                entry.unlink(missing_ok=True)
            for emptied in (Path(name), *Path(name).parents[:-1]):
                with suppress(OSError):
                    (self.path / emptied).rmdir()
        self._result &= set(keep)
        self._save()

    def claim(self, name: str) -> Path:
        """The place for a file of the result that cannot wait in the draft, or for a sweep's subfolder."""
        if name not in self._result:
            if not (self.path / name).is_dir():
                self._refuse_overwriting([name])
            self._result.add(name)
            self._save()
        return self.path / name

    def check_new_result(self, keep: Collection[str] = ()) -> None:
        """Refuse before the work is done, unless the folder is empty or one that dcorlab wrote."""
        for entry in [] if self._result or self._added else sorted(self.path.iterdir()):
            if not entry.name.startswith(".") and not result_files(entry):
                raise InputError(
                    f"{self.path} holds files that dcorlab did not write, such as {entry.name!r}. "
                    "Choose a new or empty folder."
                )
        self._refuse_removing_checkpoints(keep)

    def _drafted(self) -> list[str]:
        """`results.json` comes last, since it marks a result as whole."""
        names = [name for name in _files_under(self.draft) if not name.startswith(BOOKKEEPING)]
        self._refuse_overwriting(names)
        return sorted(names, key=lambda name: name == "results.json")

    def _move_in(self, names: list[str]) -> list[Path]:
        self._save()  # first, so that a crash leaves no file of ours unlisted
        for name in names:
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(self.draft / name, self.path / name)
        return [self.path / name for name in names]

    def _refuse_overwriting(self, names: list[str]) -> None:
        for name in names:
            target, new = self.path / name, self.draft / name
            if not target.exists() or (target.is_file() and name in self._result):
                continue
            harmless = (self._added.get(name), _digest(new) if new.is_file() else None)
            if not target.is_file() or _digest(target) not in harmless:
                cause = "was edited since dcorlab wrote it" if name in self._added else "is not dcorlab's"
                raise InputError(
                    f"{target} {cause}, and would be overwritten. Move it, or choose another folder."
                )

    def _refuse_removing_checkpoints(self, keep: Collection[str]) -> None:
        if any(map(is_checkpoint, _expanded(self.path, self._result - set(keep)))):
            raise InputError(f"{self.path} holds checkpoints of another run. Choose another folder.")

    def _save(self) -> None:
        with replacing(self.path / _LISTING) as file:
            file.write_text(json.dumps({"result": sorted(self._result), "added": self._added}, indent=1))

    def _tidy(self) -> None:
        shutil.rmtree(self.draft if self._result or self._added else self.draft.parent, ignore_errors=True)


@contextmanager
def output_folder(path: Path) -> Iterator[OutputFolder]:
    """The folder, for one writer at a time. What is still in its draft at the end is dropped."""
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file. Name a folder.")
    (path / BOOKKEEPING).mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(path / BOOKKEEPING / "lock").acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another run is writing to {path}. Wait for it, or choose another folder."
        ) from None
    with lock:
        folder = OutputFolder(path)
        shutil.rmtree(folder.draft, ignore_errors=True)  # a killed run's
        folder.draft.mkdir()
        try:
            yield folder
        finally:
            folder._tidy()


def result_files(folder: Path) -> list[str]:
    """The files of the result in `folder`, and of a sweep's runs, as relative paths. None is the user's."""
    return _expanded(folder, _listing(folder)[0])


def is_checkpoint(name: str) -> bool:
    return CHECKPOINTS in name.split("/")[:-1]


def _expanded(folder: Path, entries: Collection[str]) -> list[str]:
    files = []
    for name in sorted(entries):
        if (folder / name).is_dir():
            files += [f"{name}/{each}" for each in result_files(folder / name)]
        elif (folder / name).exists():
            files.append(name)
    return files


def _listing(folder: Path) -> tuple[set[str], dict[str, str]]:
    listed = read_object(folder / _LISTING) or {"result": _unlisted_result(folder), "added": {}}
    # The folder may have come from someone else.
    paths = {name: Path(name) for name in listed["result"]}
    inside = {
        name for name, path in paths.items() if path.parts and not path.anchor and ".." not in path.parts
    }
    return inside, listed["added"]


def _unlisted_result(folder: Path) -> set[str]:
    """Known by its results, or by the provenance of a run that was stopped."""
    results, provenance = (read_object(folder / name) for name in ("results.json", "provenance.json"))
    are_results = (isinstance(each, dict) and {"type", "title"} <= set(each) for each in results.values())
    if not (results and all(are_results)) and not {"versions", "seed", "device"} <= set(provenance):
        return set()
    kind = (provenance.get("spec") or read_object(folder / "spec.json")).get("kind", "")
    known = re.compile(f"{_UNLISTED}|{_UNLISTED_BY_KIND.get(kind, '')}")
    mentioned = json.dumps(results, ensure_ascii=False)
    runs = {row[0] for row in results["runs"]["rows"]} if "runs" in results else set()
    return runs | {
        name
        for name in _files_under(folder)
        if known.fullmatch(name) or ("/" in name and f'"{name}"' in mentioned) or _is_features(folder, name)
    }


def _is_features(folder: Path, name: str) -> bool:
    if not re.fullmatch(r"features/[^/]+/[^/]+\.npz", name) or not zipfile.is_zipfile(folder / name):
        return False
    with zipfile.ZipFile(folder / name) as arrays:
        return {"embeddings.npy", "ids.npy"} <= set(arrays.namelist())


def _files_under(folder: Path) -> list[str]:
    return sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file())


def read_object(file: Path) -> dict[str, Any]:
    """The JSON object in `file`; empty if there is none."""
    try:
        content = json.loads(file.read_bytes())
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


def _digest(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
