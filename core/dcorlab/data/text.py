"""Datasets of sentences: tables with a column of text, or files with a text on each line."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, compress, islice
from pathlib import Path, PurePosixPath
from typing import cast

import numpy as np

from dcorlab.base.errors import InputError
from dcorlab.data._notes import Notes, plain
from dcorlab.data._wording import counted, shortened, some_of
from dcorlab.data.files import as_text, wrapping_folder
from dcorlab.data.labels.classes import LABEL_NAMES, LONGEST_ID
from dcorlab.data.labels.columns import sort_columns
from dcorlab.data.labels.own_split import take_split, with_own_split
from dcorlab.data.limits import LimitError
from dcorlab.data.media import Listing
from dcorlab.data.samples import MIN_SAMPLES, Ids, LabelColumn, Samples
from dcorlab.data.tables import (
    A_MODELS_OUTPUT,
    LOOSE_SUFFIXES,
    RawTable,
    read_tables,
    split_of,
    stacked,
    table_files,
)
from dcorlab.data.tables.cells import (
    HEAD_ROWS,
    Body,
    RawRow,
    Strings,
    body_of,
    column_names,
    numbered_titles,
    stated_header,
    with_row_names,
)
from dcorlab.data.tables.delimited import is_table, open_text
from dcorlab.specs.reading import NONE

ROW_NUMBERS = "row numbers from 0"

_TEXT_NAMES = ("text", "sentence", "caption")
_ID_NAMES = ("id", "sample_id", "idx", "index", "")  # the last is an index that pandas saved
_TEXT_FILE = re.compile(r"(?<![a-z])(text|sentence|caption)s?(?![a-z])", re.IGNORECASE)
_LABEL_FILE = re.compile(r"(?!.*(name|map|2))(.*(label|target).*|(.*[\W_])?y([\W_].*)?)", re.IGNORECASE)
_TEXT = "\0text"  # the key of the sentences among a table's columns, whatever it calls them


def read_texts(listing: Listing, notes: Notes) -> Samples | None:
    """The rows of all the tables that hold text, in order. None if there is no table."""
    if not (files := table_files(listing.others, notes)):
        return None
    names = [plain(notes.options.text)] if notes.options.text else _TEXT_NAMES
    bodies: dict[str, Body] = {}
    others: list[RawTable] = []
    problems: list[str] = []
    for table in _tables(listing.folder, files, names, problems, notes):
        if body := _text_body(table, names, notes):
            bodies[table.name] = body
            size = sum(body.columns[_TEXT].array.nbytes for body in bodies.values())
            notes.limits.check("table_bytes", size, notes.name)
        else:
            others.append(table)
    if not bodies and listing.files:
        return None
    if not bodies:
        causes = [*problems, *(_advice(table, names[0]) for table in sorted(others, key=_length)[::-1])]
        raise InputError(
            " ".join([f"The dataset {notes.name!r} has no images, sounds or text.", *causes[:3]])
        )
    used = [table.name for table in others if _add_labels(table, bodies, notes)]
    notes.leave_out([table.name for table in others if table.name not in used], "no column of text")
    notes.leave_out(sorted({*listing.files, *listing.others} - set(files)), "not needed")
    notes.warnings += [f"{problem} It is not used." for problem in problems]
    notes.facts["tables"] = some_of([*bodies, *used], 10)
    return _samples(bodies, notes)


def _samples(bodies: dict[str, Body], notes: Notes) -> Samples:
    columns = stacked(bodies, notes)
    texts = columns.pop(_TEXT, Strings())
    has_text = np.fromiter(map(bool, texts), bool)
    kept, blank = np.flatnonzero(has_text), np.flatnonzero(~has_text)
    if len(kept) < MIN_SAMPLES:
        raise InputError(f"{notes.name} has {counted(len(kept), 'text')}; at least {MIN_SAMPLES} are needed.")
    if len(blank):
        places = [
            f"{name}, line {line}"
            for name, (lines, cells) in bodies.items()
            for line in compress(lines, (not text for text in cells[_TEXT]))
        ]
        notes.leave_out(places, "no text")
        notes.warnings.append(f"Left out {counted(len(blank), 'row')} with no text: {some_of(places)}.")

    cells = {
        title: Strings.of(compress(each, has_text)) if len(blank) else each for title, each in columns.items()
    }
    title = _id_title(cells, notes)
    source = (
        range(len(texts))
        if title is None
        else Strings.of(shortened(cell, LONGEST_ID) for cell in columns[title])
    )
    ids = Ids(source, kept)
    rest: dict[str, Sequence[str]] = {key: each for key, each in cells.items() if key not in ("", title)}
    own_split = take_split(rest, notes)
    if own_split is not None and len(bodies) > 1 and np.any(own_split[:-1] > own_split[1:]):
        notes.facts["order"] = "by the tables' names, and not with the training samples first"
    table = sort_columns(rest, notes, own_split)
    if title:  # as groups, ids declare the samples independent
        table.other_columns[title] = LabelColumn(cast(tuple[str, ...], ids), np.arange(len(kept)))
    samples = Samples(
        name=notes.name,
        ids=ids,
        held_out=np.zeros(len(kept), bool),
        source=None,
        positions=kept,
        unreadable=tuple(Ids(source, blank)),
        layout="text table",
        texts=texts,
        **table.as_fields(),
    )
    return with_own_split(samples, own_split, "as the tables say", notes)


def _id_title(columns: dict[str, Strings], notes: Notes) -> str | None:
    """That of an id column of distinct values."""
    usual = [] if notes.options.id == NONE else [title for title in _ID_NAMES if title in columns]
    for title in notes.named("id", columns) or usual:
        if columns[title].are_distinct():
            notes.facts["ids"] = f"the column {title!r}" if title else "the saved index"
            return title
        if notes.options.id:
            raise InputError(f"In {notes.name}, {title!r} has empty or repeated cells, so it holds no ids.")
    notes.facts["ids"] = ROW_NUMBERS
    return None


def _tables(
    folder: Path, files: Sequence[str], names: Sequence[str], problems: list[str], notes: Notes
) -> Iterator[RawTable]:
    """A `.txt` or `.json` file among others that cannot be read is added to `problems`."""
    wrapper = len(wrapping_folder(files))
    names_files = (notes.options.text or "").lower().endswith(".txt")
    named = notes.named("text", files) if names_files else []
    for file in files:
        path, name = folder / file, as_text(file[wrapper:])
        try:
            if file in named:
                yield _lines(path, name, names[0], notes)
            elif title := _title_of_lines(path, name, names, len(files) == 1, notes):
                yield _lines(path, name, title, notes)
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


def _lines(path: Path, name: str, title: str, notes: Notes) -> RawTable:
    """A table of one column. Blank lines count, so that two files stay in step, but not those at the end."""
    notes.limits.check("table_bytes", path.stat().st_size, name)

    def read() -> Iterator[RawRow]:
        yield RawRow.of(0, [title])
        last = 0
        with open_text(path, name) as lines:
            for number, line in enumerate(lines, start=1):
                if line.strip():
                    yield from (RawRow.of(blank, []) for blank in range(last + 1, number))
                    yield RawRow.of(last := number, [line.rstrip("\r\n")])

    head = list(islice(rows := read(), HEAD_ROWS))
    return RawTable(name, head, chain(head, rows), ",")


def _text_body(table: RawTable, names: Sequence[str], notes: Notes) -> Body | None:
    """None unless the table has a column with one of these `names`."""
    name, head, _, separator = table
    if not head[0].line:
        header: RawRow | None = head[0]
    elif notes.options.header:
        header = stated_header(head, name, notes.options)
    else:
        found = [row for row in head if not set(names).isdisjoint(map(plain, row.cells))]
        header = min(found, key=lambda row: len(row.cells) == 1, default=None)  # a title has one cell
    titles = _titles(table, header)
    if not (title := next((title for title in names if title in titles), None)):
        return None
    notes.named("text", titles)
    notes.facts["text column"] = title
    start, repeated = (header.line, header.cells) if header and header.line else (0, None)
    notes.leave_out(
        [f"line {row.line}" for row in head if 0 < row.line < start], f"above the header of {name}"
    )
    rows = (row for row in table.rows if row.line > start and row.cells != repeated)
    lines, columns = body_of(name, rows, titles, separator, [title])
    texts = columns[_TEXT] = columns.pop(title)
    are_encoded = all(text.startswith(('["', "['", '{"', "[{", "b'", 'b"')) for text in texts)
    if len(texts) and are_encoded and not notes.options.text:
        raise InputError(
            f"In {name}, {title!r} holds lists, objects or bytes. Save it as plain sentences, or confirm it "
            f"with the reading option 'text={title}'."
        )
    return Body(lines, columns)


def _titles(table: RawTable, header: RawRow | None) -> list[str]:
    if header is None:
        return numbered_titles(max(len(row.cells) for row in table.head))
    below = [row for row in table.head if row.line > header.line]
    return column_names(with_row_names(header, below, table.separator).cells, table.name)


def _likely_header(table: RawTable) -> RawRow | None:
    """The first row, unless it holds a sentence or a value that its column repeats."""
    first, *rest = table.head
    repeats = any(cell and cell == row.cell(at) for row in rest for at, cell in enumerate(first.cells))
    is_sample = repeats or any(len(cell.split()) > 3 or cell.isdigit() for cell in first.cells)
    return None if first.line and is_sample else first


def _length(table: RawTable) -> int:
    return sum(len(cell) for row in table.head[-10:] for cell in row.cells)


def _advice(table: RawTable, wanted: str) -> str:
    """The option that makes the table's longest cells the text."""
    titles = _titles(table, _likely_header(table))
    longest = max(range(len(titles)), key=lambda at: sum(len(row.cell(at)) for row in table.head))
    is_lines = len(titles) == 1 and table.name.lower().endswith(".txt")
    return (
        f"None of {some_of(titles, 8)} in {table.name} is called {wanted!r}: "
        f"the reading option 'text={table.name if is_lines else titles[longest]}' names the text."
    )


def _add_labels(table: RawTable, bodies: dict[str, Body], notes: Notes) -> bool:
    """Join a table without text to those of its split: by id, or row by row if its name says labels."""
    path, is_named = PurePosixPath(table.name), bool(notes.named("labels", [table.name]))
    if A_MODELS_OUTPUT.search(table.name) and not is_named:
        return False
    header = _likely_header(table)
    titles = _titles(table, header)
    key = next((title for title in _ID_NAMES[:-1] if title in titles), "")
    keyed = [
        body
        for name, body in bodies.items()
        if key and key in body.columns and split_of(table.name) in ("", split_of(name))
    ]
    partners = [name for name in bodies if split_of(name) == split_of(table.name)]
    partners = [name for name in partners if PurePosixPath(name).parent == path.parent] or partners
    says_labels = is_named or bool(_LABEL_FILE.fullmatch(path.stem)) or len(bodies) == 1 == len(titles)
    if not (keyed or (says_labels and len(partners) == 1)):
        return False

    rows = (row for row in table.rows if not header or row.line > header.line)
    titles = ["label"] if titles == ["column 1"] else titles
    lines, columns = body_of(table.name, rows, titles, table.separator)
    if keyed:
        if not columns[key].are_distinct():
            raise InputError(
                f"In {table.name}, {key!r} has empty or repeated cells. Keep one row for each text."
            )
        for title, cells in columns.items():
            by_id = dict(zip(columns[key], cells, strict=True))
            for body in keyed:
                body.columns.setdefault(title, Strings.of(by_id.get(each, "") for each in body.columns[key]))
        return True
    body = bodies[partners[0]]
    if len(lines) == len(body.lines):
        body.columns.update(columns | body.columns)
    elif is_named or _LABEL_FILE.fullmatch(path.stem):
        raise InputError(
            f"{table.name} has {counted(len(lines), 'row')} of labels, but {partners[0]} has "
            f"{counted(len(body.lines), 'text')}. Give both an 'id' column, "
            "or name it in the reading option 'ignore'."
        )
    return len(lines) == len(body.lines)
