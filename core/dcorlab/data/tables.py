"""A table in any of its formats, as rows of text."""

import json
import re
import zipfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from dcorlab.base.errors import InputError
from dcorlab.data._notes import Notes, plain
from dcorlab.data.delimited import Delimited, Row, open_text
from dcorlab.data.files import is_document
from dcorlab.specs.reading import NONE

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

_JSON = (".jsonl", ".ndjson", ".json")
_SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", *_JSON, *_SPREADSHEETS)
LOOSE_SUFFIXES = (".txt", ".json")  # most such files are no tables

_MOST_COLUMNS = 2000
_LONGEST_LABEL_BYTES = 256
_BETWEEN_RECORDS = re.compile(r"(?:\s|```\w*)*+")
_SHEET = re.compile(r"(?<=\.xlsx|\.xlsm):.*|(?<=\.xls|\.ods):.*", re.IGNORECASE)


class Table(NamedTuple):
    name: str  # the file, and `:sheet` in a workbook of several
    rows: list[Row]  # where the format names its columns, their names are a first row, of line 0
    separator: str = ","


def table_files(files: Sequence[str], notes: Notes) -> list[str]:
    """Those of a dataset's `files` that are to be read as tables."""
    tables = [file for file in files if file.lower().endswith(TABLE_SUFFIXES)]
    if notes.options.table is None:
        return [file for file in tables if not is_document(file)]
    if notes.options.table == NONE:
        return []
    sheet = match[0] if (match := _SHEET.search(notes.options.table)) else ""
    chosen = [name.removesuffix(sheet) for name in notes.named("table", [file + sheet for file in tables])]
    notes.require("table")
    return [file for file in chosen if plain(file + sheet) == plain(notes.options.table)] or chosen


def read_tables(path: Path, name: str, notes: Notes, texts: Collection[str]) -> list[Table]:
    """The file's one table, or its sheets. A column called one of `texts` may hold sentences."""
    suffix = path.suffix.lower()
    with refusing_damage(path, name):
        if suffix == ".parquet":
            tables = [Table(name, _parquet_rows(path, name, notes, texts))]
        else:
            notes.limits.check("table_bytes", path.stat().st_size, name)
            if suffix in _SPREADSHEETS:
                tables = _sheets(path, name, notes)
            elif suffix in _JSON:
                tables = [Table(name, _json_rows(path, name))]
            else:
                tables = [_delimited(path, name, texts)]
    if not (tables := [table for table in tables if table.rows]):
        raise InputError(f"{name} is empty.")
    _check_width(max(len(row.cells) for table in tables for row in table.rows), name)
    return tables


@contextmanager
def refusing_damage(path: Path, name: str) -> Iterator[None]:
    """Each format's library has errors of its own for a damaged file."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error).replace(str(path), name)[:200].rstrip(".")
        raise InputError(f"Cannot read {name} as a {path.suffix.lower()} file: {cause}.") from error


def text_of(value: object) -> str:
    """A cell of any type as text; empty if it is missing."""
    if isinstance(value, list) and len(value) < 2:
        return text_of(value[0]) if value else ""
    if isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if value is None or value != value:
        return ""
    return (value if isinstance(value, bytes) else str(value).encode(errors="backslashreplace")).decode()


def open_parquet(path: Path) -> "pq.ParquetFile":
    """Text comes as dictionaries, in which a repeated value is held once."""
    import pyarrow.parquet as pq

    columns = [column.path for column in pq.read_metadata(path).schema]
    return pq.ParquetFile(path, read_dictionary=columns, buffer_size=2**20, pre_buffer=False)


def parquet_sizes(file: "pq.ParquetFile") -> dict[str, tuple[int, int]]:
    """Each column's values and bytes, without reading it."""
    sizes = dict.fromkeys(file.schema_arrow.names, (0, 0))
    for group in map(file.metadata.row_group, range(file.num_row_groups)):
        for part in map(group.column, range(group.num_columns)):
            column = part.path_in_schema
            while column not in sizes and column:  # the leaf of a list is called `name.list.element`
                column = column.rpartition(".")[0]
            values, size = sizes[column]
            sizes[column] = (values + part.num_values, size + part.total_uncompressed_size)
    return sizes


def parquet_cells(file: "pq.ParquetFile", notes: Notes, wanted: Collection[str]) -> list[str]:
    """The columns of plain, short values. Of long ones, only those that are `wanted` or in an option."""
    import pyarrow as pa

    names, sizes = file.schema_arrow.names, parquet_sizes(file)
    named = {
        name for option in ("id", "labels", "quantities", "split") for name in notes.named(option, names)
    }
    cells = []
    for field in file.schema_arrow:
        kind = getattr(field.type, "storage_type", field.type)
        is_short = sizes[field.name][1] <= _LONGEST_LABEL_BYTES * (file.metadata.num_rows + 100)
        is_wanted = field.name in named or plain(field.name) in wanted
        if not pa.types.is_nested(kind) and (is_wanted or (is_short and "binary" not in str(kind))):
            cells.append(field.name)
    return cells


def column_texts(column: "pa.ChunkedArray") -> list[str]:
    texts: list[str] = []
    for chunk in column.chunks:
        if hasattr(chunk, "dictionary"):
            words = list(map(text_of, chunk.dictionary.to_pylist()))
            texts += ["" if at is None else words[at] for at in chunk.indices.to_pylist()]
        else:
            texts += map(text_of, chunk.to_pylist())
    return texts


def _delimited(path: Path, name: str, texts: Collection[str]) -> Table:
    rows = Delimited.open(path, name, " " if path.suffix.lower() == ".txt" else ",", texts)
    return Table(name, list(rows), rows.separator)


def _parquet_rows(path: Path, name: str, notes: Notes, texts: Collection[str]) -> list[Row]:
    with open_parquet(path) as file:
        _check_width(len(file.schema_arrow), name)
        names, sizes = parquet_cells(file, notes, texts), parquet_sizes(file)
        notes.limits.check("table_bytes", sum(max(sizes[column]) for column in names), name)
        unread = [column for column in file.schema_arrow.names if column not in names]
        is_label = any("label" in column.lower() for column in unread)
        notes.leave_out(unread, f"lists, bytes or long text in {name}", warn=is_label)
        columns = map(column_texts, file.read(names).columns)
    return _numbered([names, *zip(*columns, strict=True)], start=0)


def _sheets(path: Path, name: str, notes: Notes) -> list[Table]:
    import pandas as pd

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as book:
            notes.limits.check("table_bytes", sum(entry.file_size for entry in book.infolist()) // 4, name)
    chosen = match[0][1:] if (match := _SHEET.search(notes.options.table or "")) else None
    sheets = pd.read_excel(
        path, [chosen] if chosen else None, header=None, dtype=object, na_filter=False, engine="calamine"
    )
    return [
        Table(f"{name}:{sheet}" if len(sheets) > 1 else name, _numbered(frame.to_numpy().tolist(), start=1))
        for sheet, frame in sheets.items()
    ]


def _json_rows(path: Path, name: str) -> list[Row]:
    """JSON Lines, or one JSON document that holds a table."""
    with open_text(path, name) as lines:
        text = "".join(lines)
    decoder = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=lambda _: None)
    records: list[tuple[int, Any]] = []
    line, start, end = 1, 0, 0
    while (end := _BETWEEN_RECORDS.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line, start = line + text.count("\n", start, end), end
        try:
            record, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(f"{name}, line {line} is not a whole JSON object ({error.msg}).") from error
        records.append((line, record))
    if len(records) == 1 and (name.lower().endswith(".json") or isinstance(records[0][1], list)):
        records = list(enumerate(_records_of(records[0][1]), start=1))

    columns: dict[str, None] = {}
    for at, (line, record) in enumerate(records):
        if not isinstance(record, dict):
            raise InputError(f"{name}, line {line} is not a JSON object.")
        records[at] = (line, record := {plain(str(key)): value for key, value in record.items()})
        columns |= dict.fromkeys(record)
        _check_width(len(columns), name)
    rows = [Row.of(line, [_json_text(record.get(key)) for key in columns]) for line, record in records]
    return [Row.of(0, list(columns)), *rows] if rows else []


def _json_text(value: object) -> str:
    return json.dumps(value) if isinstance(value, bool) else text_of(value)


def _records_of(document: Any) -> list[Any]:
    """Records or pairs, also under a key or by split; `{file: label}`; `{file: record}`; or whole columns."""
    import pandas as pd

    if isinstance(document, dict):
        lists = {key: each for key, each in document.items() if isinstance(each, list) and each}
        nested = {key: each for key, each in lists.items() if isinstance(each[0], dict | list)}
        if lists.keys() >= {"columns", "data"}:  # pandas' orient="split"
            return pd.DataFrame(**document, dtype=object).reset_index(names="").to_dict("records")
        if "train" in nested:
            return [{"split": key} | record for key, each in nested.items() for record in _records_of(each)]
        if len(lists) == len(nested) == 1:
            return _records_of(*nested.values())
        if all(isinstance(each, dict) or (isinstance(each, list) and each[1:]) for each in document.values()):
            frame = pd.DataFrame(document, dtype=object)
            frame = frame.T if frame.shape[1] > len(frame) else frame
            return frame.reset_index(names="", drop=isinstance(frame.index, pd.RangeIndex)).to_dict("records")
        document = list(map(list, document.items()))
    is_pair = [isinstance(each, list) and len(each) == 2 for each in document]
    return [{"file": file, "label": label} for file, label in document] if all(is_pair) else list(document)


def _numbered(records: Sequence[Sequence[object]], start: int) -> list[Row]:
    rows = (Row.of(line, list(map(text_of, record))) for line, record in enumerate(records, start))
    return [row for row in rows if row.cells]


def _check_width(columns: int, name: str) -> None:
    if columns > _MOST_COLUMNS:
        raise InputError(f"{name} has more than {_MOST_COLUMNS:,} columns, too many for a dataset's table.")
