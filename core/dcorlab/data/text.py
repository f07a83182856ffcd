"""Datasets of sentences: tables with a `text` column."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from dcorlab.base.errors import InputError
from dcorlab.data._notes import Notes, plain
from dcorlab.data._wording import counted, shortened, some_of
from dcorlab.data.delimited import column_names, columns_of
from dcorlab.data.files import as_text
from dcorlab.data.labels.classes import LONGEST_ID, choose_split, sort_columns, take_split
from dcorlab.data.labels.layouts import split_word, wrapping_folder
from dcorlab.data.limits import LimitError
from dcorlab.data.samples import MIN_SAMPLES, Samples
from dcorlab.data.tables import LOOSE_SUFFIXES, Table, read_tables
from dcorlab.specs.reading import NONE

ROW_NUMBERS = "row numbers from 0"

_TEXT_NAMES = ("text", "sentence", "caption")
_ID_NAMES = ("id", "sample_id", "idx", "index", "")  # the last is an index that pandas saved
_ROWS_TO_JUDGE_BY = 60

_Columns = dict[str, list[str]]


class _Part(NamedTuple):
    """One table's rows."""

    lines: list[int]
    texts: list[str]
    columns: _Columns


def read_texts(folder: Path, files: Sequence[str], notes: Notes) -> Samples | None:
    """The rows of all `files` with a column of text, in order; None if there is no such table."""
    names = [plain(notes.options.text)] if notes.options.text else _TEXT_NAMES
    wrapper = len(wrapping_folder(files))
    parts: dict[str, _Part] = {}
    for file in files:
        try:
            tables = read_tables(folder / file, as_text(file[wrapper:]), notes, names)
        except InputError as error:
            if isinstance(error, LimitError) or len(files) == 1 or not file.lower().endswith(LOOSE_SUFFIXES):
                raise
            notes.leave_out([file], str(error).rstrip("."), warn=True)
            continue
        for table in tables:
            if part := _read(table, names, notes):
                parts[table.name] = part
        size = sum(sum(map(len, part.texts)) for part in parts.values())
        notes.limits.check("table_bytes", size, notes.name)
    if not parts:
        return None

    texts = [text for part in parts.values() for text in part.texts]
    columns = _joined(parts, notes)
    places = [f"{name}, line {line}" for name, part in parts.items() for line in part.lines]
    blank = [at for at, text in enumerate(texts) if not text.strip()]
    notes.leave_out([places[at] for at in blank], "no text", warn=True)
    kept = [at for at, text in enumerate(texts) if text.strip()]
    if len(kept) < MIN_SAMPLES:
        raise InputError(f"{notes.name} has {counted(len(kept), 'text')}; at least {MIN_SAMPLES} are needed.")
    if shared := sum(len(set(part.texts)) for part in parts.values()) - len(set(texts)):
        notes.warnings.append(
            f"{counted(shared, 'text')} stand in more than one of {some_of(list(parts))}. "
            "If a table is a copy, name the right one in the reading option 'table'."
        )

    ids, left_out = _ids(columns, kept, blank, notes)
    columns = {title: [cells[at] for at in kept] for title, cells in columns.items() if title}
    own_split = take_split(columns, notes)
    labels, others = sort_columns(columns, notes)
    held_out, split_source = choose_split(own_split, "as the tables say", len(kept), labels, notes)
    notes.facts["tables"] = some_of(list(parts), 10)
    return Samples(
        name=notes.name,
        ids=tuple(ids),
        labels=labels,
        held_out=held_out,
        source=None,
        positions=np.arange(len(kept)),
        unreadable=tuple(left_out),
        layout="text table",
        split_source=split_source,
        texts=[texts[at] for at in kept],
        other_columns=others,
    )


def _read(table: Table, names: Sequence[str], notes: Notes) -> _Part | None:
    """None unless the table has a column with one of these `names`."""
    top = table.rows[: _ROWS_TO_JUDGE_BY if table.rows[0].line else 1]
    matches = [(row, name) for row in top for name in names if name in map(plain, row.cells)]
    found = min(matches, key=lambda match: len(match[0].cells) == 1, default=None)  # a title has one cell
    if found is None:
        seen = some_of(max(top[:5], key=lambda row: len(row.cells)).cells, 8)
        reason = f"none of {seen} is called {names[0]!r}; the reading option 'text' names another column"
        notes.leave_out([table.name], reason, warn=True)
        return None
    header, title = found
    titles = column_names(header.cells, table.name)
    notes.named("text", titles)
    notes.facts["text column"] = title
    body = [row for row in table.rows if row.line > header.line and row.cells != header.cells]
    above = [row for row in table.rows if row.line < header.line]
    is_doubtful = sum(len(row.cells) >= len(header.cells) for row in above) > 1
    notes.leave_out(
        [f"line {row.line}" for row in above], f"above the header of {table.name}", warn=is_doubtful
    )
    key = titles.index(title)
    texts = [row.exact[key] if key < len(row.exact) else "" for row in body]
    if texts and all(text.startswith(('["', "['", '{"', "[{", "b'", 'b"')) for text in texts):
        notes.warnings.append(
            f"In {table.name}, {title!r} holds lists, objects or bytes, which are read as text."
        )
    if table.separator == "\t" and (
        merged := [row.line for row in body if {"\t", "\n"} <= set(row.cell(key))]
    ):
        notes.warnings.append(
            f"In {table.name}, a quotation mark on line {merged[0]} may have joined several rows into one."
        )
    return _Part(
        [row.line for row in body], texts, columns_of(table.name, body, titles, key, table.separator)
    )


def _joined(parts: dict[str, _Part], notes: Notes) -> _Columns:
    """Each column over all tables. Their names give the split, or else the column `table`."""
    tables = {name: part.columns for name, part in parts.items()}
    held_out = notes.named("held_out", tables)
    for name, columns in tables.items():
        path, count = PurePosixPath(name.replace(":", "/")), len(parts[name].lines)
        split = split_word(path.name) or split_word(path.parent.name)
        if held_out:
            columns["split"] = ["test" if name in held_out else "train"] * count
        elif len(tables) > 1:
            columns.setdefault("split" if split else "table", [split or name] * count)
    titles = notes.without_ignored(list({title: None for columns in tables.values() for title in columns}))
    if uneven := [
        title for title in titles if title and any(title not in columns for columns in tables.values())
    ]:
        notes.warnings.append(f"Only some of {some_of(list(tables))} have {some_of(uneven)}.")
    return {
        title: [cell for name in tables for cell in tables[name].get(title, [""] * len(parts[name].lines))]
        for title in titles
    }


def _ids(columns: _Columns, kept: list[int], blank: list[int], notes: Notes) -> tuple[list[str], list[str]]:
    """The ids of both kinds of row: from an id column of distinct values, or else row numbers."""
    usual = [] if notes.options.id == NONE else [title for title in _ID_NAMES if title in columns]
    cells, notes.facts["ids"] = list(map(str, range(len(kept) + len(blank)))), ROW_NUMBERS
    for title in notes.named("id", columns) or usual:
        if len({columns[title][at] for at in kept} - {""}) == len(kept):
            cells = [shortened(cell, LONGEST_ID) for cell in columns[title]]
            notes.facts["ids"] = f"the column {title!r}" if title else "the saved index"
            break
        if notes.options.id:
            raise InputError(f"In {notes.name}, {title!r} has empty or repeated cells, so it holds no ids.")
    return [cells[at] for at in kept], [cells[at] for at in blank]
