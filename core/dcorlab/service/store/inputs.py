"""Users' named datasets, embeddings and weights: their rows, and their files on this machine.

An upload is stored as it came. Each machine that needs an archive's samples unpacks it into its own cache.
"""

import shutil
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from sqlalchemy import Connection, Row, select, union, update

from dcorlab.base.errors import InputError, did_you_mean
from dcorlab.data.archives import unpack_once
from dcorlab.data.catalogue import BUILT_IN
from dcorlab.data.files import is_within, list_files
from dcorlab.data.folders import forget_folder
from dcorlab.data.hub import hub_folder, is_hub_dataset
from dcorlab.data.limits import current_limits
from dcorlab.service.store import Store, jobs, tables, uses
from dcorlab.service.store.database import Now
from dcorlab.service.store.errors import ConflictError, NotFoundError
from dcorlab.specs.reading import ReadOptions

InputType = Literal["dataset", "embeddings", "weights"]

_inputs = tables.inputs


@dataclass(frozen=True)
class Input:
    type: InputType
    name: str
    details: dict[str, Any]
    path: str | None = None  # a registered folder or an `hf://` id at its commit, or else
    key: str | None = None  # uploads/<random>/<file>
    id: str = field(default_factory=lambda: jobs.new_id("d"))

    @classmethod
    def from_row(cls, row: Row) -> Self:
        return cls(row.type, row.name, row.details, row.path, row.key, row.id)

    @property
    def roots(self) -> list[Path] | None:
        """The data roots when the folder was registered; a worker is not told the server's."""
        return [Path(root) for root in self.details["roots"]] if "roots" in self.details else None

    @property
    def options(self) -> ReadOptions:
        return ReadOptions(**self.details.get("options", {}))


def names(store: Store, type: InputType) -> list[str]:
    return [entry.name for entry in every(store, type)]


def every(store: Store, type: InputType) -> list[Input]:
    with store.database.read() as connection:
        rows = connection.execute(select(_inputs).where(_inputs.c.type == type).order_by(_inputs.c.name))
        return [Input.from_row(row) for row in rows]


def find(store: Store, type: InputType, name: str) -> Input | None:
    if not name.isprintable():
        return None
    with store.database.read() as connection:
        row = connection.execute(select(_inputs).where(*_is(type, name))).one_or_none()
    return Input.from_row(row) if row else None


def get(store: Store, type: InputType, name: str) -> Input:
    if entry := find(store, type, name):
        return entry
    known = names(store, type) + (list(BUILT_IN) if type == "dataset" else [])
    raise NotFoundError(f"Unknown {type} {name!r}.{did_you_mean(name, known)}")


def bound(store: Store, job_id: str, type: InputType, name: str, *, from_trash: bool = False) -> Input | None:
    """The input that `name` stood for when the job was submitted, with the options that it had then."""
    with store.database.read() as connection:
        input_id, options = uses.binding_of(connection, job_id, type, name)
        if input_id is None or jobs.is_job_id(input_id):
            return None
        row = connection.execute(select(_inputs).where(_inputs.c.id == input_id)).first()
        if row is None and from_trash:
            deleted = select(tables.deleted_inputs).filter_by(id=input_id, is_purging=False)
            row = connection.execute(deleted).first()
    if row is None and from_trash:
        raise NotFoundError(f"The {type} {name!r} that job {job_id} read was deleted for good.")
    if row is None:
        raise uses.deleted_error(name)
    details = row.details if options is None else row.details | {"options": options}
    return Input(type, name, details, row.path, row.key, row.id) if row.type == type else None


def check_name(store: Store, type: InputType, name: str) -> None:
    """Refuse a name that cannot be used, before anything is uploaded or read."""
    is_plain = name.isprintable() and name == name.strip() and not set(name) & set("/\\")
    if not is_plain or not 0 < len(name) <= 100 or name.startswith("."):
        raise InputError(
            f"{name[:120]!r} cannot be a name. Use 1 to 100 characters, with no slash, "
            "no leading dot and no space at either end."
        )
    if type == "dataset" and name in BUILT_IN:
        raise ConflictError(f"{name!r} is a built-in dataset. Choose another name.")
    if type != "dataset" and jobs.is_job_id(name):
        raise InputError(f"{name!r} would be taken for a job's id. Choose another name.")
    with store.database.read() as connection:
        _refuse_taken(connection, type, name)


def add(store: Store, entry: Input) -> None:
    with store.database.write() as connection:
        insert(store, connection, entry)


def insert(store: Store, connection: Connection, entry: Input) -> None:
    _refuse_taken(connection, entry.type, entry.name)
    new = store.database.insert(_inputs).values(**vars(entry), created_at=Now())
    if connection.execute(new.on_conflict_do_nothing().returning(_inputs.c.name)).first() is None:
        raise _taken(entry.type, entry.name)


def save_details(store: Store, entry: Input) -> None:
    with store.database.write() as connection:
        connection.execute(update(_inputs).where(_inputs.c.id == entry.id).values(details=entry.details))


def is_stored(store: Store, upload: str) -> bool:
    """Whether an input, deleted or not, is kept in the folder `upload` of `Files`."""
    keys = union(select(_inputs.c.key), select(tables.deleted_inputs.c.key)).subquery()
    with store.database.read() as connection:
        return connection.scalar(select(keys).where(keys.c.key.startswith(f"{upload}/"))) is not None


def discard_files(store: Store, entry: Input) -> None:
    if entry.path:
        forget_folder(Path(entry.path), store.settings.cache_dir)
    if entry.key:
        store.files.delete(entry.key.rpartition("/")[0])
        folder = unpacked_folder(store, entry.key)
        forget_folder(folder, store.settings.cache_dir)
        shutil.rmtree(folder, ignore_errors=True)
        folder.with_suffix(".lock").unlink(missing_ok=True)


def unpacked_folder(store: Store, key: str) -> Path:
    return store.settings.cache_dir / "unpacked" / key.split("/")[1]


def dataset_folder(store: Store, entry: Input) -> Path:
    """Where a dataset's files are on this machine, fetched and unpacked if need be."""
    if entry.path and is_hub_dataset(entry.path):
        return hub_folder(entry.path, store.settings.cache_dir)
    if entry.path:
        if not is_within(entry.path, entry.roots or []):
            raise InputError(f"The folder of {entry.name!r} now leads outside the data roots.")
        if not Path(entry.path).exists():
            raise InputError(f"The folder of {entry.name!r}, {entry.path}, is gone or not on this machine.")
        return Path(entry.path)
    assert entry.key
    folder = unpacked_folder(store, entry.key)
    return unpack_once(lambda scratch: fetch(store, entry, scratch), folder, current_limits())


def checked_folder(store: Store, entry: Input) -> Path:
    """`dataset_folder`, for a reader that follows links."""
    folder = dataset_folder(store, entry)
    if entry.path and folder.is_dir():
        list_files(folder, current_limits(), entry.roots)  # links may have been added since
    return folder


def normal_name(name: str) -> str:
    """Names that are made from macOS file names have their accents apart from the letters."""
    return unicodedata.normalize("NFC", name)


def fetch(store: Store, entry: Input, staging: Path | None = None) -> Path:
    """The upload on this machine. With `staging`, a remote one is copied there, not into the cache."""
    assert entry.key
    if store.files.size(entry.key) is None:
        raise InputError(f"The stored file of {entry.name!r} is missing. Delete it and upload it again.")
    if staging is None or store.files.is_local:
        return store.files.local(entry.key)
    store.files.download(entry.key, copy := staging / entry.key.rpartition("/")[2])
    return copy


def _is(type: InputType, name: str) -> tuple[Any, ...]:
    return _inputs.c.type == type, _inputs.c.name == normal_name(name)


def _refuse_taken(connection: Connection, type: InputType, name: str) -> None:
    # Embeddings and weights both stand for a model in a spec, so they share their names.
    rivals = ("dataset",) if type == "dataset" else ("embeddings", "weights")
    same = select(_inputs.c.type).where(_inputs.c.type.in_(rivals), _inputs.c.name == normal_name(name))
    if rival := connection.scalar(same):
        raise _taken(rival, name)


def _taken(type: str, name: str) -> ConflictError:
    what = "A dataset is" if type == "dataset" else f"Uploaded {type} are"
    return ConflictError(f"{what} already called {name!r}. Choose another name, or delete that first.")
