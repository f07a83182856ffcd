"""Parquet and Arrow files, with the classes that Hugging Face's `datasets` lists in them."""

from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from dcorlab.base.errors import InputError
from dcorlab.data._notes import Notes, plain
from dcorlab.data._wording import quoted
from dcorlab.data.tables.table import BATCH_ROWS, FileRow, check_width, series_of, text_of

ARROW_SUFFIXES = (".parquet", ".arrow")

_LONGEST_LABEL_BYTES = 256


class ArrowFile(NamedTuple):
    """What is known without reading any column."""

    schema: pa.Schema
    rows: int
    values: dict[str, int]  # in each column, with those in its lists
    sizes: dict[str, int]  # each column's bytes
    batches: Callable[[Sequence[str], int], Iterator[pa.RecordBatch]]  # of these columns, of that many rows

    def texts(self, column: str) -> pd.Series:
        return series_of([_texts(batch[0]) for batch in self.batches([column], 2**16)])


def open_arrow(path: Path) -> ArrowFile:
    if path.suffix.lower() == ".arrow":
        table = pa.ipc.open_stream(pa.memory_map(str(path))).read_all()
        sizes = {name: table[name].nbytes for name in table.column_names}
        return ArrowFile(
            table.schema,
            len(table),
            dict.fromkeys(sizes, len(table)),
            sizes,
            lambda columns, rows: iter(table.select(columns).to_batches(rows)),
        )

    file = pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False)
    values, sizes = (dict.fromkeys(file.schema_arrow.names, 0) for _ in range(2))
    for group in map(file.metadata.row_group, range(file.num_row_groups)):
        for part in map(group.column, range(group.num_columns)):
            column = part.path_in_schema
            while column not in sizes and column:  # the leaf of a list is called `name.list.element`
                column = column.rpartition(".")[0]
            values[column] += part.num_values
            sizes[column] += part.total_uncompressed_size
    return ArrowFile(
        file.schema_arrow,
        file.metadata.num_rows,
        values,
        sizes,
        # Each of Arrow's threads would keep memory of its own.
        lambda columns, rows: file.iter_batches(rows, columns=columns, use_threads=False),
    )


def plain_columns(file: ArrowFile, notes: Notes, wanted: Collection[str]) -> list[str]:
    """The columns of plain, short values. Of long ones, only those that are `wanted` or in an option."""
    names = file.schema.names
    named = {
        name for option in ("id", "labels", "quantities", "split") for name in notes.named(option, names)
    }
    columns = []
    for field in file.schema:
        kind = getattr(field.type, "storage_type", field.type)
        is_short = file.sizes[field.name] <= _LONGEST_LABEL_BYTES * (file.rows + 100)
        is_wanted = field.name in named or plain(field.name) in wanted
        if not pa.types.is_nested(kind) and (is_wanted or (is_short and "binary" not in str(kind))):
            columns.append(field.name)
    return columns


def arrow_rows(
    path: Path, name: str, notes: Notes, texts: Collection[str], used: Collection[str] = ()
) -> Iterator[FileRow]:
    """The plain columns and those called one of `texts`. The caller reads the columns `used` itself."""
    file = open_arrow(path)
    check_width(len(file.schema), name)
    columns = plain_columns(file, notes, texts)
    notes.limits.check("table_bytes", sum(max(file.values[key], file.sizes[key]) for key in columns), name)
    unread = [column for column in file.schema.names if column not in (*columns, *used)]
    notes.leave_out(unread, "lists, bytes or long text")
    _declare_classes(file.schema, name, notes)
    yield FileRow.of(0, columns)
    line = size = 0
    for batch in file.batches(columns, BATCH_ROWS):
        notes.limits.check("table_bytes", size := size + batch.nbytes, name)  # a dictionary may unfold
        cells = [_texts(column).to_pylist() for column in batch.columns]
        for at in range(len(batch)):
            yield FileRow.of(line := line + 1, [texts[at] for texts in cells])


def _declare_classes(schema: pa.Schema, name: str, notes: Notes) -> None:
    if b"ClassLabel" not in (schema.metadata or {}).get(b"huggingface", b""):
        return
    from datasets import ClassLabel, Features

    for column, feature in Features.from_arrow_schema(schema).items():
        if isinstance(feature, ClassLabel):
            classes = notes.declared_classes.setdefault(plain(column), feature.names)
            if classes != feature.names:
                raise InputError(
                    f"{name} lists other classes for {quoted(column)} than the files before it. "
                    "Name the files of one dataset in the reading option 'table'."
                )


def _texts(column: pa.Array) -> pa.Array:
    if pa.types.is_integer(column.type) or column.type in (pa.string(), pa.large_string()):
        return column.cast(pa.large_string()).fill_null("")
    return pa.array(map(text_of, column.to_pylist()), pa.large_string())
