"""Datasets with a layout of their own: Clevr-4, CelebA, TinyImageNet and ImageNet's validation set."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np

from dcorlab.base.errors import InputError
from dcorlab.data._notes import Notes
from dcorlab.data._wording import quoted, some_of
from dcorlab.data.files import as_text, open_text
from dcorlab.data.labels.layouts import FileLayout
from dcorlab.data.media import has_media_suffix
from dcorlab.data.tables.delimited import delimited_rows, read_delimited
from dcorlab.data.tables.table import column_names

_CLEVR_FACTORS = ("shape", "texture", "color", "count")
_CELEBA_LISTS = ("list_attr_celeba.txt", "identity_celeba.txt", "list_eval_partition.txt")
_IMAGENET_PREFIX = "ilsvrc2012_val_"


def published_layout(
    folder: Path, paths: Sequence[str], others: Sequence[str], notes: Notes
) -> FileLayout | None:
    """The layout that a file among `others` gives away by its name, if any."""
    lists = [file for file in others if file.lower().rpartition("/")[2] in _CELEBA_LISTS]
    beside = {file.lower().rpartition("/")[2]: folder / file for file in lists}
    readers: dict[str, Callable[[Path, str, Sequence[str]], FileLayout | None]] = {
        "clevr_4_annots.json": _clevr4,
        "list_attr_celeba.txt": partial(_celeba, beside=beside),
        "val_annotations.txt": partial(_wnids, "TinyImageNet"),
        "loc_val_solution.csv": partial(_wnids, "ImageNet"),
        "ilsvrc2012_validation_ground_truth.txt": _imagenet_devkit,
    }
    for marker, read in readers.items():
        files = [file for file in others if file.lower().rpartition("/")[2] == marker]
        if len(files) > 1:
            raise InputError(f"The folder holds several datasets: {some_of(files)}. Register one at a time.")
        if files and (path := folder / files[0]).exists():
            notes.limits.check("table_bytes", path.stat().st_size, as_text(files[0]))
            if layout := read(path, as_text(files[0]), paths):
                layout.annotations = lists if files[0] in lists else files
                notes.facts["annotations"] = ", ".join(map(as_text, layout.annotations))
                notes.leave_out([paths[at] for at in sorted(layout.ignored)], "no label")
                return layout
    return None


def _clevr4(file: Path, name: str, paths: Sequence[str]) -> FileLayout:
    with open_text(file, name) as stream:
        text = stream.read()
    try:
        notes = {
            _stem(image): {key: str(fields[key]) for key in ("split", *_CLEVR_FACTORS)}
            for image, fields in json.loads(text).items()
        }
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{name} must map each image's id to its split, {', '.join(_CLEVR_FACTORS)} ({error})."
        ) from error
    rows = [notes.get(_stem(path), {}) for path in paths]
    layout = FileLayout(
        "Clevr-4", {factor: [row.get(factor, "") for row in rows] for factor in _CLEVR_FACTORS}
    )
    layout.held_out = np.array([row.get("split", "train") != "train" for row in rows])
    layout.split_source, layout.default_label = "held out: val", _CLEVR_FACTORS[0]
    return _only_listed(layout, name, paths, [bool(row) for row in rows])


def _celeba(file: Path, name: str, paths: Sequence[str], beside: Mapping[str, Path]) -> FileLayout:
    """A count, the attributes' names, and a row for each picture. The split and identities lie beside it."""

    def cells(table: str) -> dict[str, list[str]]:
        rows = delimited_rows(beside[table], table, " ") if table in beside else ()
        return {_stem(row.cells[0]): row.cells for row in rows}

    stems, attributes = list(map(_stem, paths)), cells(file.name.lower())
    header = next((row for row in attributes.values() if row[1:] and not has_media_suffix(row[0])), [])
    if odd := [
        attributes[stem][0] for stem in stems if len(attributes.get(stem, ["", *header])) != len(header) + 1
    ]:
        raise InputError(
            f"In {name}, {quoted(odd[0])} has not one value for each of the {len(header)} names."
        )

    def column(rows: Mapping[str, list[str]], at: int) -> list[str]:
        return ["".join(rows.get(stem, [])[at : at + 1]) for stem in stems]

    titles = column_names(header, name)
    layout = FileLayout("CelebA", {title: column(attributes, at) for at, title in enumerate(titles, start=1)})
    if identities := cells("identity_celeba.txt"):
        layout.columns["identity"] = column(identities, 1)
    if parts := cells("list_eval_partition.txt"):
        layout.held_out, layout.split_source = np.isin(column(parts, 1), ["1", "2"]), "held out: val, test"
    return _only_listed(layout, name, paths, [stem in attributes for stem in stems])


def _wnids(title: str, file: Path, name: str, paths: Sequence[str]) -> FileLayout:
    """Each validation picture's class, and then its boxes."""
    rows, _ = read_delimited(file, name, ",")
    wnids = {_stem(row.cell(0)): row.cell(1).partition(" ")[0] for row in rows}
    return _with_training_folders(title, name, paths, wnids)


def _imagenet_devkit(file: Path, name: str, paths: Sequence[str]) -> FileLayout | None:
    """The devkit numbers its classes in an order of its own, which only `meta.mat` gives."""
    from scipy.io import loadmat

    if not any(_stem(path).startswith(_IMAGENET_PREFIX) for path in paths):
        return None
    try:
        synsets = loadmat(file.with_name("meta.mat"), squeeze_me=True, variable_names=["synsets"])["synsets"]
        by_number = {str(int(synset["ILSVRC2012_ID"])): str(synset["WNID"]) for synset in synsets}
    except Exception as error:  # scipy raises many types on a damaged file
        raise InputError(f"The numbers in {name} need the devkit's meta.mat beside it, intact.") from error
    wnids = {}
    for row in delimited_rows(file, name, ","):
        if row.cell(0) not in by_number:
            raise InputError(f"{name}, line {row.line}: meta.mat has no class {quoted(row.cell(0))}.")
        wnids[f"{_IMAGENET_PREFIX}{row.line:08d}"] = by_number[row.cell(0)]
    return _with_training_folders("ImageNet", name, paths, wnids)


def _with_training_folders(
    title: str, name: str, paths: Sequence[str], wnids: Mapping[str, str]
) -> FileLayout:
    """Validation images take their class from `wnids`, and training images from the folder under `train`."""
    validation = [wnids.get(_stem(path), "") for path in paths]
    classes = [wnid or _training_class(path) for wnid, path in zip(validation, paths, strict=True)]
    layout = FileLayout(title, folders=classes)
    if any(validation) and classes != validation:
        layout.held_out, layout.split_source = np.array(list(map(bool, validation))), "held out: val"
    return _only_listed(layout, name, paths, list(map(bool, classes)))


def _training_class(path: str) -> str:
    folders = path.split("/")[:-1]
    return folders[folders.index("train") + 1] if "train" in folders[:-1] else ""


def _only_listed(layout: FileLayout, name: str, paths: Sequence[str], listed: Sequence[bool]) -> FileLayout:
    layout.ignored = {position for position, is_listed in enumerate(listed) if not is_listed}
    if len(layout.ignored) == len(paths):
        raise InputError(f"{name} names none of the images, such as {quoted(paths[0])}.")
    return layout


def _stem(path: str) -> str:
    return PurePosixPath(path).stem.lower()
