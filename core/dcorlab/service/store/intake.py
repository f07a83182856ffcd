"""Take in a folder or an upload. It is read first, so a refused one leaves nothing behind."""

import math
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from uuid import uuid4

from safetensors import SafetensorError, safe_open

from dcorlab.base.errors import InputError, did_you_mean
from dcorlab.data.archives import unpack
from dcorlab.data.embeddings import read_embeddings
from dcorlab.data.files import is_within
from dcorlab.data.folders import read_folder
from dcorlab.data.limits import current_limits
from dcorlab.data.samples import Samples
from dcorlab.service.input_schemas import EmbeddingsEntry, WeightsEntry
from dcorlab.service.store import Store, inputs, scratch
from dcorlab.service.store.inputs import Input, InputType

# A request should not wait for a million images to decode. The first job checks the rest.
_CHECK_SECONDS = 20
_STAGING = "upload-"


def register_folder(store: Store, name: str, path: str) -> tuple[Input, Samples]:
    """Registering the same folder under the same name again changes nothing."""
    roots = store.settings.data_roots
    folder = _resolve(path, roots)
    earlier = inputs.find(store, "dataset", name)
    repeated = earlier if earlier and earlier.path == str(folder) else None
    if not repeated:
        inputs.check_name(store, "dataset", name)
    images = read_folder(folder, name, store.settings.cache_dir, roots=roots, check_seconds=_CHECK_SECONDS)
    details = {"images": len(images), "roots": [str(root) for root in roots]}
    entry = Input("dataset", inputs.normal_name(name), details, path=str(folder))
    if repeated:
        inputs.save_details(store, entry, details)
    else:
        inputs.add(store, entry)
    return entry, images


def staging_folder(store: Store) -> AbstractContextManager[Path]:
    """A place for one upload in progress. What a killed server left is removed on the way."""
    for folder in partial_uploads(store):
        discard_partial(store, folder)
    return scratch.scratch_folder(store.settings, f"{_STAGING}{uuid4().hex}")


def partial_uploads(store: Store) -> list[Path]:
    return scratch.abandoned(store.settings, f"{_STAGING}*")


def discard_partial(store: Store, folder: Path) -> None:
    """With whatever was already unpacked or stored, unless the upload got as far as its row."""
    if not inputs.is_stored(store, upload := _stored_folder(folder)):
        inputs.discard_files(store, Input("dataset", "", {}, key=f"{upload}/file"))
    shutil.rmtree(folder, ignore_errors=True)


def add_archive(store: Store, name: str, file: Path) -> tuple[Input, Samples]:
    with _upload(store, "dataset", name, file) as entry:
        assert entry.key
        folder = inputs.unpacked_folder(store, entry.key)
        unpack(file, folder, current_limits())
        images = read_folder(folder, name, store.settings.cache_dir)
        entry.details.update(images=len(images), size=file.stat().st_size)
    return entry, images


def add_embeddings(store: Store, name: str, file: Path) -> EmbeddingsEntry:
    """`file` has the suffix of its format."""
    with _upload(store, "embeddings", name, file) as entry:
        embeddings = read_embeddings(file, name)
        entry.details.update(
            rows=len(embeddings),
            dimensions=embeddings.values.shape[1],
            has_ids=embeddings.ids is not None,
            label_columns=list(embeddings.labels),
            size=file.stat().st_size,
            warnings=list(embeddings.warnings),
        )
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
        entry.details.update(architecture=architecture, parameters=parameters, size=file.stat().st_size)
    return WeightsEntry(name=entry.name, **entry.details)


@contextmanager
def _upload(store: Store, type: InputType, name: str, file: Path) -> Iterator[Input]:
    """Once the block has filled in the details, store `file` and add its row."""
    key = f"{_stored_folder(file.parent)}/{type}{file.suffix}"
    entry = Input(type, inputs.normal_name(name), {}, key=key)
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
            if folder.is_dir():
                return folder.resolve()
        if inside[0].exists():
            raise InputError(f"{path!r} is a file, not a folder. To use an archive, upload it.")
        parent = inside[0].parent
        beside = parent.iterdir() if parent.is_dir() and is_within(parent, roots) else ()
        hint = did_you_mean(inside[0].name, [folder.name for folder in beside if folder.is_dir()])
    except OSError as error:
        raise InputError(f"Cannot open {path!r}: {error.strerror}.") from error
    raise InputError(f"There is no folder {path!r}.{hint}")
