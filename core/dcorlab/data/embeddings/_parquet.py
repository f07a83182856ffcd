"""Embeddings in Parquet: a column of vectors, or a column per dimension. Only what is used is read."""

from pathlib import Path
from typing import Any

import numpy as np

from dcorlab.base.errors import InputError
from dcorlab.data._notes import Notes
from dcorlab.data.delimited import column_names
from dcorlab.data.embeddings._columns import (
    ID_NAMES,
    Contents,
    choose_dimensions,
    from_numeric_columns,
    numbered_series,
)
from dcorlab.data.embeddings._csv import is_vector
from dcorlab.data.labels.classes import LABEL_NAMES
from dcorlab.data.tables import column_texts, open_parquet, parquet_cells, parquet_sizes


def read_parquet(path: Path, name: str, notes: Notes) -> Contents:
    import pyarrow as pa

    with open_parquet(path) as file:
        schema, sizes = file.schema_arrow, parquet_sizes(file)
        spelled = dict(zip(column_names(schema.names, name), schema.names, strict=True))
        titles = notes.without_ignored(list(spelled))
        depths = {title: _depth(schema.field(spelled[title]).type) for title in titles}
        numeric = {title for title in titles if depths[title] == 0}
        vectors = [title for title in titles if depths[title]]
        cells = set(parquet_cells(file, notes, {*ID_NAMES, *LABEL_NAMES, *notes.kept}))
        worded = [title for title in titles if spelled[title] in cells and title not in numeric]
        notes.limits.check("embedding_values", file.metadata.num_rows * max(1, len(worded)), name)

        def read(titles: list[str]) -> list[Any]:
            return file.read([spelled[title] for title in titles]).columns

        def texts(titles: list[str]) -> dict[str, list[str]]:
            return dict(zip(titles, map(column_texts, read(titles)), strict=True))

        columns = {key: some for key, some in texts(worded).items() if not (some and is_vector(some[0]))}
        opaque = [title for title in titles if depths[title] is None and title not in columns]
        chosen = choose_dimensions(titles, numeric, vectors, opaque, notes)
        notes.limits.check("embedding_values", sum(sizes[spelled[title]][0] for title in chosen), name)
        skipped = set(chosen) | (
            numbered_series(sorted(numeric)) - notes.kept if depths[chosen[0]] else set()
        )
        columns |= texts([title for title in titles if title in numeric and title not in skipped])
        columns = {title: columns[title] for title in titles if title in columns and title not in skipped}
        if depths[chosen[0]]:
            notes.facts["values"] = f"the column {spelled[chosen[0]]!r}"
            return Contents(
                _stacked(read(chosen)[0].combine_chunks(), f"{spelled[chosen[0]]!r} of {name}"), columns
            )
        plain = (
            each if pa.types.is_primitive(each.type) else each.cast(pa.float64()) for each in read(chosen)
        )
        return from_numeric_columns(
            chosen, spelled, np.stack([each.to_numpy() for each in plain], 1), columns, notes
        )


def _depth(kind: Any) -> int | None:
    """How many lists deep the numbers lie; None for anything else."""
    import pyarrow as pa

    kind = getattr(kind, "storage_type", kind)  # a tensor is stored as a list
    if pa.types.is_struct(kind):  # Spark's vectors
        return (_depth(kind.field("values").type) or None) if kind.get_field_index("values") >= 0 else None
    if pa.types.is_nested(kind):
        inner = _depth(kind.value_type) if hasattr(kind, "value_type") else None
        return None if inner is None else inner + 1
    return 0 if pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind) else None


def _stacked(array: Any, name: str) -> np.ndarray:
    import pyarrow as pa

    shape = [len(array)]
    while depth := _depth((array := getattr(array, "storage", array)).type):
        if pa.types.is_struct(array.type):
            fields = dict(zip((field.name for field in array.type), array.flatten(), strict=True))
            indices = fields.get("indices", pa.nulls(0)).drop_null()
            if len(indices) and len(indices.flatten()):
                raise InputError(f"{name} holds sparse vectors. Save them as dense ones.")
            array = fields["values"]
            continue
        lengths = array.value_lengths().fill_null(0).to_numpy()
        if len(odd := np.flatnonzero(lengths != lengths[:1])):
            row, unit = odd[0] * shape[0] // len(array) + 1, "numbers" if depth == 1 else "vectors"
            raise InputError(
                f"In {name}, row {row} has {lengths[odd[0]]} {unit}, but row 1 has {lengths[0]}."
            )
        shape.append(lengths.max(initial=0))
        array = array.flatten()
    array = array if pa.types.is_primitive(array.type) else array.cast(pa.float64())
    return array.to_numpy(zero_copy_only=False).reshape(shape)
