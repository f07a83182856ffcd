"""Take in a folder or an upload. It is read first, so a refused one leaves nothing behind."""

import math
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from uuid import uuid4

from safetensors import SafetensorError, safe_open

from dcorlab.base.errors import InputError, did_you_mean
from dcorlab.data.archives import unpack
from dcorlab.data.embeddings import Embeddings, read_embeddings
from dcorlab.data.files import is_within
from dcorlab.data.folders import read_folder
from dcorlab.data.hub import hub_folder, is_hub_dataset, pinned
from dcorlab.data.limits import current_limits
from dcorlab.data.samples import Samples
from dcorlab.data.tables import TABLE_SUFFIXES
from dcorlab.service.input_schemas import EmbeddingsEntry, WeightsEntry
from dcorlab.service.store import Store, inputs, scratch
from dcorlab.service.store.inputs import Input, InputType
from dcorlab.specs.reading import NO_OPTIONS, ReadOptions

# A request should not wait for a million images to decode. The first job checks the rest.
_CHECK_SECONDS = 20
_STAGING = "upload-"
_STARTED = "started"


def register_folder(store: Store, name: str, path: str, options: ReadOptions) -> tuple[Input, Samples]:
    """The same folder may be registered under the same name again. It keeps its options unless given some."""
    roots = store.settings.data_roots
    if is_hub_dataset(path):
        folder = hub_folder(path, store.settings.cache_dir)
        path, details = pinned(path, folder), {}
    else:
        folder = _resolve(path, roots)
        path, details = str(folder), {"roots": list(map(str, roots))}
    earlier = inputs.find(store, "dataset", name)
    repeated = earlier if earlier and earlier.path == path else None
    if not repeated:
        inputs.check_name(store, "dataset", name)
    elif options == NO_OPTIONS:
        options = repeated.options
    entry = Input("dataset", inputs.normal_name(name), details, path=path)
    entry = replace(entry, id=repeated.id) if repeated else entry
    samples = _read_dataset(store, entry, folder, options)
    (inputs.save_details if repeated else inputs.add)(store, entry)
    return entry, samples


def read_dataset(
    store: Store, entry: Input, options: ReadOptions, check_seconds: float = _CHECK_SECONDS
) -> tuple[Input, Samples]:
    """Read a dataset as its files are now. Only if that works do `options` become its own."""
    now = replace(entry, details=dict(entry.details))
    samples = _read_dataset(store, now, inputs.dataset_folder(store, entry), options, check_seconds)
    # A slow reading must not put back options that were changed meanwhile.
    if now != entry and (options != entry.options or inputs.find(store, "dataset", entry.name) == entry):
        inputs.save_details(store, now)
    return now, samples


def open_embeddings(store: Store, entry: Input) -> Embeddings:
    file = inputs.fetch(store, entry)
    return read_embeddings(file, entry.name, options=entry.options, scratch_dir=store.settings.cache_dir)


def reread_embeddings(store: Store, name: str, options: ReadOptions) -> EmbeddingsEntry:
    entry = inputs.get(store, "embeddings", name)
    _read_embeddings(store, entry, inputs.fetch(store, entry), options)
    inputs.save_details(store, entry)
    return EmbeddingsEntry(name=entry.name, **entry.details)


@contextmanager
def staging_folder(store: Store) -> Iterator[Path]:
    """A place for one upload in progress. What a killed server left is removed on the way."""
    for folder in partial_uploads(store):
        discard_partial(store, folder)
    with scratch.scratch_folder(store.settings, f"{_STAGING}{uuid4().hex}") as folder:
        (folder / _STARTED).touch()
        yield folder


def upload_start_times(store: Store) -> Iterator[float]:
    for marker in store.settings.scratch_dir.glob(f"{_STAGING}*/{_STARTED}"):
        with suppress(FileNotFoundError):
            yield marker.stat().st_mtime


def partial_uploads(store: Store) -> list[Path]:
    return scratch.abandoned(store.settings, f"{_STAGING}*")


def discard_partial(store: Store, folder: Path) -> None:
    """With whatever was already unpacked or stored, unless the upload got as far as its row."""
    if not inputs.is_stored(store, upload := _stored_folder(folder)):
        inputs.discard_files(store, Input("dataset", "", {}, key=f"{upload}/file"))
    shutil.rmtree(folder, ignore_errors=True)


def add_dataset(store: Store, name: str, file: Path, options: ReadOptions) -> tuple[Input, Samples]:
    """`file` is an archive, or a table with its suffix."""
    with _upload(store, "dataset", name, file) as entry:
        assert entry.key
        folder = inputs.unpacked_folder(store, entry.key)
        unpack(file, folder, current_limits())
        samples = _read_dataset(store, entry, folder, options)
    return entry, samples


def add_embeddings(store: Store, name: str, file: Path, options: ReadOptions) -> EmbeddingsEntry:
    """`file` has the suffix of its format."""
    with _upload(store, "embeddings", name, file) as entry:
        _read_embeddings(store, entry, file, options)
    return EmbeddingsEntry(name=entry.name, **entry.details)


def add_weights(store: Store, name: str, file: Path, architecture: str) -> WeightsEntry:
    """Whether the keys fit `architecture` shows in the first job, since that takes torch."""
    with _upload(store, "weights", name, file) as entry:
        try:
            with safe_open(file, "np") as weights:
                keys = weights.keys()
                parameters = sum(math.prod(weights.get_slice(key).get_shape()) for key in keys)
        except SafetensorError as error:
            raise InputError(
                f"The upload is not a whole safetensors file ({error}). Pickles, such as .pt and .pth, "
                "are never loaded: convert one with safetensors.torch.save_file(state_dict, FILE)."
            ) from error
        if not parameters:
            raise InputError("The safetensors file holds no tensors.")
        entry.details.update(architecture=architecture, parameters=parameters)
    return WeightsEntry(name=entry.name, **entry.details)


def _read_dataset(
    store: Store, entry: Input, folder: Path, options: ReadOptions, check_seconds: float = _CHECK_SECONDS
) -> Samples:
    """Fills in the entry's details, as `_read_embeddings` does."""
    seconds = check_seconds if entry.path else None
    cache_dir = store.settings.cache_dir
    samples = read_folder(
        folder, entry.name, cache_dir, roots=entry.roots, check_seconds=seconds, options=options
    )
    entry.details.update(
        images=len(samples),
        modalities=list(samples.modalities),
        options=options.model_dump(exclude_defaults=True),
    )
    return samples


def _read_embeddings(store: Store, entry: Input, file: Path, options: ReadOptions) -> None:
    embeddings = read_embeddings(file, entry.name, options=options, scratch_dir=store.settings.cache_dir)
    entry.details.update(
        rows=len(embeddings),
        dimensions=embeddings.values.shape[1],
        has_ids=embeddings.ids is not None,
        label_columns=list(embeddings.table.titles),
        group_columns=[*embeddings.table.other_columns, *embeddings.table.labels],
        layers=list(embeddings.layers),
        warnings=[],
        facts=embeddings.facts,
        options=options.model_dump(exclude_defaults=True),
    )


@contextmanager
def _upload(store: Store, type: InputType, name: str, file: Path) -> Iterator[Input]:
    """Once the block has filled in the details, store `file` and add its row."""
    key = f"{_stored_folder(file.parent)}/{file.name}"
    entry = Input(type, inputs.normal_name(name), {"size": file.stat().st_size}, key=key)
    try:
        yield entry
        store.files.take(file, key)
        store.files.flush(key)
        inputs.add(store, entry)
    except BaseException:
        inputs.discard_files(store, entry)
        raise


def _stored_folder(staging: Path) -> str:
    return f"uploads/{staging.name.removeprefix(_STAGING)}"


def _resolve(path: str, roots: list[Path]) -> Path:
    if not roots:
        raise InputError("The server has no data root. Start it with --data-root DIR, or upload an archive.")
    # Checked before looking, so that the answer says nothing of what exists elsewhere.
    inside = [root / path for root in roots if is_within(root / path, roots)]
    if not inside:
        raise InputError(f"{path!r} is outside the data roots: {', '.join(map(str, roots))}.")
    try:
        for folder in inside:
            if folder.is_dir() or (folder.is_file() and folder.suffix.lower() in TABLE_SUFFIXES):
                return folder.resolve()
        if inside[0].exists():
            raise InputError(f"{path!r} is a file, and no table. To use an archive, upload it.")
        parent = inside[0].parent
        beside = parent.iterdir() if parent.is_dir() and is_within(parent, roots) else ()
        hint = did_you_mean(inside[0].name, [folder.name for folder in beside if folder.is_dir()])
    except OSError as error:
        raise InputError(f"Cannot open {path!r}: {error.strerror}.") from error
    raise InputError(f"There is no folder {path!r}.{hint}")
