"""Read and write one file of embeddings."""

import hashlib
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np

from dcorlab.base.atomic import replacing
from dcorlab.base.errors import InputError
from dcorlab.data._notes import Notes
from dcorlab.data._wording import counted, quoted, some_of
from dcorlab.data.embeddings._arrays import read_npy, read_npz, read_safetensors
from dcorlab.data.embeddings._columns import INDEX_NAMES, counts_rows, take_ids
from dcorlab.data.embeddings._csv import read_csv
from dcorlab.data.embeddings._doubts import doubts_about
from dcorlab.data.embeddings._parquet import read_parquet
from dcorlab.data.files import as_text
from dcorlab.data.labels.classes import sort_columns, take_split
from dcorlab.data.samples import LabelColumn, describe_columns
from dcorlab.data.tables import refusing_damage
from dcorlab.specs.reading import NO_OPTIONS, ReadOptions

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
    is_index: bool = False  # the ids are a saved index that only counts the rows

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


def check_suffix(filename: str) -> str:
    """The lower-case suffix of a file of embeddings."""
    suffix = Path(filename).suffix.lower()
    if suffix not in _READERS:
        raise InputError(f"{quoted(filename)} is not a file of embeddings. Use {', '.join(SUFFIXES)}.")
    return suffix


def read_embeddings(
    path: str | PathLike[str],
    name: str | None = None,
    *,
    options: ReadOptions = NO_OPTIONS,
    keep: Iterable[str | None] = (),
) -> Embeddings:
    """One row per sample, with the file's ids and labels. Arrays of more than two axes are flattened.

    Columns in `keep`, such as a job's groups, are never dimensions. The file need not have them.
    """
    path = Path(path)
    notes = Notes(name := name or path.name, options, keep)
    read = _READERS[check_suffix(path.name)]
    with refusing_damage(path, name):
        contents = read(path, name, notes)
    values = _matrix(contents.values, name)
    layers = {
        layer: values if array is contents.values else _matrix(array, f"{quoted(layer)} in {name}")
        for layer, array in contents.layers.items()
    }
    contents.columns = {
        key: [as_text(cell.strip()) for cell in cells] for key, cells in contents.columns.items()
    }
    title, ids = take_ids(contents.columns, notes) or (None, None)
    for layer, array in (layers or {"": values}).items():
        if len(unusable := np.flatnonzero(~np.isfinite(array).all(axis=1))):
            first = f"row {unusable[0] + 1}" + (f" ({quoted(ids[unusable[0]])})" if ids else "")
            where = f" of {quoted(layer)}" if layer else ""
            raise InputError(
                f"{name} has NaN or infinity in {counted(len(unusable), 'row')}{where}, first in {first}."
            )
    if len(shape := list(contents.values.shape)) > 2:
        notes.facts["shape"] = f"{shape}, flattened after the first axis"
        if not ids and shape[0] < shape[1]:
            notes.warnings.append(f"The first axis of {shape} is taken as the samples.")
    notes.warnings += doubts_about(values, contents.names, ids, notes)

    is_index = bool(ids and title in INDEX_NAMES and not options.id and counts_rows(ids))
    notes.facts["ids"] = "none" if title is None else "row numbers" if is_index else f"the column {title!r}"
    held_out = take_split(contents.columns, notes)
    if held_out is not None:
        notes.facts["split"] = f"{int(held_out.sum()):,} held out"
    labels, others = sort_columns(contents.columns, notes)
    facts = notes.finish()
    warnings = tuple(f"{name}: {text}" for text in notes.warnings)
    return Embeddings(
        name, values, ids, labels, held_out, warnings, contents.names, others, layers, facts, is_index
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
        arrays.setdefault(title, np.array([*column.classes, ""], dtype=str)[column.codes])  # UNLABELLED is -1
    # np.savez would take a column called "file" for its own argument.
    with replacing(Path(path)) as draft, zipfile.ZipFile(draft, "w", compresslevel=1) as archive:
        for key, array in arrays.items():
            # Text is padded to its longest cell, while floats hardly shrink.
            archive.compression = zipfile.ZIP_STORED if array is values else zipfile.ZIP_DEFLATED
            with archive.open(f"{key}.npy", "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, array, allow_pickle=False)


def _matrix(values: np.ndarray, name: str) -> np.ndarray:
    values = np.atleast_1d(values)
    if values.dtype.kind not in "fiub":
        raise InputError(f"{name} must hold real numbers, not {values.dtype}.")
    if len(values) < 2 or not values.size:  # two rows can be the vectors of two classes
        raise InputError(f"{name} has the shape {values.shape}; at least 2 rows of numbers are needed.")
    is_narrow = np.can_cast(values.dtype, np.float32)
    return np.require(values.reshape(len(values), -1), np.float32 if is_narrow else np.float64, ["C", "W"])
