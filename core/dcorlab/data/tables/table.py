"""The form that a table of any format takes: rows of text, and then a data frame of those below a header."""

import json
import re
from array import array
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dcorlab.base.errors import InputError
from dcorlab.data._notes import Notes, plain
from dcorlab.data._wording import quoted
from dcorlab.data.files import as_text
from dcorlab.specs.reading import NONE

TEXT = pd.StringDtype("pyarrow")  # of every column, in which a missing cell is empty
HEAD_ROWS = 60  # by which a file's separator and header are judged
BATCH_ROWS = 512

_MOST_COLUMNS = 2000
_MEMORY = pa.system_memory_pool()  # Arrow's own keeps as much again as it is asked for


class FileRow(NamedTuple):
    line: int  # 0 for the names that the format itself gives its columns
    cells: list[str]  # stripped, without the empty ones at the end
    exact: list[str]  # a space can matter to a language model

    @classmethod
    def of(cls, line: int, record: list[str]) -> Self:
        cells = list(map(str.strip, record))
        while cells and not cells[-1]:
            cells.pop()
        return cls(line, cells, cells if cells == record else record)

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    def exact_cell(self, column: int) -> str:
        return self.exact[column] if self.cell(column) else ""


class FileTable:
    """Its `rows` can be gone through once, and are read as that happens. The first are kept as its `head`."""

    def __init__(self, name: str, rows: Iterator[FileRow], separator: str = ",") -> None:
        self.name = name  # the file, and `:sheet` in a workbook of several
        self.separator = separator
        self.head = list(islice(rows, HEAD_ROWS))
        self.rows = chain(self.head, rows)

    def header(self, notes: Notes, find: Callable[[], FileRow | None]) -> FileRow | None:
        """As the format or the reading option 'header' says, or else the row that `find` gives."""
        if not self.head[0].line:
            return self.head[0]
        if (line := notes.options.header) is None:
            header = find()
        elif not (header := next((row for row in self.head if str(row.line) == line), None)) and line != NONE:
            raise InputError(f"{self.name} has no row on line {line} for the reading option 'header'.")
        return header and self.with_row_names(header)

    def with_row_names(self, header: FileRow) -> FileRow:
        """R and CelebA give the first column no cell in the header. Then it gets an empty one."""
        body = [row for row in self.head if row.line > header.line]
        firsts = [row.cell(0) for row in body]
        is_short = max((len(row.cells) for row in body), default=0) == len(header.cells) + 1
        is_short &= 2 * sum(len(row.exact) > len(header.cells) for row in body) > len(body)
        # A comma in every sentence or number makes the rows longer too.
        are_names = self.separator != "," or firsts == [str(at + 1) for at in range(len(body))]
        if header.line and is_short and are_names and len(set(firsts)) == len(body):
            return FileRow.of(header.line, ["", *header.cells])
        return header

    def titles(self, header: FileRow | None) -> list[str]:
        if header is None:
            return numbered_titles(max(len(row.cells) for row in self.head))
        return column_names(header.cells, self.name)

    def below(self, header: FileRow | None, notes: Notes) -> Iterator[FileRow]:
        """The rows of samples. Where files were appended to each other, the header comes again."""
        start, names = (header.line, header.cells) if header else (0, None)
        above = [f"line {row.line}" for row in self.head if row.line < start]
        notes.leave_out(above, f"above the header of {self.name}")
        for row in self.rows:
            if row.line > start and not (start and row.cells == names):
                yield row
            elif row.line > start and not any(map(str.isalpha, "".join(row.cells))):  # it may be a sample too
                raise InputError(f"{self.name}, line {row.line} repeats the header. Remove it.")

    def fitting(self, rows: Iterable[FileRow], titles: Sequence[str]) -> Iterator[FileRow]:
        """The `rows`, of which none may have more cells than there are `titles`."""
        for row in rows:
            if len(row.cells) > len(titles):
                raise InputError(
                    f"{self.name}, line {row.line} has {len(row.cells)} cells, but the header names "
                    f"{len(titles)}. Name every column, and put quotation marks around a value that holds "
                    "the separator."
                )
            yield row

    def frame(
        self, rows: Iterable[FileRow], titles: Sequence[str], sentences: Collection[str] = ()
    ) -> pd.DataFrame:
        """Indexed by line, with the columns `sentences` kept to the letter. A saved index has no name."""
        lines, chunks = array("q"), [list[pa.Array]() for _ in titles]
        rows = self.fitting(rows, titles)
        while batch := list(islice(rows, BATCH_ROWS)):
            lines.extend(row.line for row in batch)
            for at, title in enumerate(titles):
                cells = [row.exact_cell(at) if title in sentences else as_text(row.cell(at)) for row in batch]
                chunks[at].append(pa.array(cells, pa.large_string(), memory_pool=_MEMORY))
        columns = {}
        for at, (title, texts) in enumerate(zip(titles, map(series_of, chunks), strict=True)):
            is_index = not title and (at == 0 or texts.str.isdigit().all()) and are_distinct(texts)
            key = title or ("" if is_index else f"column {at + 1}")
            columns[key] = texts if title in sentences else with_decimal_points(texts, self.separator)
        return pd.DataFrame(columns, range(len(lines))).set_axis(np.asarray(lines))


def series_of(chunks: Iterable[pa.Array]) -> pd.Series:
    return pd.Series(pa.chunked_array(chunks, pa.large_string()), dtype=TEXT)


def are_distinct(texts: pd.Series) -> bool:
    """Whether no cell is empty, and none repeats. `is_unique` would take 100 bytes for each."""
    ranks = pc.rank(pa.array(texts), tiebreaker="dense", memory_pool=_MEMORY).to_numpy()
    return texts.ne("").all() and ranks.max(initial=0) == len(texts)


def with_decimal_points(texts: pd.Series, separator: str | None = None) -> pd.Series:
    """For decimal commas, if all its cells are numbers. Between commas, "1,2" may as well be two labels."""
    if separator != "," and texts.str.fullmatch(r"([-+]?\d+(,\d+([eE][-+]?\d+)?)?)?").all():
        return texts.str.replace(",", ".")
    return texts


def column_names(header: Sequence[str], name: str) -> list[str]:
    """Lower-case names. pandas' name for a saved index counts as no name."""
    names = [plain(cell) for cell in header]
    names = ["" if re.fullmatch(r"unnamed: [\d.]+|__index_level_\d+__", text) else text for text in names]
    if repeated := [text for text, count in Counter(names).items() if text and count > 1]:
        raise InputError(f"{name} has more than one column called {quoted(repeated[0])}. Rename one.")
    return names


def numbered_titles(count: int) -> list[str]:
    return [f"column {at + 1}" for at in range(count)]


def check_width(columns: int, name: str) -> None:
    if columns > _MOST_COLUMNS:
        raise InputError(f"{name} has more than {_MOST_COLUMNS:,} columns, too many for a dataset's table.")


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
