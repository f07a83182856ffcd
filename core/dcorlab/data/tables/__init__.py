"""The one reader of tables, in any of their formats."""

import re
import zipfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath

import pandas as pd

from dcorlab.base.errors import InputError
from dcorlab.data._notes import Notes, plain
from dcorlab.data.files import is_document, refusing_damage
from dcorlab.data.split_words import split_word
from dcorlab.data.tables.arrow_files import ARROW_SUFFIXES, arrow_rows
from dcorlab.data.tables.delimited import read_delimited
from dcorlab.data.tables.json_files import json_rows
from dcorlab.data.tables.table import TEXT, FileRow, FileTable, check_width, text_of
from dcorlab.specs.reading import NONE

_JSON = (".jsonl", ".ndjson", ".json")
_SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *ARROW_SUFFIXES, *_JSON, *_SPREADSHEETS)
LOOSE_SUFFIXES = (".txt", ".json")  # most such files are no tables
A_MODELS_OUTPUT = re.compile(r"submission|predict|preds|(result|output)[^/]*$", re.IGNORECASE)

_SHEET = re.compile(r"(?<=\.xlsx|\.xlsm):.*|(?<=\.xls|\.ods):.*", re.IGNORECASE)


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


def read_tables(path: Path, name: str, notes: Notes, texts: Collection[str]) -> list[FileTable]:
    """The file's one table, or its sheets. A column called one of `texts` may hold sentences."""
    suffix, separator = path.suffix.lower(), ","
    sheets: Mapping[str, Iterable[FileRow]]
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
                rows, separator = read_delimited(path, name, " " if suffix == ".txt" else ",", texts)
                sheets = {name: rows}
    tables = [FileTable(title, _checked(rows, path, name), separator) for title, rows in sheets.items()]
    if not (tables := [table for table in tables if table.head]):
        raise InputError(f"{name} is empty.")
    return tables


def split_of(table: str) -> str:
    """The split that a table's name or its folder's speaks of, if any."""
    path = PurePosixPath(table.replace(":", "/"))
    return split_word(path.name) or split_word(path.parent.name)


def stacked(frames: Mapping[str, pd.DataFrame], notes: Notes) -> pd.DataFrame:
    """The tables one after another. Their names give the split, or else the column `table`."""
    held_out = notes.named("held_out", frames)
    for name, frame in frames.items():
        if held_out:
            frame["split"] = "test" if name in held_out else "train"
        elif len(frames) > 1 and (title := "split" if split_of(name) else "table") not in frame:
            frame[title] = split_of(name) or name
    whole = pd.concat(frames.values(), ignore_index=True).astype(TEXT).fillna("")
    return whole[notes.without_ignored(list(whole))]


def _checked(rows: Iterable[FileRow], path: Path, name: str) -> Iterator[FileRow]:
    with refusing_damage(path, name):
        for row in rows:
            check_width(len(row.cells), name)
            if row.cells:
                yield row


def _sheets(path: Path, name: str, notes: Notes) -> dict[str, list[FileRow]]:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as book:
            notes.limits.check("table_bytes", sum(entry.file_size for entry in book.infolist()) // 4, name)
    chosen = match[0][1:] if (match := _SHEET.search(notes.options.table or "")) else None
    sheets = pd.read_excel(
        path, [chosen] if chosen else None, header=None, dtype=object, na_filter=False, engine="calamine"
    )
    return {
        f"{name}:{sheet}" if len(sheets) > 1 else name: [
            FileRow.of(line, list(map(text_of, record)))
            for line, record in enumerate(frame.to_numpy().tolist(), 1)
        ]
        for sheet, frame in sheets.items()
    }
