"""Read and write files of embeddings."""

import zipfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from dcorlab.base.atomic import replacing
from dcorlab.base.errors import InputError
from dcorlab.data._notes import Notes
from dcorlab.data._wording import quoted
from dcorlab.data.disk_arrays import BLOCK_VALUES, AnyArray, DiskArray, Scratch, blocks_of, float_type
from dcorlab.data.embeddings._arrays import load_tensors, read_npy, read_npz, read_safetensors, read_tensors
from dcorlab.data.embeddings._contradictions import check_numbers
from dcorlab.data.embeddings._csv import read_csv
from dcorlab.data.embeddings._ids import INDEX_NAMES, counts_rows, take_ids
from dcorlab.data.embeddings._pairing import align
from dcorlab.data.embeddings._parquet import read_parquet
from dcorlab.data.embeddings._record import Embeddings
from dcorlab.data.files import refusing_damage
from dcorlab.data.labels.columns import sort_columns
from dcorlab.data.labels.own_split import take_split
from dcorlab.data.samples import LabelColumn
from dcorlab.data.tables.table import TEXT
from dcorlab.specs.reading import NO_OPTIONS, ReadOptions

__all__ = [
    "PICKLED_SUFFIXES",
    "SUFFIXES",
    "Embeddings",
    "align",
    "check_suffix",
    "read_embeddings",
    "without_pickles",
    "write_embeddings",
]

_READERS = {".npy": read_npy, ".npz": read_npz, ".safetensors": read_safetensors, ".parquet": read_parquet}
_READERS |= dict.fromkeys((".csv", ".tsv", ".txt", ".vec"), read_csv)
SUFFIXES = tuple(_READERS)
PICKLED_SUFFIXES = (".pt", ".pth")


def check_suffix(filename: str) -> str:
    """The lower-case suffix of a file of embeddings that can be read without unpickling."""
    suffix = Path(filename).suffix.lower()
    if suffix in PICKLED_SUFFIXES:
        raise InputError(
            f"{quoted(filename)} is a pickle, which the service never loads. "
            "Upload it with `dcorlab embeddings upload`, which converts it."
        )
    if suffix not in _READERS:
        raise InputError(f"{quoted(filename)} is not a file of embeddings. Use {', '.join(SUFFIXES)}.")
    return suffix


def read_embeddings(
    path: str | PathLike[str],
    name: str | None = None,
    *,
    options: ReadOptions = NO_OPTIONS,
    keep: Iterable[str | None] = (),
    scratch_dir: Path | None = None,
    on_rows: Callable[[int, int], None] | None = None,
) -> Embeddings:
    """One row per sample, with the file's ids and labels. Arrays of more than two axes are flattened.

    Columns in `keep`, such as a job's groups, are never dimensions. The file need not have them.
    A large array stays on disk: in the file itself, or decoded into a temporary one in `scratch_dir`.
    """
    path = Path(path)
    notes = Notes(name := name or path.name, options, keep)
    scratch = Scratch(name, notes.limits, scratch_dir, on_rows)
    read = read_tensors if path.suffix.lower() in PICKLED_SUFFIXES else _READERS[check_suffix(path.name)]
    if options.header and read is not read_csv:
        raise InputError(f"The reading option 'header' is for files of text, and {name} is none.")
    with refusing_damage(path, name):
        contents = read(path, notes, scratch)
    if len(shape := list(contents.values.shape)) > 2:
        notes.facts["shape"] = f"{shape}, flattened after the first axis"
    cells = {
        title: pd.Series(texts, dtype=TEXT).str.strip().str.normalize("NFC")
        for title, texts in contents.columns.items()
    }
    title, ids = take_ids(cells, notes) or (None, None)

    layers = {}
    for layer, array in (contents.layers or {"": contents.values}).items():
        subject = f"{quoted(layer)} in {name}" if layer else name
        layers[layer] = _matrix(array, subject, options, scratch)
        check_numbers(layers[layer], array, subject, contents.names, ids, options, scratch)
        if array is contents.values:
            values = layers[layer]
    if options.numbers in ("transposed", "bits"):
        notes.facts["numbers"] = "transposed" if options.numbers == "transposed" else "unpacked into bits"

    has_saved_index = title in INDEX_NAMES and not options.id
    is_counted = has_saved_index and counts_rows(ids or ())
    notes.facts["ids"] = "none" if title is None else "row numbers" if is_counted else f"the column {title!r}"
    if (held_out := take_split(cells, notes)) is not None:
        notes.facts["split"] = f"{int(held_out.sum()):,} held out"
    table = sort_columns(cells, notes, held_out)
    names = None if options.numbers == "bits" else contents.names
    named_layers = layers if contents.layers else {}
    return Embeddings(
        name, values, ids, table, held_out, names, named_layers, notes.finish(), has_saved_index, options
    )


def write_embeddings(
    path: str | PathLike[str],
    values: np.ndarray,
    ids: Sequence[str],
    labels: Mapping[str, LabelColumn | np.ndarray] | None = None,
) -> None:
    """An `.npz` file with the arrays `embeddings`, `ids` and one for each column of classes or quantities."""
    arrays = {"embeddings": values, "ids": np.array(list(ids), dtype=str)}
    for title, column in (labels or {}).items():
        if isinstance(column, LabelColumn):
            column = np.array([*column.classes, ""], dtype=str)[column.codes]  # UNLABELLED is -1
        arrays.setdefault(title, column)
    _write_npz(Path(path), arrays)


def without_pickles(path: Path, folder: Path) -> Path:
    """A file that can be uploaded: `path` itself, or its tensors as an `.npz` file in `folder`."""
    if path.suffix.lower() not in PICKLED_SUFFIXES:
        return path
    with refusing_damage(path, path.name):
        _write_npz(converted := folder / f"{path.stem}.npz", load_tensors(path))
    return converted


def _write_npz(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    # np.savez would take a column called "file" for its own argument.
    with replacing(path) as draft, zipfile.ZipFile(draft, "w", compresslevel=1) as archive:
        for key, array in arrays.items():
            # Text is padded to its longest cell, while floats hardly shrink.
            archive.compression = zipfile.ZIP_STORED if array.dtype.kind == "f" else zipfile.ZIP_DEFLATED
            with archive.open(f"{key}.npy", "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, array, allow_pickle=False)


def _matrix(array: AnyArray, subject: str, options: ReadOptions, scratch: Scratch) -> AnyArray:
    """[n, d] floats, of which any rows are quick to read."""
    if array.dtype.kind not in "fiub":
        raise InputError(f"{subject} must hold real numbers, not {array.dtype}.")
    if not array.ndim or len(array) < 2 or not array.size:  # two rows can be the vectors of two classes
        raise InputError(f"{subject} has the shape {array.shape}; at least 2 rows of numbers are needed.")
    blocks = (block.reshape(len(block), -1) for block in blocks_of(array))
    if options.numbers == "bits":
        return scratch.keep(_unpacked_bits(array, blocks, subject), len(array))
    if isinstance(array, DiskArray) and array.size > BLOCK_VALUES and not array.is_by_column:
        return replace(array, shape=(len(array), array.size // len(array)), dtype=float_type(array.dtype))
    return scratch.keep(blocks, len(array))


def _unpacked_bits(array: AnyArray, blocks: Iterable[np.ndarray], subject: str) -> Iterable[np.ndarray]:
    """sentence-transformers' `ubinary` is the bytes themselves, and its `binary` the bytes less 128."""
    lowest = -128 if any(block.min() < 0 for block in blocks_of(array)) else 0
    for block in blocks:
        if not np.array_equal(block, np.rint(block).clip(lowest, lowest + 255)):
            raise InputError(f"{subject} holds other numbers than bytes, so 'numbers=bits' does not fit it.")
        yield np.unpackbits((block.astype(np.int16) - lowest).astype(np.uint8), axis=1)
