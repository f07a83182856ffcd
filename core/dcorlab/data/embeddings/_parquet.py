"""Embeddings in Parquet: a column of vectors, or a column per dimension. Only what is used is read."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from dcorlab.base.errors import InputError
from dcorlab.data._notes import Notes
from dcorlab.data.disk_arrays import BLOCK_VALUES, Scratch
from dcorlab.data.embeddings._columns import Contents, choose_dimensions, numbered_series
from dcorlab.data.embeddings._csv import is_vector
from dcorlab.data.embeddings._ids import ID_NAMES
from dcorlab.data.labels.classes import LABEL_NAMES
from dcorlab.data.tables.arrow_files import open_arrow, plain_columns
from dcorlab.data.tables.table import column_names


def read_parquet(path: Path, notes: Notes, scratch: Scratch) -> Contents:
    """Parquet cannot give scattered rows, so the dimensions are decoded once, into `scratch`."""
    file = open_arrow(path)
    schema, rows = file.schema, file.rows
    spelled = dict(zip(column_names(schema.names, notes.name), schema.names, strict=True))
    titles = notes.without_ignored(list(spelled))
    depths = {title: _depth(schema.field(spelled[title]).type) for title in titles}
    numeric = {title for title in titles if depths[title] == 0}
    vectors = [title for title in titles if depths[title]]
    cells = set(plain_columns(file, notes, {*ID_NAMES, *LABEL_NAMES, *notes.kept}))
    worded = [title for title in titles if spelled[title] in cells and title not in numeric]

    def texts(titles: list[str]) -> dict[str, pd.Series]:
        notes.limits.check("embedding_values", rows * len(titles), notes.name)
        return {title: file.texts(spelled[title]) for title in titles}

    def is_whole(title: str) -> bool:
        return not any(np.any(_numbers(batch[0]) % 1 > 0) for batch in file.batches([spelled[title]], 2**16))

    columns = {key: some for key, some in texts(worded).items() if not (rows and is_vector(some[0]))}
    opaque = [title for title in titles if depths[title] is None and title not in columns]
    chosen = choose_dimensions(titles, numeric, vectors, opaque, is_whole, notes)
    is_packed = bool(depths[chosen[0]])
    skipped = set(chosen) | (numbered_series(sorted(numeric)) - notes.kept if is_packed else set())
    columns |= texts([title for title in titles if title in numeric and title not in skipped])
    columns = {title: columns[title] for title in titles if title in columns and title not in skipped}

    names = tuple(spelled[title] for title in chosen)
    count = sum(file.values[name] for name in names)
    notes.limits.check("unpacked_bytes", 4 * count, f"{notes.name}, once decoded,")
    batches = file.batches(names, max(1, BLOCK_VALUES * rows // max(1, count)))
    if is_packed:
        notes.facts["values"] = f"the column {names[0]!r}"
        return Contents(scratch.keep(_vectors(batches, f"{names[0]!r} of {notes.name}"), rows), columns)
    blocks = (np.stack([_numbers(batch.column(name)) for name in names]).T for batch in batches)
    return Contents(scratch.keep(blocks, rows), columns, names)


def _depth(kind: pa.DataType) -> int | None:
    """How many lists deep the numbers lie; None for anything else."""
    kind = getattr(kind, "storage_type", kind)  # a tensor is stored as a list
    if pa.types.is_struct(kind):  # Spark's vectors
        return (_depth(kind.field("values").type) or None) if kind.get_field_index("values") >= 0 else None
    if pa.types.is_nested(kind):
        inner = _depth(kind.value_type) if hasattr(kind, "value_type") else None
        return None if inner is None else inner + 1
    return 0 if pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind) else None


def _vectors(batches: Iterable[pa.RecordBatch], subject: str) -> Iterator[np.ndarray]:
    """Each batch of nested lists as an array. Every row must have the shape of the first."""
    expected: dict[int, int] = {}  # the lists' length at each depth
    start = 0
    for batch in filter(len, batches):
        array, shape = batch.column(0), [len(batch)]
        while depth := _depth((array := getattr(array, "storage", array)).type):
            if pa.types.is_struct(array.type):
                fields = dict(zip((field.name for field in array.type), array.flatten(), strict=True))
                indices = fields.get("indices", pa.nulls(0)).drop_null()
                if len(indices) and len(indices.flatten()):
                    raise InputError(f"{subject} holds sparse vectors. Save them as dense ones.")
                array = fields["values"]
                continue
            lengths = array.value_lengths().fill_null(0).to_numpy()
            shape.append(expected.setdefault(depth, int(lengths[:1].sum())))
            if len(odd := np.flatnonzero(lengths != shape[-1])):
                row = start + odd[0] * len(batch) // len(array) + 1
                unit = "numbers" if depth == 1 else "vectors"
                raise InputError(
                    f"In {subject}, row {row} has {lengths[odd[0]]} {unit}, but row 1 has {shape[-1]}."
                )
            array = array.flatten()
        yield _numbers(array).reshape(shape)
        start += len(batch)


def _numbers(array: pa.Array) -> np.ndarray:
    """A missing number is NaN."""
    array = array if pa.types.is_primitive(array.type) else array.cast(pa.float64())
    return array.to_numpy(zero_copy_only=False)
