"""Datasets of sentences: tables with a column of text, or files with a text on each line."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import cast

import numpy as np
import pandas as pd

from dcorlab.base.errors import InputError
from dcorlab.data._notes import Notes, plain
from dcorlab.data._wording import counted, some_of
from dcorlab.data.files import as_text, wrapping_folder
from dcorlab.data.labels.classes import LABEL_NAMES, short_ids
from dcorlab.data.labels.columns import sort_columns
from dcorlab.data.labels.own_split import take_split, with_own_split
from dcorlab.data.limits import LimitError
from dcorlab.data.media import Listing
from dcorlab.data.samples import MIN_SAMPLES, Ids, LabelColumn, Samples
from dcorlab.data.tables import A_MODELS_OUTPUT, LOOSE_SUFFIXES, read_tables, split_of, stacked, table_files
from dcorlab.data.tables.delimited import is_table, lines_of
from dcorlab.data.tables.table import FileRow, FileTable, are_distinct
from dcorlab.specs.reading import NONE

ROW_NUMBERS = "row numbers from 0"

_TEXT_NAMES = ("text", "sentence", "caption")
_ID_NAMES = ("id", "sample_id", "idx", "index", "")  # the last is an index that pandas saved
_TEXT_FILE = re.compile(r"(?<![a-z])(text|sentence|caption)s?(?![a-z])", re.IGNORECASE)
_LABEL_FILE = re.compile(r"(?!.*(name|map|2))(.*(label|target).*|(.*[\W_])?y([\W_].*)?)", re.IGNORECASE)
_ENCODED = r"""(\[["'{]|\{"|b["'])"""
_TEXT = "\0text"  # the key of the sentences among a table's columns, whatever it calls them


def read_texts(listing: Listing, notes: Notes) -> Samples | None:
    """The rows of all the tables that hold text, in order. None if there is no table."""
    if not (files := table_files(listing.others, notes)):
        return None
    names = [plain(notes.options.text)] if notes.options.text else _TEXT_NAMES
    frames: dict[str, pd.DataFrame] = {}
    others: list[FileTable] = []
    problems: list[str] = []
    for table in _tables(listing.folder, files, names, problems, notes):
        if (frame := _text_frame(table, names, notes)) is not None:
            frames[table.name] = frame
            size = sum(frame[_TEXT].nbytes for frame in frames.values())
            notes.limits.check("table_bytes", size, notes.name)
        else:
            others.append(table)
    if not frames and listing.files:
        return None
    if not frames:
        causes = [*problems, *(_advice(table, names[0]) for table in sorted(others, key=_length)[::-1])]
        raise InputError(
            " ".join([f"The dataset {notes.name!r} has no images, sounds or text.", *causes[:3]])
        )
    used = [table.name for table in others if _add_labels(table, frames, notes)]
    notes.leave_out([table.name for table in others if table.name not in used], "no column of text")
    notes.leave_out(sorted({*listing.files, *listing.others} - set(files)), "not needed")
    notes.warnings += [f"{problem} It is not used." for problem in problems]
    notes.facts["tables"] = some_of([*frames, *used], 10)
    return _samples(frames, notes)


def _samples(frames: dict[str, pd.DataFrame], notes: Notes) -> Samples:
    whole = stacked(frames, notes)
    texts = whole.get(_TEXT, pd.Series()).array  # 'ignore=*' leaves none
    has_text = np.asarray(texts != "", bool)
    kept, blank = np.flatnonzero(has_text), np.flatnonzero(~has_text)
    if len(kept) < MIN_SAMPLES:
        raise InputError(f"{notes.name} has {counted(len(kept), 'text')}; at least {MIN_SAMPLES} are needed.")
    blank_lines = {name: frame.index[frame[_TEXT] == ""] for name, frame in frames.items()}
    if places := [f"{name}, line {line}" for name, lines in blank_lines.items() for line in lines]:
        notes.leave_out(places, "no text")
        notes.warnings.append(f"Left out {counted(len(places), 'row')} with no text: {some_of(places)}.")

    title = _id_title(rest := whole.drop(columns=_TEXT)[has_text], notes)
    source = range(len(whole)) if title is None else short_ids(whole[title]).array
    ids, rest = Ids(source, kept), rest.drop(columns=["", title], errors="ignore")
    own_split = take_split(rest, notes)
    if own_split is not None and len(frames) > 1 and np.any(own_split[:-1] > own_split[1:]):
        notes.facts["order"] = "by the tables' names, and not with the training samples first"
    table = sort_columns(rest, notes, own_split)
    if title:  # as groups, ids declare the samples independent
        column = LabelColumn(cast(tuple[str, ...], ids), np.arange(len(kept)))
        table = replace(table, other_columns={**table.other_columns, title: column})
    samples = Samples(
        ids=ids,
        held_out=np.zeros(len(kept), bool),
        positions=kept,
        unreadable=tuple(Ids(source, blank)),
        layout="text table",
        texts=texts,
        **vars(table.with_default(table.default_label)),
    )
    return with_own_split(samples, own_split, "as the tables say", notes)


def _id_title(columns: pd.DataFrame, notes: Notes) -> str | None:
    """That of an id column of distinct values."""
    usual = [] if notes.options.id == NONE else [title for title in _ID_NAMES if title in columns]
    for title in notes.named("id", columns) or usual:
        if are_distinct(columns[title]):
            notes.facts["ids"] = f"the column {title!r}" if title else "the saved index"
            return title
        if notes.options.id:
            raise InputError(f"In {notes.name}, {title!r} has empty or repeated cells, so it holds no ids.")
    notes.facts["ids"] = ROW_NUMBERS
    return None


def _tables(
    folder: Path, files: Sequence[str], names: Sequence[str], problems: list[str], notes: Notes
) -> Iterator[FileTable]:
    """A `.txt` or `.json` file among others that cannot be read is added to `problems`."""
    wrapper = len(wrapping_folder(files))
    names_files = (notes.options.text or "").lower().endswith(".txt")
    named = notes.named("text", files) if names_files else []
    for file in files:
        path, name = folder / file, as_text(file[wrapper:])
        try:
            title = names[0] if file in named else _title_of_lines(path, name, names, len(files) == 1, notes)
            if title:
                yield FileTable(name, _lines(path, name, title, notes))
            else:
                yield from read_tables(path, name, notes, names)
        except InputError as error:
            if isinstance(error, LimitError) or len(files) == 1 or not file.lower().endswith(LOOSE_SUFFIXES):
                raise
            problems.append(str(error))


def _title_of_lines(path: Path, name: str, names: Sequence[str], is_alone: bool, notes: Notes) -> str | None:
    """What to call the one column of a `.txt` file that is no table."""
    says_text = bool(_TEXT_FILE.search(path.stem)) and not _LABEL_FILE.fullmatch(path.stem)
    # Where the name says that they are sentences, a comma in each of them means nothing.
    if path.suffix.lower() != ".txt" or is_table(path, name, [*names, *LABEL_NAMES], only_tabs=says_text):
        return None
    if is_alone or says_text:
        return "column 1" if notes.options.text else names[0]
    return "label"


def _lines(path: Path, name: str, title: str, notes: Notes) -> Iterator[FileRow]:
    """One column. Blank lines count, so that two files stay in step, but not those at the end."""
    notes.limits.check("table_bytes", path.stat().st_size, name)
    yield FileRow.of(last := 0, [title])
    for number, line in enumerate(lines_of(path, name), start=1):
        if line.strip():
            yield from (FileRow.of(blank, []) for blank in range(last + 1, number))
            yield FileRow.of(last := number, [line.rstrip("\r\n")])


def _text_frame(table: FileTable, names: Sequence[str], notes: Notes) -> pd.DataFrame | None:
    """None unless the table has a column with one of these `names`."""
    found = [row for row in table.head if not set(names).isdisjoint(map(plain, row.cells))]
    # A row of one cell may be a title.
    header = table.header(notes, lambda: min(found, key=lambda row: len(row.cells) == 1, default=None))
    titles = table.titles(header)
    if not (title := next((title for title in names if title in titles), None)):
        return None
    notes.named("text", titles)
    notes.facts["text column"] = title
    frame = table.frame(table.below(header, notes), titles, [title])
    if len(frame) and frame[title].str.match(_ENCODED).all() and not notes.options.text:
        raise InputError(
            f"In {table.name}, {title!r} holds lists, objects or bytes. Save it as plain sentences, or "
            f"confirm it with the reading option 'text={title}'."
        )
    return frame.rename(columns={title: _TEXT})


def _likely_header(table: FileTable) -> FileRow | None:
    """The first row, unless it holds a sentence or a value that its column repeats."""
    first, *rest = table.head
    repeats = any(cell and cell == row.cell(at) for row in rest for at, cell in enumerate(first.cells))
    is_sample = repeats or any(len(cell.split()) > 3 or cell.isdigit() for cell in first.cells)
    return None if first.line and is_sample else table.with_row_names(first)


def _length(table: FileTable) -> int:
    return sum(len(cell) for row in table.head[-10:] for cell in row.cells)


def _advice(table: FileTable, wanted: str) -> str:
    """The option that makes the table's longest cells the text."""
    titles = table.titles(_likely_header(table))
    longest = max(range(len(titles)), key=lambda at: sum(len(row.cell(at)) for row in table.head))
    is_lines = len(titles) == 1 and table.name.lower().endswith(".txt")
    return (
        f"None of {some_of(titles, 8)} in {table.name} is called {wanted!r}: "
        f"the reading option 'text={table.name if is_lines else titles[longest]}' names the text."
    )


def _add_labels(table: FileTable, frames: dict[str, pd.DataFrame], notes: Notes) -> bool:
    """Join a table without text to those of its split: by id, or row by row if its name says labels."""
    path, is_named = PurePosixPath(table.name), bool(notes.named("labels", [table.name]))
    if A_MODELS_OUTPUT.search(table.name) and not is_named:
        return False
    titles = table.titles(header := _likely_header(table))
    key = next((title for title in _ID_NAMES[:-1] if title in titles), "")
    split = split_of(table.name)
    keyed = [name for name in frames if key and key in frames[name] and split in ("", split_of(name))]
    partners = [name for name in frames if split_of(name) == split]
    partners = [name for name in partners if PurePosixPath(name).parent == path.parent] or partners
    says_labels = is_named or bool(_LABEL_FILE.fullmatch(path.stem)) or len(frames) == 1 == len(titles)
    if not (keyed or (says_labels and len(partners) == 1)):
        return False

    labels = table.frame(table.below(header, notes), ["label"] if titles == ["column 1"] else titles)
    if keyed and not are_distinct(labels[key]):
        raise InputError(f"In {table.name}, {key!r} has empty or repeated cells. Keep one row for each text.")
    if not keyed and len(labels) != (count := len(frames[partners[0]])):
        if is_named or _LABEL_FILE.fullmatch(path.stem):
            raise InputError(
                f"{table.name} has {counted(len(labels), 'row')} of labels, but {partners[0]} has "
                f"{counted(count, 'text')}. Give both an 'id' column, "
                "or name it in the reading option 'ignore'."
            )
        return False
    for name in keyed or partners:
        frame = frames[name]
        rows = labels.set_index(key).reindex(frame[key]) if keyed else labels
        frames[name] = frame.join(rows.drop(columns=frame.columns, errors="ignore").set_axis(frame.index))
    return True
