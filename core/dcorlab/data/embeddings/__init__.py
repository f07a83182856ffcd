"""Embeddings from files, and the matching of their rows to each other and to a dataset."""

import hashlib
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np

from dcorlab.base.errors import InputError
from dcorlab.data._wording import counted, quoted, some_of
from dcorlab.data.embeddings._arrays import read_npy, read_npz, read_parquet, read_safetensors
from dcorlab.data.embeddings._columns import take_ids
from dcorlab.data.embeddings._csv import read_csv
from dcorlab.data.labels.classes import (
    SEEDED_SPLIT,
    is_usable_split,
    other_columns,
    seeded_split,
    table_labels,
    take_split,
)
from dcorlab.data.labels.names import AMBIGUOUS, NOT_FOUND, ImageFinder
from dcorlab.data.limits import current_limits
from dcorlab.data.samples import UNLABELLED, LabelColumn, Samples, describe_columns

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
    columns: tuple[str, ...] | None = None  # the file's own names for the d dimensions
    other_columns: Mapping[str, LabelColumn] = field(default_factory=dict)  # no labels, but may be groups
    named_layers: Mapping[str, np.ndarray] = field(default_factory=dict)  # if the file holds several
    notes: Mapping[str, str] = field(default_factory=dict)  # the reader's part of `facts`

    def __len__(self) -> int:
        return len(self.values)

    @property
    def layers(self) -> Mapping[str, np.ndarray]:
        """[n, d] arrays by name, of which `values` is one. A file with one array calls it `embedding`."""
        return self.named_layers or {"embedding": self.values}

    @cached_property
    def fingerprint(self) -> str:
        """Changes with the numbers, ids, labels, groups or split, but not with the file's format."""
        digest = hashlib.sha256(ascii(self.ids).encode())
        arrays = {ascii((name, values.shape)): values for name, values in self.layers.items()}
        for name, column in {**self.labels, **self.other_columns}.items():
            arrays[ascii((name, column.classes))] = column.codes
        for title, array in (arrays | ({} if self.held_out is None else {"split": self.held_out})).items():
            digest.update(title.encode())
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:32]

    @property
    def facts(self) -> dict[str, str]:
        """What was read, in words."""
        names = f": {some_of(self.columns)}" if self.columns else ""
        facts = {"rows": f"{len(self):,}", "dimensions": f"{self.values.shape[1]:,}{names}"}
        if self.named_layers:
            facts["layers"] = some_of(list(self.named_layers), 30)
        return facts | describe_columns(self.labels, self.other_columns) | dict(self.notes)


@dataclass(frozen=True, eq=False)
class Aligned:
    """Row i of every array is sample i of `samples`. The lists have an entry for each file."""

    samples: Samples  # the dataset, if any, with the files' labels and groups
    values: list[np.ndarray]
    layers: list[dict[str, np.ndarray]]
    facts: list[dict[str, str]]  # the file's own, and how its rows were paired
    warnings: tuple[str, ...]

    @property
    def ids(self) -> tuple[str, ...]:
        return self.samples.ids

    @property
    def labels(self) -> Mapping[str, LabelColumn]:
        return self.samples.labels

    @property
    def held_out(self) -> np.ndarray:
        return self.samples.held_out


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
    warnings = tuple(f"{name}: {text}" for text in contents.warnings)
    others = other_columns(contents.columns, labels)
    return Embeddings(name, values, ids, labels, held_out, warnings, contents.names, others)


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
    pairs = list(zip(files, orders, strict=True))
    others = {
        key: column.select(order) for file, order in pairs for key, column in file.other_columns.items()
    }
    if images is None:
        held_out = splits[0] if splits else seeded_split(len(ids), labels)
        source = "as the file says" if splits else SEEDED_SPLIT
        images = Samples(
            files[0].name, ids, {}, held_out, None, np.arange(len(ids)), (), (), "embeddings", source
        )
    samples = replace(images, labels=labels, other_columns={**others, **images.other_columns})
    values = [file.values[order] for file, order in pairs]
    facts = [file.facts | {"paired": "by id" if file.ids else "by position"} for file in files]
    return Aligned(samples, values, [{"embedding": each} for each in values], facts, tuple(warnings))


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
