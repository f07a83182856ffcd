"""Embeddings from files, and the matching of their rows to each other and to a dataset."""

import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path

import numpy as np

from dcorlab.base.errors import InputError
from dcorlab.data._wording import counted, quoted, some_of
from dcorlab.data.embeddings._arrays import read_npy, read_npz, read_parquet, read_safetensors
from dcorlab.data.embeddings._columns import take_ids
from dcorlab.data.embeddings._csv import read_csv
from dcorlab.data.labels.classes import is_usable_split, seeded_split, table_labels, take_split
from dcorlab.data.labels.names import AMBIGUOUS, NOT_FOUND, ImageFinder
from dcorlab.data.limits import current_limits
from dcorlab.data.samples import UNLABELLED, LabelColumn, Samples

_READERS = {
    ".npy": read_npy,
    ".npz": read_npz,
    ".safetensors": read_safetensors,
    ".parquet": read_parquet,
    ".csv": read_csv,
    ".tsv": read_csv,
}
SUFFIXES = tuple(_READERS)


@dataclass(frozen=True, eq=False)
class Embeddings:
    name: str
    values: np.ndarray  # [n, d], float32 or float64, all finite
    ids: tuple[str, ...] | None = None
    labels: Mapping[str, LabelColumn] = field(default_factory=dict)
    held_out: np.ndarray | None = None
    warnings: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.values)


@dataclass(frozen=True, eq=False)
class Aligned:
    """Row i of every array is the sample `ids[i]`."""

    values: list[np.ndarray]
    ids: tuple[str, ...]
    labels: Mapping[str, LabelColumn]
    held_out: np.ndarray
    warnings: tuple[str, ...]


def check_suffix(filename: str) -> str:
    """The lower-case suffix of a file of embeddings."""
    suffix = Path(filename).suffix.lower()
    if suffix not in _READERS:
        raise InputError(f"{quoted(filename)} is not a file of embeddings. Use {', '.join(SUFFIXES)}.")
    return suffix


def read_embeddings(path: str | PathLike[str], name: str | None = None) -> Embeddings:
    """One row per sample, with the file's ids and labels. Arrays of more than two axes are flattened."""
    path = Path(path)
    name = name or path.name
    suffix = check_suffix(path.name)
    try:
        contents = _READERS[suffix](path, name, current_limits())
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each format's library has errors of its own for a damaged file
        cause = getattr(error, "strerror", None) or str(error).replace(str(path), name)[:200].rstrip(".")
        raise InputError(f"Cannot read {name} as a {suffix} file: {cause}.") from error

    values = np.atleast_1d(contents.values)
    if values.dtype.kind not in "fiub":
        raise InputError(f"{name} must hold real numbers, not {values.dtype}.")
    if len(values) < 2 or not values.size:  # two rows can be the vectors of two classes
        raise InputError(f"{name} has the shape {values.shape}; at least 2 rows of numbers are needed.")
    is_narrow = np.can_cast(values.dtype, np.float32)
    values = np.require(values.reshape(len(values), -1), np.float32 if is_narrow else np.float64, ["C", "W"])
    ids = take_ids(contents.columns, name)
    if len(unusable := np.flatnonzero(~np.isfinite(values).all(axis=1))):
        first = f"row {unusable[0] + 1}" + (f" ({quoted(ids[unusable[0]])})" if ids else "")
        raise InputError(f"{name} has NaN or infinity in {counted(len(unusable), 'row')}, first in {first}.")
    held_out = take_split(contents.columns)
    labels = table_labels(contents.columns, contents.warnings)
    return Embeddings(
        name, values, ids, labels, held_out, tuple(f"{name}: {text}" for text in contents.warnings)
    )


def write_embeddings(
    path: str | PathLike[str],
    values: np.ndarray,
    ids: Sequence[str],
    labels: Mapping[str, LabelColumn] | None = None,
) -> None:
    """An `.npz` file with the arrays `embeddings`, `ids` and one of class names per label column."""
    arrays = {"embeddings": values, "ids": np.array(ids, dtype=str)}
    for title, column in (labels or {}).items():
        arrays.setdefault(title, _class_names(column))
    with zipfile.ZipFile(
        path, "w"
    ) as archive:  # np.savez would take a column called "file" for its own argument
        for key, array in arrays.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, array, allow_pickle=False)


def align(files: Sequence[Embeddings], images: Samples | None = None) -> Aligned:
    """Put the rows of `files` in the order of `images` or, without images, of the first file with ids.

    Rows are matched by id. A file without ids is matched by position, where only one order is possible.
    """
    with_ids = [file for file in files if file.ids is not None]
    lead = images if images is not None else (with_ids or files)[0]
    ids = lead.ids or tuple(map(str, range(len(lead))))
    orders = [_row_order(file, lead) for file in files]
    warnings = [text for file in files for text in file.warnings]
    if by_position := [file.name for file in files if file.ids is None and file is not lead]:
        for file, order in zip(files, orders, strict=True):
            if images is None and np.any(order != np.arange(len(order))):
                raise InputError(
                    f"{by_position[0]} has no ids, and {lead.name} and {file.name} are in different orders, "
                    "so its rows cannot be matched. Add an id column."
                )
        warnings.append(
            f"With no ids in {some_of(by_position)}, rows are matched to {lead.name} by position."
        )

    labels = dict(images.labels) if images is not None else {}
    splits = [images.held_out] if images is not None else []
    for file, order in zip(files, orders, strict=True):
        for title, column in file.labels.items():
            ordered = replace(column, codes=column.codes[order])
            if differing := _disagreements(labels.setdefault(title, ordered), ordered):
                problem = f"In {counted(differing, 'row')}, {file.name} has another {quoted(title)}"
                if by_position:
                    raise InputError(f"{problem}, so the rows seem to be in another order. Add an id column.")
                warnings.append(f"{problem}, which is not used.")
        if file.held_out is not None and is_usable_split(file.held_out[order], labels):
            splits.append(file.held_out[order])
    values = [file.values[order] for file, order in zip(files, orders, strict=True)]
    return Aligned(
        values, ids, labels, splits[0] if splits else seeded_split(len(ids), labels), tuple(warnings)
    )


def _row_order(file: Embeddings, lead: Embeddings | Samples) -> np.ndarray:
    """For each sample of `lead`, its row in `file`."""
    if file.ids is None or lead.ids is None:
        if len(file) != len(lead):
            raise InputError(
                f"{file.name} has {counted(len(file), 'row')}, but {lead.name} has {len(lead):,}. "
                "Without ids, the lengths must be equal."
            )
        return np.arange(len(file))

    known = lead.ids + (lead.unreadable if isinstance(lead, Samples) else ())
    positions = {sample: position for position, sample in enumerate(known)}
    found = np.array([positions.get(sample, NOT_FOUND) for sample in file.ids])
    if isinstance(lead, Samples) and np.any(found == NOT_FOUND):
        finder = ImageFinder(known)
        found = np.array([finder.find(sample) for sample in file.ids])
    matched = np.flatnonzero((found >= 0) & (found < len(lead)))
    rows_per_sample = np.bincount(found[matched], minlength=len(lead))
    problems = {
        f"only in {file.name}": [file.ids[at] for at in np.flatnonzero(found == NOT_FOUND)],
        f"only in {lead.name}": [lead.ids[at] for at in np.flatnonzero(rows_per_sample == 0)],
        "could mean several images": [file.ids[at] for at in np.flatnonzero(found == AMBIGUOUS)],
        "named by several rows": [lead.ids[at] for at in np.flatnonzero(rows_per_sample > 1)],
    }
    if details := [f"{len(ids):,} {what} ({some_of(ids)})" for what, ids in problems.items() if ids]:
        raise InputError(f"The ids of {file.name} and {lead.name} differ: {'; '.join(details)}.")
    return matched[np.argsort(found[matched])]


def _class_names(column: LabelColumn) -> np.ndarray:
    return np.array([*column.classes, ""], dtype=str)[column.codes]  # UNLABELLED picks the last


def _disagreements(first: LabelColumn, second: LabelColumn) -> int:
    """Rows labelled differently. Columns with no class in common name them differently, as 0 and `cat`."""
    if set(first.classes).isdisjoint(second.classes):
        return 0
    both = (first.codes != UNLABELLED) & (second.codes != UNLABELLED)
    return int(np.sum(both & (_class_names(first) != _class_names(second))))
