"""A table in any of its formats, as rows of text."""

import re
import zipfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, islice, repeat
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from dcorlab.base.errors import InputError
from dcorlab.data._notes import Notes, plain
from dcorlab.data.files import is_document
from dcorlab.data.split_words import split_word
from dcorlab.data.tables.arrow_files import ARROW_SUFFIXES, arrow_rows
from dcorlab.data.tables.cells import HEAD_ROWS, Body, RawRow, Strings, check_width, text_of
from dcorlab.data.tables.delimited import Delimited
from dcorlab.data.tables.json_files import json_rows
from dcorlab.specs.reading import NONE

_JSON = (".jsonl", ".ndjson", ".json")
_SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *ARROW_SUFFIXES, *_JSON, *_SPREADSHEETS)
LOOSE_SUFFIXES = (".txt", ".json")  # most such files are no tables
A_MODELS_OUTPUT = re.compile(r"submission|predict|preds|(result|output)[^/]*$", re.IGNORECASE)

_SHEET = re.compile(r"(?<=\.xlsx|\.xlsm):.*|(?<=\.xls|\.ods):.*", re.IGNORECASE)


class RawTable(NamedTuple):
    name: str  # the file, and `:sheet` in a workbook of several
    head: list[RawRow]  # the first of `rows`
    rows: Iterator[RawRow]  # they can be gone through once, and are read as that happens
    separator: str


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


def read_tables(path: Path, name: str, notes: Notes, texts: Collection[str]) -> list[RawTable]:
    """The file's one table, or its sheets. A column called one of `texts` may hold sentences."""
    suffix, separator = path.suffix.lower(), ","
    sheets: Mapping[str, Iterable[RawRow]]
    with refusing_damage(path, name):
        if suffix in ARROW_SUFFIXES:
            sheets = {name: arrow_rows(path, name, notes, texts)}
        else:
            notes.limits.check("table_bytes", path.stat().st_size, name)
            if suffix in _SPREADSHEETS:
                sheets = _sheets(path, name, notes)
            elif suffix in _JSON:
                sheets = {name: json_rows(path, name)}
            else:
                file = Delimited.open(path, name, " " if suffix == ".txt" else ",", texts)
                sheets, separator = {name: file}, file.separator
    tables = []
    for title, given in sheets.items():
        if head := list(islice(rows := _checked(given, path, name), HEAD_ROWS)):
            tables.append(RawTable(title, head, chain(head, rows), separator))
    if not tables:
        raise InputError(f"{name} is empty.")
    return tables


def split_of(table: str) -> str:
    """The split that a table's name or its folder's speaks of, if any."""
    path = PurePosixPath(table.replace(":", "/"))
    return split_word(path.name) or split_word(path.parent.name)


def stacked(bodies: Mapping[str, Body], notes: Notes) -> dict[str, Strings]:
    """Each column over all tables. Their names give the split, or else the column `table`."""
    held_out, parts = notes.named("held_out", bodies), []
    for name, (lines, columns) in bodies.items():
        if held_out:
            columns = columns | {"split": _repeated("test" if name in held_out else "train", len(lines))}
        elif len(bodies) > 1:
            title = "split" if split_of(name) else "table"
            columns = columns | {title: columns.get(title) or _repeated(split_of(name) or name, len(lines))}
        parts.append((len(lines), columns))
    titles = notes.without_ignored(list({title: None for _, columns in parts for title in columns}))
    return {
        title: Strings(
            chunk
            for count, columns in parts
            for chunk in (columns.get(title) or _repeated("", count)).array.chunks
        )
        for title in titles
    }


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


def _checked(rows: Iterable[RawRow], path: Path, name: str) -> Iterator[RawRow]:
    with refusing_damage(path, name):
        for row in rows:
            check_width(len(row.cells), name)
            if row.cells:
                yield row


def _repeated(text: str, count: int) -> Strings:
    return Strings.of(repeat(text, count))


def _sheets(path: Path, name: str, notes: Notes) -> dict[str, list[RawRow]]:
    import pandas as pd

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as book:
            notes.limits.check("table_bytes", sum(entry.file_size for entry in book.infolist()) // 4, name)
    chosen = match[0][1:] if (match := _SHEET.search(notes.options.table or "")) else None
    sheets = pd.read_excel(
        path, [chosen] if chosen else None, header=None, dtype=object, na_filter=False, engine="calamine"
    )
    return {
        f"{name}:{sheet}" if len(sheets) > 1 else name: [
            RawRow.of(line, list(map(text_of, record)))
            for line, record in enumerate(frame.to_numpy().tolist(), 1)
        ]
        for sheet, frame in sheets.items()
    }
