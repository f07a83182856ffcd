"""Well-known datasets whose layout is their own: Clevr-4, TinyImageNet and ImageNet's validation set."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from dcorlab.base.errors import InputError
from dcorlab.data._notes import Notes
from dcorlab.data._wording import counted, quoted, some_of
from dcorlab.data.delimited import Delimited, open_text
from dcorlab.data.files import as_text
from dcorlab.data.labels.layouts import Layout

_CLEVR_FACTORS = ("shape", "texture", "color", "count")
_IMAGENET_PREFIX = "ilsvrc2012_val_"


def published_layout(
    folder: Path, paths: Sequence[str], others: Sequence[str], notes: Notes
) -> Layout | None:
    """The layout that a file among `others` gives away by its name, if any."""
    readers: dict[str, Callable[[Path, str, Sequence[str]], Layout | None]] = {
        "clevr_4_annots.json": _clevr4,
        "val_annotations.txt": _tiny_imagenet,
        "loc_val_solution.csv": _imagenet,
        "ilsvrc2012_validation_ground_truth.txt": _imagenet_devkit,
    }
    for marker, read in readers.items():
        files = [file for file in others if file.lower().rpartition("/")[2] == marker]
        if len(files) > 1:
            raise InputError(f"The folder holds several datasets: {some_of(files)}. Register one at a time.")
        if files and (path := folder / files[0]).exists():
            notes.limits.check("table_bytes", path.stat().st_size, as_text(files[0]))
            if layout := read(path, as_text(files[0]), paths):
                notes.facts["annotations"] = as_text(files[0])
                if left_out := [paths[at] for at in sorted(layout.ignored)]:
                    notes.leave_out(left_out, "no label")
                    count, example = counted(len(left_out), "image"), quoted(left_out[0])
                    notes.warnings.append(f"Left out {count} with no label, such as {example}.")
                return layout
    return None


def _clevr4(file: Path, name: str, paths: Sequence[str]) -> Layout:
    with open_text(file, name) as lines:
        text = "".join(lines)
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
    layout = Layout("Clevr-4", {factor: [row.get(factor, "") for row in rows] for factor in _CLEVR_FACTORS})
    layout.held_out = np.array([row.get("split", "train") != "train" for row in rows])
    layout.split_source = "held out: val"
    return _only_listed(layout, name, paths, [bool(row) for row in rows])


def _tiny_imagenet(file: Path, name: str, paths: Sequence[str]) -> Layout:
    wnids = {_stem(row.cell(0)): row.cell(1) for row in Delimited(file, name, "\t")}
    return _with_training_folders("TinyImageNet", name, paths, wnids)


def _imagenet(file: Path, name: str, paths: Sequence[str]) -> Layout:
    rows = Delimited.open(file, name)
    wnids = {_stem(row.cell(0)): row.cell(1).partition(" ")[0] for row in rows}
    return _with_training_folders("ImageNet", name, paths, wnids)


def _imagenet_devkit(file: Path, name: str, paths: Sequence[str]) -> Layout | None:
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
    for row in Delimited(file, name, ","):
        if row.cell(0) not in by_number:
            raise InputError(f"{name}, line {row.line}: meta.mat has no class {quoted(row.cell(0))}.")
        wnids[f"{_IMAGENET_PREFIX}{row.line:08d}"] = by_number[row.cell(0)]
    return _with_training_folders("ImageNet", name, paths, wnids)


def _with_training_folders(title: str, name: str, paths: Sequence[str], wnids: Mapping[str, str]) -> Layout:
    """Validation images take their class from `wnids`, and training images from the folder under `train`."""
    validation = [wnids.get(_stem(path), "") for path in paths]
    classes = [wnid or _training_class(path) for wnid, path in zip(validation, paths, strict=True)]
    layout = Layout(title, folders=classes)
    if any(validation) and classes != validation:
        layout.held_out, layout.split_source = np.array(list(map(bool, validation))), "held out: val"
    return _only_listed(layout, name, paths, list(map(bool, classes)))


def _training_class(path: str) -> str:
    folders = path.split("/")[:-1]
    return folders[folders.index("train") + 1] if "train" in folders[:-1] else ""


def _only_listed(layout: Layout, name: str, paths: Sequence[str], listed: Sequence[bool]) -> Layout:
    layout.ignored = {position for position, is_listed in enumerate(listed) if not is_listed}
    if len(layout.ignored) == len(paths):
        raise InputError(f"{name} names none of the images, such as {quoted(paths[0])}.")
    return layout


def _stem(path: str) -> str:
    return PurePosixPath(path).stem.lower()
