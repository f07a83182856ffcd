"""Datasets of pictures, text or sound: built in, registered or uploaded."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from dcorlab.base.errors import InputError, did_you_mean
from dcorlab.data.catalogue import BUILT_IN
from dcorlab.data.limits import Limits, current_limits
from dcorlab.data.samples import UNLABELLED, LabelColumn, Samples
from dcorlab.data.splits import balanced_order
from dcorlab.data.tables import TABLE_SUFFIXES
from dcorlab.service.input_schemas import (
    Dataset,
    DatasetEntry,
    FolderRegistration,
    LabelCounts,
    Rereading,
    Sample,
)
from dcorlab.service.store import inputs, intake, trash
from dcorlab.service.store.errors import ConflictError
from dcorlab.service.store.inputs import Input
from dcorlab_server.dependencies import DatasetsDep, Force, StoreDep
from dcorlab_server.uploads import UPLOAD_WITH_OPTIONS, CheckSize, Options, check_upload, received

router = APIRouter(tags=["datasets"])

_TEXT_START = 1000


@router.get("/datasets")
def list_datasets(store: StoreDep) -> list[DatasetEntry]:
    own = [_entry(entry.name, entry) for entry in inputs.every(store, "dataset")]
    return own + [_entry(name, None) for name in BUILT_IN]


@router.post("/datasets", status_code=201)
def register_dataset(folder: FolderRegistration, store: StoreDep, datasets: DatasetsDep) -> Dataset:
    """Name a folder or a table under a data root, which is read in place, or a dataset on the Hub."""
    entry, images = intake.register_folder(store, folder.name, folder.path, folder.options)
    datasets.remember(entry, images)
    return _describe(entry.name, entry, images)


@router.put("/datasets/{name}", response_model=Dataset, **UPLOAD_WITH_OPTIONS)
async def upload_dataset(
    name: str,
    request: Request,
    store: StoreDep,
    datasets: DatasetsDep,
    options: Options,
    filename: Annotated[
        str | None, Query(description="A table's, for its suffix; by default `name`.")
    ] = None,
    check_size: CheckSize = None,
) -> Any:
    """The body is a zip or tar archive, or a table of texts. The answer comes once it is ready to use."""
    await check_upload(request, store, "dataset", name, check_size)
    if check_size is not None:
        return Response(status_code=204)
    async with received(request, store, _stored_name(filename or name)) as file:
        entry, images = await run_in_threadpool(intake.add_dataset, store, name, file, options)
    datasets.remember(entry, images)
    return await run_in_threadpool(_describe, entry.name, entry, images)


@router.patch("/datasets/{name}")
def reread_dataset(name: str, change: Rereading, store: StoreDep, datasets: DatasetsDep) -> Dataset:
    """Read the files with other options. If that is refused, the earlier ones stay."""
    if (entry := datasets.find(name)) is None:
        raise ConflictError(f"{name} is built in, and takes no reading options.")
    entry, images = intake.read_dataset(store, entry, change.options)
    datasets.remember(entry, images)
    return _describe(entry.name, entry, images)


@router.get("/datasets/{name}")
def get_dataset(name: str, datasets: DatasetsDep) -> Dataset:
    entry = datasets.find(name)
    return _describe(name, entry, datasets.images(name, entry, renew=True))


@router.delete("/datasets/{name}", status_code=204)
def delete_dataset(name: str, store: StoreDep, force: Force = False) -> None:
    """It can be restored until it is pruned. A registered folder's files are never touched."""
    trash.delete_input(store, "dataset", name, force=force)


@router.get("/datasets/{name}/samples")
def list_samples(
    name: str,
    datasets: DatasetsDep,
    count: Annotated[int, Query(ge=1, le=1000)] = 24,
    seed: Annotated[int, Query(ge=0, lt=2**31)] = 0,
    column: str | None = None,
    label: str | None = None,
) -> list[Sample]:
    """A seeded sample, balanced over the classes of `column`, or of its class `label` alone."""
    images = datasets.images(name, datasets.find(name))
    if images is None:
        return []
    # A preview needs no answer to which column is the label.
    column = column or next(iter(images.labels), None)
    if column or label is not None:
        chosen = images.column(column)
    else:
        chosen = LabelColumn((), np.full(len(images), UNLABELLED))
    order = balanced_order(chosen.codes, seed)
    if label is not None:
        if label not in chosen.classes:
            raise InputError(f"{name} has no class {label!r}.{did_you_mean(label, chosen.classes)}")
        order = order[chosen.codes[order] == chosen.classes.index(label)]
    return [
        Sample(
            id=images.ids[at],
            labels={title: each.class_of(at) for title, each in images.labels.items()},
            held_out=bool(images.held_out[at]),
            text=images.text(at)[:_TEXT_START] if "text" in images.modalities else None,
        )
        for at in order[:count].tolist()
    ]


@router.get("/limits")
def get_limits() -> Limits:
    return current_limits()


def _stored_name(filename: str) -> str:
    """A table keeps its suffix and, for the option `table`, as much of its name as is safe."""
    file = PurePosixPath(filename)
    if file.suffix.lower() not in TABLE_SUFFIXES:
        return "dataset"
    return (re.sub(r"[^\w .-]", "_", file.stem).lstrip("._ ")[:50] or "table") + file.suffix


def _entry(name: str, entry: Input | None) -> DatasetEntry:
    if entry is None:
        return DatasetEntry(name=name, source="built-in", description=BUILT_IN[name])
    return DatasetEntry(
        name=entry.name,
        source="folder" if entry.path else "upload",
        description=entry.path
        or f"An uploaded {'archive' if str(entry.key).endswith('/dataset') else 'table'}.",
        **entry.details,
    )


def _describe(name: str, entry: Input | None, images: Samples | None) -> Dataset:
    known = _entry(name, entry).model_dump(exclude={"images", "modalities"})
    if images is None:
        return Dataset(**known)
    held_out = int(images.held_out.sum())
    return Dataset(
        **known,
        images=len(images),
        modalities=list(images.modalities),
        facts=images.facts,
        label_columns=[*images.labels, *images.quantities, *images.unsettled],
        group_columns=[*images.other_columns, *images.labels],
        layout=images.layout,
        splits={"train": len(images) - held_out, "held_out": held_out},
        split_source=images.split_source,
        labels={title: _count(column) for title, column in images.labels.items()},
        unreadable=len(images.unreadable),
        warnings=list(images.warnings),
        fingerprint=images.fingerprint,
    )


def _count(column: LabelColumn) -> LabelCounts:
    unlabelled, *counts = np.bincount(column.codes - UNLABELLED, minlength=len(column.classes) + 1).tolist()
    return LabelCounts(classes=dict(zip(column.classes, counts, strict=True)), unlabelled=unlabelled)
